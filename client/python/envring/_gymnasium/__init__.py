"""Gymnasium's face, whose names the package itself exports."""
