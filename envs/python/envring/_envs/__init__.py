"""What envring knows of Python envs: how to recognise, call, pack and draw them. It starts no pool."""
