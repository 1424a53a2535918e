"""Which envs may share a process."""
