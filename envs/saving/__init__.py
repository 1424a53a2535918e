"""What a snapshot holds of an env that is made of Python objects. The entry point is the module `stacks`."""
