"""envring.sb3's on-policy algorithms end with SB3's weights, however far the envs run ahead."""

import collections
import contextlib
import copy
import inspect
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from compare import assert_same
from envring.sb3 import PPO, Checkpoints, RunAhead, SubprocVecEnv, VecFrameStack, VecNormalize
from gymnasium import spaces
from helpers import envring_command, is_interrupted, run_script, soak_count
from hypothesis import given, settings
from hypothesis import strategies as st
from resumable_run import digest_of
from stable_baselines3.common import callbacks, vec_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import FlattenExtractor
from toy_envs import Sampled
from uneven import MIXED, Jittery, Paid, hurried

BOX, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (36, 36, 3), np.uint8)
PAIRS = {
    "PPO": (PPO, sb3.PPO),
    "A2C": (envring.sb3.A2C, sb3.A2C),
    **{
        cls.__name__: (type(cls)("Mine", (RunAhead, cls), {}), cls)
        for cls in (sb3_contrib.TRPO, sb3_contrib.MaskablePPO, sb3_contrib.RecurrentPPO)
    },
}
OBSERVATIONS = [BOX, IMAGE, spaces.Dict(image=IMAGE, place=BOX), spaces.Discrete(4), spaces.MultiDiscrete([2, 3])]
ACTIONS = [BOX, spaces.Box(-2, 1, (2, 2)), spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]


def workers(make, count, is_ours):
    return (SubprocVecEnv if is_ours else vec_env.SubprocVecEnv)([make] * count, "fork")


def model_of(name, is_ours, envs, policy_kwargs=None, **keywords):
    space = envs.observation_space
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if len(space.shape) == 3 else "Mlp"
    small = {"net_arch": [8], **({"lstm_hidden_size": 8} if name == "RecurrentPPO" else {}), **(policy_kwargs or {})}
    keywords |= {} if name == "A2C" else {"batch_size": 16} | ({} if name == "TRPO" else {"n_epochs": 1})
    policy = f"{kind}{'Lstm' * (name == 'RecurrentPPO')}Policy"
    return PAIRS[name][not is_ours](policy, envs, n_steps=16, seed=3, policy_kwargs=small, **keywords)


class Noting(BaseCallback):
    """Keeps all locals."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def _on_step(self):
        names = ("actions", "dones", "infos", "n_steps", "new_obs", "rewards")
        tensors = [self.locals[name].numpy().copy() for name in ("values", "log_probs")]
        self.steps.append((sorted(self.locals), copy.deepcopy([self.locals[name] for name in names]), tensors))
        assert isinstance(self.locals["callback"], BaseCallback)
        return True


def assert_trains_alike(name, make, count, wrap, ways, seed=0, **keywords):
    outcomes = []
    for is_ours in (True, False):
        with contextlib.closing(wrap(workers(make, count, is_ours))) as envs, hurried(ways, seed) as leads:
            model = model_of(name, is_ours, envs, **keywords, **({"run_ahead": True} if is_ours else {}))
            model.learn(48 * count, noting := Noting())
            outcomes.append((digest_of(model), noting.steps, torch.rand(1).item()))
            assert not is_ours or (leads and "Nothing keeps" in model.explain()), model.explain()
    assert_same(*outcomes)


@st.composite
def runs(draw):
    name = draw(st.sampled_from(list(PAIRS)))
    observations = draw(st.sampled_from(OBSERVATIONS))
    # sb3-contrib's own RecurrentPPO raises in its update for MultiBinary actions.
    actions = draw(st.sampled_from({"MaskablePPO": ACTIONS[2:], "RecurrentPPO": ACTIONS[:-1]}.get(name, ACTIONS)))
    wrappers = [vec_env.VecMonitor, lambda envs: VecNormalize(envs, norm_obs=False)]
    if isinstance(observations, spaces.Box | spaces.Dict):
        wrappers += [lambda envs: VecFrameStack(envs, 2), lambda envs: vec_env.VecFrameStack(envs, 3)]
    keywords = {"policy_kwargs": {"share_features_extractor": draw(st.booleans())}}
    if actions is BOX and draw(st.booleans()):
        keywords |= {"use_sde": True, "sde_sample_freq": draw(st.sampled_from([-1, 1, 3]))}
        keywords["policy_kwargs"]["squash_output"] = draw(st.booleans())
    rewards = draw(st.sampled_from([(0.5,), (np.float32(0.1),), (np.float32(0.1),) * 4 + (0.3,)]))
    transform = np.float64 if observations is BOX and draw(st.booleans()) else None

    def make():
        return Jittery(Paid(Sampled(observations, actions, rewards, transform=transform)))

    chosen = draw(st.lists(st.sampled_from(wrappers), max_size=3, unique=True))

    def wrap(envs):
        for wrapper in chosen:
            envs = wrapper(envs)
        return envs

    return (name, make, draw(st.integers(2, 6)), wrap), keywords


@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=soak_count(500))
@given(runs(), st.sampled_from([MIXED, MIXED[:1]]), st.integers(0, 99))
def test_the_weights_and_the_locals_are_sb3s(run, ways, seed):
    assert_trains_alike(*run[0], ways, seed, **run[1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "actions"),
    [*(("PPO", one) for one in ACTIONS), *(("MaskablePPO", one) for one in ACTIONS[2:]), ("RecurrentPPO", BOX)],
)
def test_each_distribution(name, actions):
    assert_trains_alike(name, lambda: Jittery(Paid(Sampled(BOX, actions))), 3, lambda envs: envs, MIXED[:1])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Hopper-v5", "BipedalWalker-v3"])
def test_a_real_env_with_uneven_resets(env):
    assert_trains_alike("PPO", lambda: Monitor(gym.make(env, max_episode_steps=20)), 4, lambda envs: envs, MIXED[:1])


def ppo(own, is_ours=True, wrap=lambda envs: envs, **keywords):
    envs = own(workers(lambda: Monitor(Jittery(Paid(Sampled(BOX, BOX)))), 3, is_ours))
    return model_of("PPO", is_ours, wrap(envs), **keywords)


class Reporting(BaseCallback):
    def __init__(self):
        super().__init__()
        self.returns = collections.deque(maxlen=9)

    def note(self, info):
        if "episode" in info:
            self.returns.append(float(info["episode"]["r"]))
            self.logger.record("mean", np.mean(self.returns))

    def _on_step(self):
        for info in self.locals.get("infos", ()):
            self.note(info)
        return True


class Curriculum(BaseCallback):
    every = 7

    def _on_step(self):
        if self.n_calls % self.every == 0:
            self.training_env.env_method("set_wrapper_attr", "bonus", torch.rand(1).item())
        if self.verbose == 0 and self.num_timesteps % 10 == 0:
            self.model.policy.log_std.data -= 0.1
        return True


class Meddling(BaseCallback):
    def _on_step(self):
        self.training_env.get_attr("most")
        return True


class Drawing(BaseCallback):
    def _on_step(self):
        torch.rand(1)
        return True


class Stopping(BaseCallback):
    def _on_step(self):
        return self.n_calls != 20


class Holding(BaseCallback):
    def _on_training_start(self):
        self.things = {"envs": self.training_env}

    def _on_step(self):
        self.things["envs"].get_attr("most")
        return True


class Shifting(Curriculum):
    def _on_step(self):
        self.every = 1 + self.n_calls % 3
        if self.n_calls % self.every == 0:
            torch.rand(1)
        return True


PERIOD = 6


class Returning(BaseCallback):
    def _on_step(self):
        self.model.ent_coef = float(self.locals["new_obs"].mean()) if hasattr(self, "seen") else 0
        if self.verbose and self.n_calls % self.unset == 0:
            return False
        if self.n_calls % PERIOD != 0:
            return True
        self.seen = torch.rand(1)
        return self.n_calls < 30


class Extending(Curriculum):
    def _on_step(self):
        goes_on = super()._on_step()
        self.logger.record("calls", self.n_calls)
        return goes_on


class ExtendingAStop(Stopping):
    def _on_step(self):
        return super()._on_step()


class Editing(BaseCallback):
    def _on_step(self):
        observations = self.locals["new_obs"]
        observations[0] = 0
        return True


class DrawingInPlace(BaseCallback):
    def _on_step(self):
        self.locals["values"].clone().normal_()
        return True


def hiding(model):
    envs = model.env

    def report(held=envs):
        held.get_attr("most")

    class Shadowing(BaseCallback):
        def _on_step(self):
            self.total = sum(envs for envs in envs.get_attr("most"))
            return True

    class Defaulting(BaseCallback):
        def _on_step(self):
            report()
            return True

    return Shadowing(), Defaulting()


def evaluating(model):
    return callbacks.EvalCallback(model.env, eval_freq=11, n_eval_episodes=2, deterministic=False, verbose=0)


@pytest.mark.parametrize(
    ("make", "obstacle"),
    [
        (lambda _: None, None),
        (lambda _: [Reporting(), Curriculum(), envring.sb3.StatsCallback()], None),
        (evaluating, None),
        (lambda _: [Returning(), callbacks.CheckpointCallback(float("inf"), "saved")], None),
        (lambda _: Extending(), None),
        (lambda _: ExtendingAStop(), "may stop the run"),
        (lambda _: Editing(), "may change self.locals['new_obs']"),
        (lambda _: DrawingInPlace(), "a method that may draw"),
        (lambda model: hiding(model)[0], "Shadowing uses envs.get_attr"),
        (lambda model: hiding(model)[1], "Defaulting runs report()"),
        (lambda _: callbacks.EveryNTimesteps(1, Drawing()), "acts at every step"),
        (lambda _: callbacks.CheckpointCallback(9, "saved"), None),
        (lambda _: callbacks.EveryNTimesteps(20, Drawing()), None),
        (lambda _: callbacks.StopTrainingOnMaxEpisodes(9), None),
        (lambda _: [Reporting(), Meddling()], "Meddling uses self.training_env.get_attr"),
        (lambda _: Drawing(), "Drawing uses torch.rand"),
        (lambda _: Stopping(), "Stopping may stop the run"),
        (lambda _: Holding(), "Holding uses self.things"),
        (lambda _: Shifting(), "Shifting acts at steps that depend on self.every"),
        (lambda _: [Curriculum()] * 2, "called twice"),
        (lambda _: lambda *_: True, "is a function"),
    ],
)
def test_by_default_it_runs_ahead_only_between_the_steps_at_which_a_callback_acts(own, make, obstacle):
    def train(model):
        for resets in (True, False):
            model.learn(96, make(model), reset_num_timesteps=resets)
        return digest_of(model), model.num_timesteps, [episode["r"] for episode in model.ep_info_buffer]

    expected = train(ppo(own, False))
    with hurried() as leads:
        assert train(model := ppo(own)) == expected
    assert (obstacle or "Nothing keeps") in model.explain() and bool(leads) == (obstacle is None)


class Centring(FlattenExtractor):
    def forward(self, observations):
        return observations - observations.mean(0)


class Noisy(FlattenExtractor):
    def forward(self, observations):
        return observations + torch.randn_like(observations)


class Doubling(vec_env.VecEnvWrapper):
    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return 2 * observations, *rest


class Cutting(vec_env.VecEnvWrapper):
    def __init__(self, venv):
        super().__init__(venv, spaces.Box(-1, 1, (2,)))

    def reset(self):
        return self.venv.reset()[:, :2]

    def step_wait(self):
        observations, *rest, infos = self.venv.step_wait()
        return observations[:, :2], *rest, [{} for _ in infos]


def test_one_part_of_a_dict():
    def make():
        return Jittery(Paid(Sampled(spaces.Dict(a=BOX, b=BOX), BOX)))

    assert_trains_alike("A2C", make, 3, lambda envs: vec_env.VecExtractDictObs(envs, "b"), MIXED[:1])


def test_a_callback_that_waits_for_another_threads_call_does_not_hang(own):
    model = ppo(own, run_ahead=True)
    with hurried(), ThreadPoolExecutor(1) as threads, pytest.raises(envring.Error, match="has called the envs"):
        model.learn(96, lambda *_: threads.submit(model.env.get_attr, "most").result(20))
    assert model.env.get_attr("most") == [0.001] * 3


@pytest.mark.parametrize(
    ("keywords", "by_default", "if_vouched_for"),
    [
        ({"policy_kwargs": {"features_extractor_class": Centring}}, "Centring has code", "depended on the other envs"),
        ({"policy_kwargs": {"features_extractor_class": Noisy}}, "Noisy has code", "drew other noise"),
        ({"wrap": Cutting}, "Cutting changes the observations", "Cutting changes the observations"),
        ({"wrap": vec_env.VecNormalize}, "obs_update_interval", "obs_update_interval"),
    ],
)
def test_what_would_change_the_weights_stays_in_lockstep(own, keywords, by_default, if_vouched_for):
    expected = digest_of(ppo(own, False, **keywords).learn(96))
    with hurried() as leads:
        model = ppo(own, **keywords).learn(96)
        assert digest_of(model) == expected and by_default in model.explain()
        with pytest.warns(RuntimeWarning, match=f"though run_ahead=True.*{if_vouched_for}"):
            assert digest_of(ppo(own, run_ahead=True, **keywords).learn(96)) == expected
    assert not leads


@pytest.mark.parametrize("ways", [MIXED[:1], MIXED[-1:]])
def test_a_call_on_the_envs_names_the_callback_that_was_vouched_for(own, ways):
    model = ppo(own, run_ahead=True)
    with hurried(ways), pytest.raises(envring.Error, match="the callback Meddling has called the envs"):
        model.learn(96, [Reporting(), Meddling()])
    assert model.env.get_attr("most") == [0.001] * 3


@pytest.mark.parametrize(("callback", "wrap"), [(Drawing(), lambda envs: envs), (None, Doubling)])
def test_a_wrong_promise_is_an_error_and_never_other_weights(own, callback, wrap):
    with hurried(), pytest.raises(envring.Error, match="other actions than SB3 now chooses"):
        ppo(own, wrap=wrap, run_ahead=True).learn(96, callback)


def test_a_nan_is_sb3s_error_and_reaches_no_env(own):
    class Spoilt(Paid):
        def step(self, action):
            assert not np.isnan(action).any()
            observation, reward, *_, info = super().step(action)
            return observation * np.nan, reward, False, False, info

    with hurried(), pytest.raises(ValueError, match="Expected parameter loc"):
        model_of("PPO", True, own(workers(lambda: Spoilt(Sampled(BOX, BOX)), 2, True))).learn(32)


def test_learning_goes_on_after_ctrl_c_or_a_stop(own):
    model = ppo(own, run_ahead=True)
    with hurried():
        for _ in range(5):
            assert is_interrupted(lambda: model.learn(10**6, reset_num_timesteps=False), random.uniform(0.02, 0.1))
        model.learn(96, Stopping())
        assert model.num_timesteps == 60 and model._last_obs is None
        assert model.learn(48, reset_num_timesteps=False).num_timesteps == 108


def test_statistics_that_change_once_a_rollout_repeat_for_a_seed(own):
    def train(is_ours, ways):
        with hurried(ways) as leads:
            model = ppo(own, is_ours, lambda envs: VecNormalize(envs, obs_update_interval=16)).learn(144)
        assert bool(leads) == is_ours
        return digest_of(model), vars(model.env.obs_rms), model.env

    plain, *others = train(False, MIXED), train(True, MIXED), train(True, MIXED[:1])
    assert_same([one[:2] for one in others], [plain[:2]] * 2)
    assert plain[1]["count"] == pytest.approx(3 * 49, abs=0.01)
    assert type(pickle.loads(pickle.dumps(plain[2]))) is vec_env.VecNormalize


def test_late_statistics_are_those_of_every_step(own):
    each, late = (VecNormalize(envring.sb3.make_vec_env("Pendulum-v1", 2, 0), obs_update_interval=n) for n in (1, 6))
    each.reset(), late.reset()
    changes = []
    for step in range(1, 19):
        before = late.obs_rms.count
        each.step(np.ones((2, 1))), late.step(np.ones((2, 1)))
        changes += [step] * (late.obs_rms.count != before)
    assert changes == [1, 2, 4, 6, 12, 18]
    assert np.allclose(late.obs_rms.mean, each.obs_rms.mean) and np.allclose(late.obs_rms.var, each.obs_rms.var)


@pytest.mark.parametrize("wrap", [lambda envs: envs, lambda envs: VecNormalize(envs, obs_update_interval=16)])
def test_checkpoints_resume_in_either_way(own, tmp_path, wrap):
    expected = digest_of(ppo(own, False, wrap).learn(192, Curriculum()))
    with hurried() as leads:
        Checkpoints(tmp_path, every=48).learn(ppo(own, wrap=wrap, run_ahead=False), 48, callback=Curriculum())
        for steps in (96, 192):
            model = Checkpoints(tmp_path, every=48).learn(ppo(own, wrap=wrap), steps, callback=Curriculum())
    assert digest_of(model) == expected and leads


def test_a_saved_model_loads_in_plain_sb3_and_back(own, tmp_path):
    with hurried():
        (model := ppo(own, run_ahead=True).learn(48)).save("model")
    script = (
        "import sys; sys.modules['envring'] = None; import stable_baselines3 as s; print(s.PPO.load('model').n_envs)"
    )
    assert run_script(tmp_path, script)[0].strip() == "3"
    assert PPO.load("model", model.env).run_ahead == "auto" and PPO.load("model", run_ahead=True).run_ahead is True


def test_the_signature_and_bad_input():
    for ours, theirs in PAIRS.values():
        assert list(inspect.signature(ours).parameters) == [*inspect.signature(theirs).parameters, "run_ahead"]
    with pytest.raises(ValueError, match="run_ahead"):
        PPO("MlpPolicy", "CartPole-v1", run_ahead="yes")
    for bases in ((RunAhead, sb3.SAC), (sb3_contrib.TRPO, RunAhead)):
        with pytest.raises(TypeError, match="before an on-policy algorithm"):
            type(sb3.SAC)("Mine", bases, {})
    assert "this is a DummyVecEnv" in PPO("MlpPolicy", "CartPole-v1", n_steps=64).learn(64).explain()


SCRIPT = """
import envring.sb3, sb3_contrib, stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    envs = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv)
    class Mine(envring.sb3.RunAhead, sb3_contrib.TRPO):
        pass

    for cls in (sb3.PPO, sb3.A2C, sb3_contrib.TRPO, sb3_contrib.MaskablePPO, sb3_contrib.RecurrentPPO, Mine):
        print(cls(next(iter(cls.policy_aliases)), envs).explain())
"""


@pytest.mark.slow
def test_envring_run_swaps_them_in(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert envring_command("run", "train.py", cwd=tmp_path)[0].count("Nothing keeps") == 6
