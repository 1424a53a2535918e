"""Frames and OpenGL contexts."""
