"""Compares envring's results with a peer's, in type, dtype and every bit."""

import numpy as np
from gymnasium.vector import AutoresetMode


def assert_same(ours, theirs, path="result", exact_types=True):
    if isinstance(theirs, dict):
        assert isinstance(ours, dict), path
        assert set(ours) == set(theirs), path
        for key in theirs:
            if key != "t" or "episode" not in path:  # Monitor's wall-clock time
                assert_same(ours[key], theirs[key], f"{path}[{key!r}]", exact_types)
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs) and len(ours) == len(theirs), path
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{path}[{i}]", exact_types)
    elif isinstance(theirs, np.ndarray) and theirs.dtype == object:
        assert ours.dtype == object and ours.shape == theirs.shape, path
        assert_same(list(ours.flat), list(theirs.flat), path, exact_types)
    elif isinstance(theirs, np.ndarray | np.generic | float | int):
        # A flag may be Python's bool on one side and NumPy's on the other.
        if exact_types and not isinstance(theirs, bool | np.bool_):
            assert type(ours) is type(theirs), f"{path}: {type(ours)} != {type(theirs)}"
        a, b = np.asarray(ours), np.asarray(theirs)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{path}: {a!r} != {b!r}"
        if a.dtype.kind == "f":  # NaN has many bit patterns
            a, b = (np.where(np.isnan(x), np.nan, x) for x in (a, b))
        assert a == b if a.dtype == object else a.tobytes() == b.tobytes(), f"{path}: {a!r} != {b!r}"
    else:
        assert ours == theirs, path


def random_actions(space, rng, dtype=None):
    """For a batched space. Some of a Box's are out of bounds."""
    if space.dtype.kind != "f":
        return rng.integers(space.nvec)
    return (1.3 * rng.uniform(*(np.nan_to_num(x, posinf=3, neginf=-3) for x in (space.low, space.high)))).astype(
        dtype or space.dtype
    )


def play(envs, steps, ended=None):
    """Returns all results, and which envs have just ended."""
    rng, results = np.random.default_rng(steps), []
    for _ in range(steps):
        if ended is not None and ended.any() and envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
            results.append(envs.reset(options={"reset_mask": ended}))
        results.append(envs.step(random_actions(envs.action_space, rng)))
        ended = results[-1][2] | results[-1][3]
    return results, ended


def assert_continues(first, second, observations, steps, **keywords):
    """`second` takes over from `first`, which has given those observations last."""
    assert_same(second.restore(first.snapshot(), **keywords), observations)
    assert_same(play(second, steps), play(first, steps))


def play_gymnasium(ours, theirs, steps, seed=2**40 + 3, dtype=None):
    """Returns the number of episodes that ended."""
    rng = np.random.default_rng(1)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.metadata == theirs.metadata
    assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
    episodes = 0
    for step in range(steps):
        actions = random_actions(theirs.action_space, rng, dtype)
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected, f"step {step}")
        ended = expected[2] | expected[3]
        episodes += ended.sum()
        if ended.any() and theirs.metadata["autoreset_mode"].value == "Disabled":
            assert_same(*(envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)))
    return episodes


def play_sb3(ours, theirs, steps, seed=2**33):
    from gymnasium.vector.utils import batch_space

    rng = np.random.default_rng(1)
    space = batch_space(theirs.action_space, theirs.num_envs)
    if seed is not None:
        assert ours.seed(seed) == theirs.seed(seed)
    assert_same(ours.reset(), theirs.reset())
    episodes = 0
    for step in range(steps):
        assert_same(ours.reset_infos, theirs.reset_infos)
        actions = random_actions(space, rng)
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected, f"step {step}")
        episodes += expected[2].sum()
    return episodes
