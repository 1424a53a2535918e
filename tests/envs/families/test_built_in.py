"""Each native env equals gym.make_vec(id, n, "sync")."""

from pathlib import Path

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, random_actions
from envring._envs.families import built_in
from gymnasium.vector import AutoresetMode
from helpers import slow

WALKER = {"forward_reward_weight": 2, "ctrl_cost_weight": 0.03, "reset_noise_scale": 0.02}
WHOLE = {**WALKER, "exclude_current_positions_from_observation": False}
UPRIGHT = {**WHOLE, "healthy_reward": 3, "healthy_angle_range": (-0.1, 0.3), "healthy_z_range": [0.9, 1.4]}
ANT = {
    "ctrl_cost_weight": np.float64(0.3), "contact_cost_weight": 0.1, "healthy_z_range": (0.4, 0.8),
    "contact_force_range": (-3, 2), "exclude_current_positions_from_observation": False,
}  # fmt: skip
HUMANOID = {**WHOLE, "healthy_reward": 0.5, "terminate_when_unhealthy": False, "healthy_z_range": (1.2, 2)}

# One row an env: its id, and kwargs that are not the defaults.
ENVS = {
    "CartPole-v1": {"sutton_barto_reward": True},
    "Pendulum-v1": {"g": 3.7},
    "Acrobot-v1": {},
    "MountainCar-v0": {"goal_velocity": 0.01},
    "MountainCarContinuous-v0": {"goal_velocity": 0.01},
    "HumanoidStandup-v4": {},
    "HumanoidStandup-v5": {
        "uph_cost_weight": 2, "impact_cost_weight": 1e-4, "impact_cost_range": (0.5, 3), "ctrl_cost_weight": 0.3,
        "include_cvel_in_observation": False, "exclude_current_positions_from_observation": False,
    },
    "InvertedPendulum-v4": {},
    "InvertedPendulum-v5": {"reset_noise_scale": 0.1, "frame_skip": 1},
    "InvertedDoublePendulum-v4": {},
    "InvertedDoublePendulum-v5": {"healthy_reward": 3, "reset_noise_scale": 0.02},
    "Reacher-v4": {},
    "Reacher-v5": {"reward_dist_weight": 0.3, "reward_control_weight": 0.7},
    "Pusher-v5": {"reward_near_weight": 2, "reward_dist_weight": 0.3, "reward_control_weight": np.float64(0.7)},
    "HalfCheetah-v4": WHOLE,
    "HalfCheetah-v5": {**WHOLE, "frame_skip": 2, "ctrl_cost_weight": np.float64(0.3)},
    "Hopper-v4": {**UPRIGHT, "healthy_state_range": (-5, 5)},
    "Hopper-v5": {**UPRIGHT, "terminate_when_unhealthy": False, "healthy_reward": -2},
    "Walker2d-v4": {**UPRIGHT, "terminate_when_unhealthy": False},
    "Walker2d-v5": {**UPRIGHT, "xml_file": "walker2d.xml"},
    "Swimmer-v4": WHOLE,
    "Swimmer-v5": {**WHOLE, "frame_skip": 7},
    "Ant-v4": {**ANT, "use_contact_forces": True},
    "Ant-v5": {**ANT, "main_body": "aux_1", "include_cfrc_ext_in_observation": False, "forward_reward_weight": 0.7},
    "Humanoid-v4": HUMANOID,
    "Humanoid-v5": {
        **HUMANOID, "contact_cost_range": (0.01, 0.2), "include_cinert_in_observation": False,
        "include_qfrc_actuator_in_observation": False,
    },
}  # fmt: skip


def pair(own, env_id, mode=AutoresetMode.NEXT_STEP, workers=None, **kwargs):
    ours = own(envring.make_vec(env_id, 3, autoreset_mode=mode, backend="native", workers=workers, **kwargs))
    theirs = own(gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **kwargs))
    assert ours.backend == "native"
    return ours, theirs


@pytest.mark.parametrize("env_id", ENVS)
@pytest.mark.parametrize(
    ("mode", "workers", "dtype"),
    [
        slow(AutoresetMode.NEXT_STEP, 1, np.float32),
        (AutoresetMode.SAME_STEP, 3, np.float64),
        slow(AutoresetMode.DISABLED, 2, np.float32),
    ],
)
def test_equals_gymnasium_over_several_episodes(own, env_id, mode, workers, dtype):
    envs = pair(own, env_id, mode, workers, max_episode_steps=70)
    assert play_gymnasium(*envs, steps=220, dtype=dtype) >= 9


@pytest.mark.parametrize("env_id", ENVS)
def test_takes_the_envs_kwargs(own, env_id):
    assert play_gymnasium(*pair(own, env_id, max_episode_steps=40, **ENVS[env_id]), steps=90) >= 3


def test_the_table_has_every_native_env():
    assert set(ENVS) == built_in.ids() - {"Table-v0"}


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Swimmer-v5", "Acrobot-v1"])
def test_keeps_the_registered_time_limit(own, env_id):
    assert play_gymnasium(*pair(own, env_id), steps=1002) >= 3


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equals_gymnasium_at_the_walls_and_the_goal(own, env_id, dtype):
    """Random actions never get there, and pushing with the motion does."""
    ours, theirs = pair(own, env_id)
    observations, arrivals = ours.reset(seed=0)[0], 0
    theirs.reset(seed=0)
    for _ in range(600):
        push = np.where(observations[:, -1] > 0, 1, -1)
        actions = (push * [0.9, 1, 1.2])[:, None].astype(dtype) if "Continuous" in env_id else push + 1
        observations, _, terminated, _, _ = results = theirs.step(actions)
        assert_same(ours.step(actions), results)
        arrivals += terminated.sum()
    assert arrivals >= 3


@pytest.mark.parametrize("reach", [0.1, 7, 2e5])
def test_acrobots_first_observation_has_numpys_float32_sines(own, reach):
    ours, theirs = pair(own, "Acrobot-v1")
    for seed in range(0, 900, 3):
        assert_same(*(envs.reset(seed=seed, options={"low": -reach, "high": reach}) for envs in (ours, theirs)))


def test_loads_a_users_own_xml_file(own, tmp_path):
    assets = Path(gym.__file__).parent / "envs/mujoco/assets"
    (tmp_path / "moon.xml").write_text((assets / "half_cheetah.xml").read_text().replace("-9.81", "-1.62"))
    play_gymnasium(*pair(own, "HalfCheetah-v5", xml_file="./moon.xml"), steps=30)


@pytest.mark.parametrize("seed", [0, 2**32, 2**63, 2**64 - 2, 2**200 + 1, [5, 2**70, 0]])
def test_takes_seeds_of_any_size(own, seed):
    play_gymnasium(*pair(own, "CartPole-v1"), steps=60, seed=seed)


def test_a_seed_of_none_continues_that_envs_stream(own):
    ours, theirs = pair(own, "HalfCheetah-v5")
    for seed in (1, [None, 9, None], None):
        assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
    assert ours.np_random_seed == theirs.np_random_seed
    assert [rng.random() for rng in ours.np_random] == [rng.random() for rng in theirs.np_random]


def test_unseeded_envs_are_independent(own):
    first, second = (own(envring.make_vec("CartPole-v1", 4)).reset()[0] for _ in range(2))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 8


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("CartPole-v1", {"low": -0.2, "high": 0.1}), ("Pendulum-v1", {"x_init": 1, "y_init": 0.2, "other": "x"})],
)
def test_takes_reset_options(own, env_id, options):
    ours, theirs = pair(own, env_id)
    assert_same(ours.reset(seed=1, options=options), theirs.reset(seed=1, options=options))


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: (2 * a).astype(np.int32),
        lambda a: [a[0], a[1].astype(np.float64), a[2]],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    ],
)
def test_takes_actions_in_any_form(own, form):
    ours, theirs = pair(own, "HalfCheetah-v5")
    ours.reset(seed=0), theirs.reset(seed=0)
    actions = form(random_actions(ours.action_space, np.random.default_rng(0)))
    assert_same(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_a_diverged_simulation_gives_gymnasiums_numbers_and_one_warning(own, value, tmp_path):
    kwargs = {"reset_noise_scale": 0.1 if np.isnan(value) else 1e6}
    ours = own(envring.make_vec("HalfCheetah-v5", 2, backend="native", **kwargs))
    (tmp_path / "MUJOCO_LOG.TXT").unlink(missing_ok=True)  # of the env that was built in this process
    actions = np.full((2, 6), value)
    with pytest.warns(RuntimeWarning, match="unstable") as caught:
        results = [ours.reset(seed=0)] + [ours.step(actions) for _ in range(5)]
    texts = [str(warning.message) for warning in caught]
    assert len(texts) == len(set(texts)) <= 4
    assert not list(tmp_path.iterdir())
    theirs = own(gym.make_vec("HalfCheetah-v5", 2, "sync", **kwargs))
    assert_same(results, [theirs.reset(seed=0)] + [theirs.step(actions) for _ in range(5)])


def test_many_cheap_envs_on_several_threads(own):
    ours = own(envring.make_vec("CartPole-v1", 1500, workers=4))
    assert play_gymnasium(ours, own(gym.make_vec("CartPole-v1", 1500, "sync")), steps=40) > 1000
