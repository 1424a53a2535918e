"""What envring knows of Python envs: how to recognise, call, save and draw them. It starts no pool."""
