"""Checkpoints from which an SB3 run continues exactly. The entry point is the module `learning`."""
