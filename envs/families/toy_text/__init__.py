"""Gymnasium's toy-text envs."""
