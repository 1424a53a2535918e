"""Gymnasium's MuJoCo envs, and the MuJoCo models of any other env."""
