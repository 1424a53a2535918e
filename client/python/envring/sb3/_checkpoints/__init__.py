"""Checkpoints from which a run of SB3's continues exactly. `learning` is the way in."""
