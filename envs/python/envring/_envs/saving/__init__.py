"""What a snapshot holds of an env that is made of Python objects. `stacks` is the way in."""
