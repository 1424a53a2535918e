"""Gymnasium's classic-control envs."""
