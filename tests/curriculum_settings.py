"""A module of a user's that envs read and change. See test_snapshots_of_own_envs.py."""

import numpy as np

level = 0
stream = np.random.default_rng()


class Limits:
    most = 0
