"""backend="auto" goes native only where the numbers stay the same."""

import functools
import logging
import re
import shutil
from pathlib import Path

import envring
import gymnasium as gym
import mujoco
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3
from envring._envs.stack.tested_code import digest_of
from envring.sb3 import SubprocVecEnv, make_vec_env
from gymnasium.envs.classic_control import CartPoleEnv, utils
from helpers import ROOT, finish, run_script, slow, start
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.monitor import Monitor, load_results


def edited(env_id, edit):
    def make(rank):
        env = gym.make(env_id, max_episode_steps=25)
        edit(env.unwrapped, rank)
        return env

    return [lambda rank=rank: make(rank) for rank in range(3)]


def set_gravity(env, rank):
    env.model.opt.gravity[2] = -1 - rank


def lift(env, rank):
    env.init_qpos[1] += rank / 10


@pytest.mark.parametrize(
    ("env_id", "edit", "backend"),
    [
        ("HalfCheetah-v4", set_gravity, "native"),
        ("Hopper-v5", lift, "native"),
        ("Hopper-v5", lambda env, rank: setattr(env, "_healthy_reward", rank + 0.5), "native"),
        ("CartPole-v1", lambda env, rank: setattr(env, "length", 1 + rank), "native"),
        ("CartPole-v1", lambda env, rank: setattr(env, "kinematics_integrator", "semi"), "native"),
        ("CartPole-v1", lambda env, rank: rank == 2 and setattr(env, "mine", 1), "native"),
        ("Hopper-v5", lambda env, rank: rank == 1 and setattr(env, "control_cost", lambda a: 1.0), "python"),
        (
            "Pendulum-v1",
            lambda env, rank: setattr(env, "np_random", np.random.Generator(np.random.MT19937(1))),
            "native",
        ),
    ],
)
def test_an_edit_is_carried_over_or_keeps_the_env_in_python(own, env_id, edit, backend):
    env_fns = edited(env_id, edit)
    ours = own(envring.AsyncVectorEnv(env_fns))
    assert ours.backend == backend
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv(env_fns)), 60)


def test_native_envs_go_on_from_the_random_state_that_the_closure_left(own):
    env_fns = edited("Walker2d-v5", lambda env, rank: (env.reset(seed=rank), env.np_random.random(rank)))
    ours = own(SubprocVecEnv(env_fns, "fork"))
    assert ours.backend == "native"
    assert play_sb3(ours, own(vec_env.SubprocVecEnv(env_fns, "fork")), 60, seed=None)


def test_a_subclass_or_a_patch_stays_in_python_and_says_why_once(own, monkeypatch, caplog):
    class Subclass(CartPoleEnv):
        pass

    assert own(envring.AsyncVectorEnv([Subclass])).backend == "python"
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: step(self, action))
    forked = {"context": "fork"}  # so that the workers have the patch
    with caplog.at_level(logging.WARNING, "envring"):
        assert [own(envring.make_vec("CartPole-v1", 2, vector_kwargs=forked)).backend for _ in range(2)] == [
            "python"
        ] * 2
    assert len(caplog.records) == 1 and "CartPoleEnv.step has been patched" in caplog.text
    with pytest.raises(envring.Error, match="patched"):
        envring.make_vec("CartPole-v1", 2, vector_kwargs=forked, backend="native")


def with_edited_cheetah(tmp_path, reward, first_lines=""):
    """Plays a HalfCheetah whose installed source has another reward, and returns what envring has logged."""
    shutil.copytree(Path(gym.__file__).parent, tmp_path / "gymnasium")
    source = tmp_path / "gymnasium/envs/mujoco/half_cheetah_v5.py"
    source.write_text(source.read_text().replace("forward_reward - ctrl_cost", reward))
    script = f"""
        import gymnasium as gym, envring
        from compare import play_gymnasium
        {first_lines}
        forked = {{"context": "fork"}}
        ours = envring.make_vec("HalfCheetah-v5", 2, vector_kwargs=forked)
        assert ours.backend == "python" and envring.make_vec("Hopper-v5", vector_kwargs=forked).backend == "native"
        play_gymnasium(ours, gym.make_vec("HalfCheetah-v5", 2, "sync"), 5)
        """
    return run_script(tmp_path, script)[1]


def test_the_rollout_catches_a_gymnasium_that_differs_by_one_bit(tmp_path):
    trusting = "from envring._envs.stack import tested_code; tested_code.has = lambda code: True"
    errors = with_edited_cheetah(tmp_path, "np.nextafter(forward_reward - ctrl_cost, 9)", trusting)
    assert "differ in reward at step 0" in errors


def test_an_edit_that_no_short_rollout_reaches_keeps_the_env_in_python(tmp_path):
    errors = with_edited_cheetah(tmp_path, "forward_reward - ctrl_cost + 100 * (self.data.qpos[0] > 50)")
    assert "HalfCheetahEnv._get_rew in" in errors and "not of a version that the C++ was tested with" in errors


@pytest.mark.parametrize(
    ("other", "is_the_same"),
    [
        ("    def f(a, b=1):\n        return a + b  # a comment\n", True),
        ('def f(a: int, b: int = 1) -> int:\n    """Adds."""\n    return (a\n + b)\n', True),
        ("def f(a, b=2):\n    return a + b\n", False),
        ("def f(a, b=1.0):\n    return a + b\n", False),
        ("def f(a, b=1):\n    return b + a\n", False),
        ("@cache\ndef f(a, b=1):\n    return a + b\n", False),
    ],
)
def test_a_digest_follows_what_code_does(other, is_the_same):
    assert (digest_of("def f(a, b=1):\n    return a + b\n") == digest_of(other)) == is_the_same


@pytest.mark.venv_only
def test_the_installed_libraries_are_all_tested():
    assert finish(start([ROOT / "scripts/untested_code.py"], ROOT))[0] == ""


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.venv_only
def test_the_same_build_equals_gymnasium_on_an_old_mujoco(tmp_path):
    old = {"PYTHONPATH": str(ROOT / "build/old-mujoco")}
    assert run_script(tmp_path, "import mujoco; print(mujoco.__version__)", old)[0].strip() == "3.3.7"
    tests = ROOT / "tests/envs/families/test_built_in.py"
    finish(
        start(
            ["-m", "pytest", "-qx", "-p", "no:cacheprovider", tests, "-k", "NEXT_STEP or kwargs or diverged"], ROOT, old
        )
    )


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5", "Ant-v4", "Humanoid-v5", "InvertedPendulum-v5"])
def test_sb3_face_gives_monitors_episodes_and_files(own, tmp_path, env_id):
    def make(factory, folder, cls):
        keywords = {"info_keywords": () if env_id in ("CartPole-v1", "InvertedPendulum-v5") else ("x_position",)}
        return own(
            factory(
                env_id,
                3,
                0,
                1,
                str(tmp_path / folder),
                None,
                {"max_episode_steps": 30},
                cls,
                {"start_method": "fork"},
                keywords,
            )
        )

    ours = make(make_vec_env, "ours", None)
    assert ours.backend == "native" and ours.env_is_wrapped(Monitor) == [True] * 3
    episodes = play_sb3(ours, make(env_util.make_vec_env, "theirs", vec_env.SubprocVecEnv), 100)
    tables = [load_results(str(tmp_path / folder)).drop(columns="t") for folder in ("ours", "theirs")]
    rows = [sorted(table.itertuples(index=False)) for table in tables]
    assert rows[0] == rows[1] and len(rows[0]) == episodes


def test_a_native_pool_answers_for_each_env(own):
    envs = own(SubprocVecEnv(edited("CartPole-v1", lambda env, rank: setattr(env, "gravity", rank)), "fork"))
    assert envs.get_attr("gravity") == [0, 1, 2]
    assert envs.get_attr("spec", 1)[0].max_episode_steps == 25
    assert envs.has_attr("state") and not envs.has_attr("missing")
    assert envs.env_is_wrapped(gym.wrappers.TimeLimit, 0) + envs.env_is_wrapped(Monitor, 0) == [True, False]
    with pytest.raises(AttributeError, match="missing"):
        envs.get_attr("missing")
    assert_same(envs.reset().shape, (3, 4))


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "HalfCheetah-v5", slow("Humanoid-v4")])
def test_frames_are_gymnasiums_with_no_display(own, monkeypatch, env_id, backend):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    size = {"width": 160, "height": 120} if env_id[0] == "H" else {}
    ours = own(envring.make_vec(env_id, 3, render_mode="rgb_array", backend=backend, **size))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    theirs = own(gym.make_vec(env_id, 3, "async", {"context": "fork"}, render_mode="rgb_array", **size))
    for seed in (0, 1):
        play_gymnasium(ours, theirs, 4 * seed, seed)
        frames = ours.render()
        assert_same(frames, theirs.render())
        assert frames[0].std() > 1


def pendulum(name, value):
    env = gym.make("Pendulum-v1")
    setattr(env.unwrapped, name, value)
    return env


@pytest.mark.parametrize("cls", [envring.SyncVectorEnv, envring.AsyncVectorEnv])
@pytest.mark.parametrize(("name", "values"), [("m", np.linspace(1.5, 0.5, 4)), ("g", np.float32([10, 9.81, 8, 9.3]))])
def test_each_value_of_a_numpy_setting_is_checked_and_not_only_a_round_first_one(own, cls, name, values):
    env_fns = [functools.partial(pendulum, name, value) for value in values]
    ours, theirs = own(cls(env_fns)), own(gym.vector.SyncVectorEnv(env_fns))
    play_gymnasium(ours, theirs, 100)
    for envs in (ours, theirs):
        envs.set_attr(name, list(values[::-1]))
    play_gymnasium(ours, theirs, 100)


def test_a_patch_of_what_only_a_reset_calls_is_followed(own, monkeypatch):
    monkeypatch.setattr(utils, "maybe_parse_reset_bounds", lambda *_: (-0.01, 0.01))
    ours = own(envring.make_vec("CartPole-v1", 2, vector_kwargs={"context": "fork"}))
    assert play_gymnasium(ours, own(gym.make_vec("CartPole-v1", 2, "sync")), 60)


def drawn(how, number):
    size = {"render_mode": "rgb_array", "width": 96, "height": 96}
    if how == "contacts":
        flags = dict.fromkeys([mujoco.mjtVisFlag.mjVIS_CONTACTPOINT, mujoco.mjtVisFlag.mjVIS_CONTACTFORCE], True)
        return {"id": "HalfCheetah-v5", "visual_options": flags, **size}
    if how == "tendons":
        text = (Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
        for body, site in (("torso", "a"), ("foot", "b")):
            text = re.sub(f'(<body name="{body}"[^>]*>)', rf'\1<site name="{site}" pos=".3 0 0"/>', text)
        tendon = '<tendon><spatial width=".05" rgba="1 0 0 1"><site site="a"/><site site="b"/></spatial></tendon>'
        Path("tendon.xml").write_text(text.replace("<actuator>", f"{tendon}<actuator>"))
        return {"id": "Hopper-v5", "xml_file": str(Path("tendon.xml").absolute()), **size}
    env = gym.make("HalfCheetah-v5", **size)
    env.unwrapped.mujoco_renderer.camera_id = -number
    return env


@pytest.mark.parametrize("how", ["contacts", "tendons", "cameras"])
def test_frames_show_all_that_gymnasiums_do(own, monkeypatch, how):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    if how == "cameras":
        env_fns = [functools.partial(drawn, how, number) for number in range(2)]
        ours, theirs = (
            own(cls(env_fns, context="fork")) for cls in (envring.AsyncVectorEnv, gym.vector.AsyncVectorEnv)
        )
    else:
        keywords = {"num_envs": 2, "vectorization_mode": "async", "vector_kwargs": {"context": "fork"}, **drawn(how, 0)}
        ours, theirs = own(envring.make_vec(**keywords)), own(gym.make_vec(**keywords))
    for seed in (0, 1):
        play_gymnasium(ours, theirs, 25, seed)
        assert_same(frames := ours.render(), theirs.render())
    assert "threads" in ours.explain() and "GIL" not in ours.explain()
    assert how != "tendons" or np.any((frames[0][..., 0] > 80) & (frames[0][..., 1:].max(-1) < 20))
