"""Envs that run in another Python, and envs of the old gym.

boot, wire, old_gym, making and serving also run in that other Python. So they keep to Python 3.8 and NumPy 1.19, and
import nothing else of envring's.
"""
