"""Chunks of actions, and the observations that they need not make."""
