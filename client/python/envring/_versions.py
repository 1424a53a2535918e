"""Importing this refuses a Gymnasium that is too old, with one message."""

import gymnasium

# By what it has, since a fork's version may be spelled in any way.
if not hasattr(gymnasium.vector, "AutoresetMode"):
    raise ImportError(
        f"envring needs Gymnasium 1.1 or later, and {gymnasium.__version__} is installed. Run: pip install "
        "'gymnasium>=1.1'. With Stable-Baselines3, that takes its version 2.6 or later."
    )
