"""Gymnasium's Box2D envs."""
