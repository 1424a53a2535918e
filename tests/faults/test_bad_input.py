"""Bad input gets an error that names the cause, before any env moves, and the pool stays usable."""

import multiprocessing
import os
import re
import sys

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from envring._envs import calls
from envring.sb3 import SubprocVecEnv, make_vec_env
from gymnasium import spaces
from helpers import PROBE_ENV
from toy_envs import DAWDLE, Faulty, Sampled

FORK = {"start_method": "fork"}
BACKENDS = pytest.mark.parametrize("backend", ["native", "python"])


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "cause"),
    [
        (("Nope-v0", 2), {}, gym.error.NameNotFound, "Nope"),
        (("HalfCheetah-v5", 2), {"gravty": 1}, TypeError, "gravty"),
        (("HalfCheetah-v5", 2), {"xml_file": "./missing.xml"}, OSError, "missing.xml"),
        (("CartPole-v1", 0), {}, ValueError, "num_envs"),
        (("CartPole-v1", 2), {"backend": "fast"}, ValueError, "backend"),
        (("CartPole-v1", 2), {"workers": 0}, ValueError, "workers"),
        (("CartPole-v1", 2), {"step_timeout": -1}, ValueError, "step_timeout"),
        (("CartPole-v1", 2), {"on_failure": "ignore"}, ValueError, "on_failure"),
        (("CartPole-v1", 2), {"vector_kwargs": {"worker": print}}, ValueError, "pipe protocol"),
        (("CarRacing-v3", 2), {"backend": "native"}, envring.Error, "no native env"),
        (("CartPole-v1", 10**10), {}, MemoryError, "memory"),
        (("Humanoid-v5", 3 * 10**6), {}, MemoryError, "needs about"),
        ((lambda: Sampled(spaces.Box(0, 1, (3000, 3000), np.uint8)), 10**5), {}, MemoryError, "needs about"),
        ((dict, 2), {}, (TypeError, ValueError), "Env|environment"),
    ],
)
def test_a_pool_that_cannot_be_made(arguments, keywords, error, cause):
    with pytest.raises(error, match=cause):
        envring.make_vec(*arguments, **keywords)


@BACKENDS
@pytest.mark.parametrize("env_id", ["HalfCheetah-v5", "CartPole-v1"])
def test_a_wrong_number_of_actions_moves_no_env(own, env_id, backend):
    ours = own(envring.make_vec(env_id, 2, backend=backend))
    theirs = own(gym.make_vec(env_id, 2, "sync"))
    ours.reset(seed=0), theirs.reset(seed=0)
    actions = ours.action_space.sample()
    for wrong in (actions[:1], actions[[0, 1, 1]], list(actions[:1]), None, 1.0):
        with pytest.raises(ValueError, match="action"):
            ours.step(wrong)
    assert_same(ours.step(actions), theirs.step(actions))


@BACKENDS
@pytest.mark.parametrize(
    ("env_id", "bad"),
    [
        ("HalfCheetah-v5", [np.zeros((2, 5)), np.zeros(2), [np.zeros(6), np.zeros(5)], np.full((2, 6), "a")]),
        ("CartPole-v1", [np.array([0, 2]), [-1, 0], [0, 0.5], np.zeros(2), np.zeros((2, 2), int), [0, None]]),
    ],
)
def test_an_action_that_the_env_refuses_raises_its_own_error(own, env_id, bad, backend):
    ours = own(envring.make_vec(env_id, 2, backend=backend))
    theirs = own(gym.make_vec(env_id, 2, "sync"))
    for actions in bad:
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        with pytest.raises(Exception) as expected:
            theirs.step(actions)
        with pytest.raises(expected.type, match=re.escape(str(expected.value))):
            ours.step(actions)


def test_an_action_outside_a_plug_ins_space_moves_no_env(own):
    ours, unharmed = (own(envring.make_vec(PROBE_ENV, 2)) for _ in range(2))
    ours.reset(seed=0), unharmed.reset(seed=0)
    actions = np.zeros_like(ours.action_space.sample())
    for wrong in ([actions[0], None], [actions[0], np.zeros(99)]):
        with pytest.raises(ValueError, match=r"the action of env 1 is .* its space is"):
            ours.step(wrong)
    assert_same(ours.step(actions), unharmed.step(actions))


@BACKENDS
def test_a_step_before_a_reset_and_use_after_close(own, backend):
    envs = own(envring.make_vec("CartPole-v1", 2, backend=backend))
    sb3 = own(make_vec_env("CartPole-v1", 2, vec_env_kwargs=FORK, backend=backend))
    for face, closed in ((envs, gym.error.ClosedEnvironmentError), (sb3, envring.Error)):
        with pytest.raises((gym.error.ResetNeeded, RuntimeError), match="reset"):
            face.step(np.zeros(2, int))
        face.reset()
        face.step(np.zeros(2, int))
        face.close()
        face.close()
        for call in (
            face.reset,
            face.stats,
            lambda face=face: face.step(np.zeros(2, int)),
            lambda face=face: face.get_attr("spec"),
        ):
            with pytest.raises(closed, match="close"):
                call()


@BACKENDS
def test_bad_seeds_and_options(own, backend):
    envs = own(envring.make_vec("CartPole-v1", 2, backend=backend))
    for keywords, error in [
        ({"seed": -1}, gym.error.Error),
        ({"seed": [1.5, 2]}, gym.error.Error),
        ({"seed": [1]}, ValueError),
        ({"options": {"low": 1, "high": 0}}, ValueError),
        ({"options": {"reset_mask": [True, False]}}, TypeError),
    ]:
        with pytest.raises(error):
            envs.reset(**keywords)
    assert envs.reset(seed=0)[0].shape == (2, 4)


def test_calls_out_of_order_and_a_timeout(own):
    envs = own(envring.AsyncVectorEnv([Faulty] * 2))
    with pytest.raises(gym.error.NoAsyncCallError):
        envs.step_wait()
    envs.reset()
    envs.step_async([DAWDLE, 0])
    with pytest.raises(gym.error.AlreadyPendingCallError):
        envs.reset()
    with pytest.raises(multiprocessing.TimeoutError):
        envs.step_wait(timeout=0.01)
    assert list(envs.step([0, 0])[1]) == [2, 2]


@pytest.mark.parametrize("face", [envring.AsyncVectorEnv, lambda env_fns: SubprocVecEnv(env_fns, "fork")])
def test_an_observation_of_the_wrong_shape_names_the_env_and_the_key(own, face):
    space = spaces.Dict(speed=spaces.Box(0, 1, (3,)))
    envs = own(
        face([lambda: Sampled(space), lambda: Sampled(space, transform=lambda obs: {"speed": obs["speed"][:2]})])
    )
    with pytest.raises(ValueError, match=r"\['speed'\] of env 1 has shape \(2,\).*\(3,\)"):
        envs.reset()
    with pytest.raises(ValueError, match="no 'speed'"):
        own(face([lambda: Sampled(space, transform=lambda obs: {})])).reset()


def test_a_failed_attribute_call_leaves_the_pool_working(own):
    envs = own(SubprocVecEnv([Faulty] * 2, "fork"))
    envs.reset()
    with pytest.raises(AttributeError, match="missing"):
        envs.get_attr("missing")
    with pytest.raises(ZeroDivisionError):
        envs.env_method("evaluate", lambda env: 1 / 0)
    with pytest.raises(IndexError):
        envs.get_attr("steps", 2)
    envs.env_method("evaluate", lambda env: setattr(env, "rows", (row for row in ())))
    assert envs.has_attr("rows")
    with pytest.raises(TypeError, match="pickle"):
        envs.get_attr("rows")
    assert list(envs.step([0, 0])[1]) == [1, 1]


def test_a_server_of_another_version(tmp_path, monkeypatch):
    server = tmp_path / "server"
    server.write_text(
        f"#!{sys.executable}\nimport os, struct\nos.write(3, struct.pack('4sIII', b'ENVR', 999, 0, 0))\nos.read(3, 1)"
    )
    os.chmod(server, 0o700)
    monkeypatch.setattr(envring._pool.launch, "SERVER", str(server))
    with pytest.raises(envring.Error, match=r"different versions.*999"):
        envring.make_vec("CartPole-v1", 2)


class Odd(Faulty):
    """Puts `odd`, once that is set, in one place of its step's result."""

    def step(self, action):
        result = list(super().step(action))
        if hasattr(self, "odd"):
            result[self.odd[0]] = self.odd[1]
        return tuple(result)


@pytest.mark.parametrize("face", ["gymnasium", "sb3"])
def test_an_odd_reward_flag_or_info_is_taken_or_named(own, face):
    envs = own(envring.AsyncVectorEnv([Odd] * 2) if face == "gymnasium" else SubprocVecEnv([Odd] * 2, **FORK))

    def step_with(*odd):
        envs._pool.call([calls.SetOuterAttr("odd", odd)], [1])
        envs.reset()
        return envs.step(np.zeros(2, int))

    for reward in (np.array([2.5]), np.array([[2.5]], np.float32), [2.5], np.array(2.5)):
        assert step_with(1, reward)[1].tolist() == [1, 2.5]
    assert step_with(2, np.array([True]))[2].tolist() == [False, True]
    for place, value, words in [
        (1, np.zeros(3), ("reward", "shape (3,)")),
        (1, [1, 2], ("reward", "shape (2,)")),
        (2, np.ones(2, bool), ("terminated", "shape (2,)")),
        (3, np.ones((2, 2), bool), ("truncated", "shape (2, 2)")),
        (4, [], ("info", "[]")),
    ]:
        with pytest.raises(ValueError) as raised:
            step_with(place, value)
        said = f"{raised.value} {getattr(raised.value, '__notes__', '')}"
        assert all(word in said for word in ("env 1", *words)), said
