"""envring.torch.Tensors."""

import functools

import envring
import gymnasium as gym
import numpy as np
import pytest
import torch
from compare import assert_same
from envring.torch import Tensors
from gymnasium import spaces
from toy_envs import Sampled

BOX = spaces.Box(-1, 1, (2,), np.float64)
SPACE = spaces.Dict(image=spaces.Box(0, 255, (2, 2), np.uint8), rest=spaces.Tuple([BOX, spaces.Discrete(3)]))


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, item) for key, item in tree.items()}
    return tuple(mapped(function, item) for item in tree) if isinstance(tree, tuple) else function(tree)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, None])
def test_it_gives_gymnasiums_values_as_tensors_that_last(own, dtype, copy):
    def expected(array):
        tensor = torch.tensor(array)
        return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor

    env_fns = [functools.partial(Sampled, SPACE, spaces.Dict(move=BOX), rewards=(0.1, 2))] * 2
    ours = own(Tensors(envring.AsyncVectorEnv(env_fns, copy=copy), "cpu", dtype))
    theirs = own(gym.vector.SyncVectorEnv(env_fns))
    got, wanted = [ours.reset(seed=1)[0]], [theirs.reset(seed=1)[0]]
    for step in range(20):
        action = theirs.action_space.sample()
        results = ours.step({"move": torch.tensor(action["move"], requires_grad=step % 2 == 0)}), theirs.step(action)
        assert_same(results[0][4], results[1][4])
        got.append(results[0][:4])
        wanted.append(results[1][:4])
    got.append(ours.reset(options={"reset_mask": torch.tensor([True, False])})[0])
    wanted.append(theirs.reset(options={"reset_mask": np.array([True, False])})[0])
    torch.testing.assert_close(tuple(got), mapped(expected, tuple(wanted)), rtol=0, atol=0)


def test_other_devices_and_wrong_types(own):
    envs = own(envring.make_vec("Pendulum-v1", 2))
    assert Tensors(envs, "meta").reset()[0].is_meta
    assert Tensors(envs).step(torch.zeros(2, 1, dtype=torch.bfloat16))[1].dtype is torch.float32
    with pytest.raises(TypeError, match="floating-point"):
        Tensors(envs, dtype=torch.int32)
