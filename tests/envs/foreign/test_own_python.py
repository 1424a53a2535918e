"""Envs in a Python of their own: conda-forge's 3.8, with gym 0.21 or 0.26."""

import functools
import json
import os
import pickle
import runpy
import shutil
import signal
import sys

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import psutil
import pytest
from compare import assert_same, play_gymnasium
from gymnasium.vector.utils import iterate
from helpers import (
    ROOT,
    descendants,
    envring_command,
    memory_limit,
    processes_of,
    resources,
    run,
    run_script,
    soak_count,
    start_script,
    wait_until_gone,
    worker_pids,
)  # fmt: skip
from uneven import assert_collects_as_a_loop, hurried
from video import decode

OLD, NEW = (str(ROOT / f"build/gym-{version}/bin/python") for version in ("0.21", "0.26"))
ARM = f"{ROOT}/tests/abroad.py:arm"
STILL = np.zeros((2, 2), np.float32)
pytestmark = pytest.mark.slow


def digest(value):
    """As abroad.digest(), which only its own Python can import."""
    if isinstance(value, dict):
        return {key: digest(value[key]) for key in sorted(value)}
    return list(map(digest, value)) if isinstance(value, list | tuple) else np.float64(value).tobytes().hex()


def order(number):
    return np.array([[0, 0], [number, 0]], np.float32)


def far_processes(envs):
    return [psutil.Process(pid).children()[0] for pid in worker_pids(envs)]


@pytest.mark.parametrize(
    ("python", "name", "keywords"),
    [
        *((python, name, {}) for python in (OLD, NEW) for name in ("CartPole-v1", "Pendulum-v1")),
        (OLD, "FrozenLake-v1", {}), (OLD, ARM, {"limit": 4}), (OLD, ARM, {"limit": 5}), (NEW, ARM, {}),
    ],
    ids=lambda value: os.path.basename(str(value).removesuffix("/bin/python")),
)  # fmt: skip
def test_it_gives_the_bits_of_a_plain_loop_there(own, python, name, keywords):
    envs = own(envring.make_vec(name, 2, python=python, autoreset_mode="SameStep", **keywords))
    envs.action_space.seed(0)
    actions = np.array([envs.action_space.sample() for _ in range(210)])
    rows = [[row] for row in iterate(envs.observation_space, envs.reset(seed=3)[0])]
    for action in actions:
        observations, *outcome, _ = envs.step(action)
        for own_rows, *step in zip(rows, iterate(envs.observation_space, observations), *outcome, strict=True):
            own_rows.append(step)
    for env in range(2):
        plain = run(python, ROOT / "tests/abroad.py", json.dumps([name, 3 + env, actions[:, env].tolist(), keywords]))
        assert digest(rows[env]) == json.loads(plain)
        assert any(any(step[2:]) for step in rows[env][1:])


def test_todays_gymnasium_may_be_the_other_python(own):
    keywords = {"render_mode": "rgb_array", "max_episode_steps": 7, "g": 3.0}
    wrappers = [gym.wrappers.ClipAction, functools.partial(gym.wrappers.FrameStackObservation, stack_size=2)]
    ours = own(
        envring.make_vec(
            "Pendulum-v1", 2, wrappers=["gymnasium.wrappers:ClipAction", wrappers[1]], python=sys.prefix, **keywords
        )
    )
    theirs = own(gym.make_vec("Pendulum-v1", 2, "sync", wrappers=wrappers, **keywords))
    assert play_gymnasium(ours, theirs, 20)
    assert_same(ours.render(), theirs.render())


def test_an_old_id_takes_a_time_limit(own):
    envs = own(envring.make_vec("Pendulum-v1", python=OLD, max_episode_steps=2, render_mode="rgb_array"))
    envs.reset()
    assert [envs.step(np.zeros((1, 1)))[3][0] for _ in range(2)] == [False, True]


def test_infos_attributes_and_methods_cross_as_plain_data(own):
    envs = own(envring.make_vec(ARM, 2, python=OLD, limit=9, per_env_kwargs=[{}, {"length": 7}]))
    envs.reset(seed=0)
    infos = envs.step(STILL.astype(np.float16))[4]
    assert infos["phase"].tolist() == [2, 2] and infos["seen"][1][0] == ("float16", [None, b"\0"])
    assert envs.metadata["render_fps"] == 20 and envs.get_attr("length") == (5, 7)
    envs.set_attr("length", 2)
    assert envs.step(STILL)[2].all()
    assert_same(envs.call("harder", by=np.int8(3)), (np.array([3], np.int8),) * 2)


def test_a_wrapper_here_reaches_objects_there():
    with envring.make(ARM, python=OLD, wrappers=[gym.wrappers.RecordEpisodeStatistics]) as env:
        simulator = env.unwrapped.simulator
        simulator.extra = {"a": np.arange(3)}
        assert simulator.double(simulator.extra["a"]).tolist() == [0, 2, 4] and not hasattr(simulator, "missing")
        first = env.reset(seed=0)[0]
        kept = first["place"].copy()
        env.step(STILL[0])
        assert_same(first["place"], kept)
        with pytest.raises(TypeError, match=r"env.simulator is a Simulator in .*cannot cross"):
            pickle.dumps(simulator)


class Meddling(gym.ObservationWrapper):
    def observation(self, observation):
        self.unwrapped.state[1] += self.np_random.normal()
        return observation + np.float32(self.np_random.random())


def test_a_wrapper_here_draws_from_the_envs_generator_and_changes_its_arrays(own):
    wrappers = [Meddling]
    ours = own(envring.make_vec("Pendulum-v1", 2, wrappers=wrappers, python=sys.prefix, max_episode_steps=5))
    theirs = own(gym.make_vec("Pendulum-v1", 2, "sync", wrappers=wrappers, max_episode_steps=5))
    assert play_gymnasium(ours, theirs, 20)
    for envs in (ours, theirs):
        envs.set_attr("np_random", [np.random.default_rng(seed) for seed in (5, 6)])
    assert_same(ours.reset()[0], theirs.reset()[0])


class Keeping(gym.Wrapper):
    """It keeps the env's generator and its model's array, which live on, and each old state, which does not."""

    def reset(self, **keywords):
        result = self.env.reset(**keywords)
        self.stream, self.place, self.table = self.unwrapped.np_random, self.unwrapped.data.qpos, self.unwrapped.table
        self.unwrapped.goal = self.goal = np.zeros(2)
        self.speeds = self.unwrapped.speeds()
        return result

    def step(self, action):
        before = self.unwrapped.last
        self.goal += self.speeds[0]
        self.unwrapped.double(self.goal)
        observation, reward, *rest = self.env.step(action)
        self.table["seen"].append(self.stream.random())
        self.place[0] += 0.01
        return observation + self.place[1], reward + before[0] + sum(self.table["seen"]), *rest


def test_what_a_wrapper_keeps_follows_the_env_both_ways(own, tmp_path):
    path = tmp_path / "tabled.py"
    path.write_text("""
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
class Tabled(HopperEnv):
    def reset(self, **keywords):
        self.table, self.last = {"seen": []}, self.init_qpos.copy()
        return super().reset(**keywords)
    def step(self, action):
        self.table["seen"].append(self.np_random.random() + len(self.table["seen"]))
        self.last = self.data.qpos.copy() + self.goal[0]
        return super().step(action)
    def speeds(self):
        return self.data.qvel
    def double(self, array):
        array *= 2
""")
    ours = own(envring.make_vec(f"{path}:Tabled", 2, wrappers=[Keeping], python=sys.prefix))
    tabled = runpy.run_path(str(path))["Tabled"]
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv([lambda: Keeping(tabled())] * 2)), 60)


def test_an_assigned_array_stays_the_envs_own_or_a_row_of_the_wrappers():
    with envring.make("Hopper-v5", python=sys.prefix) as env:
        env.reset(seed=0)
        table, env.alias = np.zeros((3, 2)), env.data.qpos
        env.goal = table[1]
        env.step(np.ones(3))
        table += 1
        assert env.goal.tolist() == [1, 1]
        assert_same(env.alias, env.data.qpos)
        assert env.unwrapped.envring_ask("get", ["alias"])[1].tolist() == env.data.qpos.tolist()


def test_copies_that_the_env_has_let_go_of_cost_no_later_step():
    with envring.make("Pendulum-v1", python=sys.prefix) as env:
        env.reset(seed=0)
        history = []
        for _ in range(20):
            history.append(env.state)
            env.step(np.ones(1, np.float32))
        assert len({state.tobytes() for state in history}) == 20 and not env.unwrapped._link.loans.open


def test_changes_in_place_reach_the_env():
    with envring.make(ARM, python=OLD) as env:
        env.reset(seed=1)
        assert env.np_random.rand(2).tolist() == np.random.RandomState(1).rand(4)[2:].tolist()
        assert env.np_random.rand() == np.random.RandomState(1).rand(5)[4]
        env.simulator.extra = {"a": [np.zeros(2)], "b": 1, "c": ({1},)}
        extra, masses = env.simulator.extra, env.simulator.masses
        env.levels.append(3 + len(env.levels))
        extra["a"][0][1], extra["d"], masses[0] = 4, extra.pop("b"), 7
        extra["c"][0].add(2)
        assert env.harder().tolist() == [3, 1] and env.simulator.masses.tolist() == [7, 1]
        assert_same(env.simulator.extra, {"a": [np.array([0.0, 4])], "c": ({1, 2},), "d": 1})
        masses[0], extra["d"] = 8, 2
        assert env.simulator.masses.tolist() == [8, 1] and env.simulator.extra["d"] == 2
        with pytest.raises(KeyError) as raised:
            env.simulator.look_up("boom")
        assert raised.value.args == ("boom",)


def test_seed_is_called_where_reset_swallows_keywords():
    with envring.make(ARM.replace(":arm", ":swallowing"), python=NEW) as env:
        assert_same(env.reset(seed=3)[0]["place"], np.random.RandomState(3).uniform(-1, 1, 2))


def test_nothing_of_the_trainers_leaks_in(own, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "bench"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{sys.prefix}/lib:/opt/simulator")
    ((version, path, variables, modules),) = own(envring.make_vec(ARM, python=ROOT / "build/gym-0.21")).call(
        "surroundings"
    )
    assert version == (3, 8) and variables["LD_LIBRARY_PATH"] == "/opt/simulator"
    assert not any(sys.prefix in text or "bench" in text for text in (*path, variables["PATH"]))
    assert not any(name.startswith(("envring", "gymnasium")) for name in modules)


@pytest.mark.parametrize(
    ("name", "keywords", "kind", "text"),
    [
        (ARM, {"python": "/no/python"}, FileNotFoundError, "python='/no/python' is no interpreter"),
        (ARM, {"python": shutil.which("true")}, envring.Error, "exited with status 0.*from 3.8 on"),
        (ARM, {"python": ROOT / "build/conda/python3.8"}, ModuleNotFoundError, r"'numpy' \(in .*python3.8/bin/python"),
        ("absent:make", {}, ModuleNotFoundError, r"'absent' \(in .*gym-0.21"),
        (ARM + "s", {}, AttributeError, "has no function 'arms'"),
        ("Absent-v0", {}, envring.Error, "UnregisteredEnv.*Absent"),
        (ARM.replace(":arm", ":spaceless"), {}, TypeError, "Bare has no observation_space"),
        (ARM, {"colour": 1}, TypeError, "colour"),
        (ARM, {"length": print}, TypeError, r"kwargs\['length'\] is a builtin_function_or_method"),
        (print, {}, TypeError, '"module:function"'),
        (ARM, {"wrappers": [gym.Wrapper, "gym:Wrapper"]}, ValueError, "before the others"),
    ],
)
def test_a_pool_that_cannot_start_says_why(name, keywords, kind, text):
    with pytest.raises(kind, match=text):
        envring.make_vec(name, 2, **{"python": OLD, **keywords})


def test_errors_name_their_cause_and_leave_the_pool_working(own):
    envs = own(envring.make_vec(ARM, 2, python=OLD))
    envs.reset()
    with pytest.raises(ValueError, match="Refused: told to") as raised:
        envs.step(order(10))
    assert 'abroad.py", line' in str(raised.value.__cause__)
    for use, text in (
        (lambda: envs.step(order(13)), r"the info\['deep'\]\[0\] is a Simulator, which cannot cross"),
        (lambda: envs.get_attr("simulator"), "env.simulator is a Simulator"),
        (lambda: envs.reset(options={"goal": 1}), r"Arm.reset\(\) takes no options"),
        (envs.snapshot, "Arm is in another Python, so it needs envring_save"),
    ):
        with pytest.raises((TypeError, envring.Error), match=text):
            use()
    assert envs.reset()[0]["place"].shape == (2, 2)


@pytest.mark.parametrize(
    ("number", "kind", "text"), [(11, envring.WorkerDied, "SIGSEGV"), (12, envring.StepTimeout, "env 1")]
)
def test_a_crash_or_a_hang_there_shows_the_envs_own_line(own, number, kind, text):
    envs = own(envring.make_vec(ARM, 2, python=OLD, step_timeout=1))
    envs.reset()
    with pytest.raises(kind, match=rf'(?s){text}.*abroad.py", line \d+ in step'):
        envs.step(order(number))


class Heavier(gym.Wrapper):
    def weigh(self, mass=None):
        simulator = self.unwrapped.simulator
        if mass:
            simulator.masses[0] = simulator.load = mass
        return simulator.masses.tolist(), simulator.load


def test_a_new_worker_gets_what_was_set_and_what_a_method_changed(own):
    envs = own(envring.make_vec(ARM, 2, python=OLD, wrappers=[Heavier], limit=9, on_failure="restart"))
    envs.reset()
    envs.call("weigh", 5)
    envs.set_attr("gain", 3.0)
    envs.call("harder", 4)
    with pytest.warns(RuntimeWarning, match="restarted"):
        assert envs.step(order(11))[3].tolist() == [False, True]
    assert (envs.get_attr("gain"), envs.get_attr("levels")) == ((3.0, 3.0), ([4], [4]))
    assert envs.call("weigh") == (([5, 1], 5),) * 2


def test_a_leak_there_counts_and_its_cure_changes_no_number(own):
    leaking = own(envring.make_vec(ARM, python=OLD, leak=60 << 20, max_worker_memory=memory_limit(), length=2))
    plain = own(envring.make_vec(ARM, python=OLD, length=2))
    assert play_gymnasium(leaking, plain, 30, seed=1) and leaking.stats()["workers"][0]["restarts"] > 0


def test_a_snapshot_goes_through_the_envs_own_methods(own):
    first, second = (own(envring.make_vec(ARM, 2, python=OLD, saves=True, limit=4)) for _ in range(2))
    first.reset(seed=0)
    observations = first.step(STILL)[0]
    assert_same(second.restore(first.snapshot(), allow_pickle=True), observations)
    assert_same(*([envs.step(STILL) for _ in range(12)] for envs in (first, second)))


def test_collect_and_first_ready_stepping(own):
    with hurried() as leads:
        assert_collects_as_a_loop(*(own(envring.make_vec("CartPole-v1", 3, python=OLD)) for _ in range(2)))
    assert leads


def test_evaluate_with_tasks_chunks_and_clips(own, tmp_path):
    keywords = {
        "python": OLD,
        "render_mode": "rgb_array",
        "wrappers": [functools.partial(envring.ActionChunks, size=2, history=2)],
    }
    tasks = [functools.partial(envring.make, ARM, length=length, **keywords) for length in (3, 6, 8)]
    episodes = envring.evaluate(
        own(envring.make_vec(ARM, 2, **keywords)), lambda _, rows: np.zeros((len(rows), 2, 2), np.float32), range(3),
        env_fns=tasks, keep=True, video_folder=tmp_path,
    )  # fmt: skip
    assert [len(decode(one.video)[0]) for one in episodes] == [3, 4, 5]
    with tasks[1]() as env:
        places = [env.reset(seed=1)[0]["place"], *(env.step(STILL)[0]["place"] for _ in range(3))]
    assert_same(episodes[1].observations["place"], np.array(places))


def test_ppo_learns_on_gym_0_21(own):
    envs = own(
        envring.sb3.make_vec_env(
            "CartPole-v1",
            4,
            seed=0,
            python=OLD,
            wrapper_class="gym.wrappers:TimeLimit",
            wrapper_kwargs={"max_episode_steps": 150},
        )
    )
    model = envring.sb3.PPO("MlpPolicy", envs, n_steps=256, seed=0).learn(15_000)
    lengths = [episode["l"] for episode in model.ep_info_buffer]
    assert np.mean(lengths) > 60 and max(lengths) == 150


def test_close_closes_the_env_and_a_jobs_signal_does_not(tmp_path):
    envs = envring.make_vec(ARM, 2, python=OLD)
    envs.reset()
    for process in (far := far_processes(envs)):
        process.send_signal(signal.SIGTERM)
    envs.step(STILL)
    envs.close()
    assert (tmp_path / "closed").read_text() == "xx" and not any(process.is_running() for process in far)


def test_killing_the_envs_python_leaves_nothing():
    envs = envring.make_vec(ARM, 2, python=OLD)
    envs.reset()
    program = psutil.Process(envs.call_each("start_a_program", env_ids=1)[0])
    before = [*processes_of(envs).values(), *far_processes(envs)]
    far_processes(envs)[1].kill()
    with pytest.raises(envring.WorkerDied, match=r"(?s)env 1.*SIGKILL.*own Python"):
        envs.step(STILL)
    envs.close()
    wait_until_gone([program, *before])


def test_so_does_killing_the_trainer_in_a_step(tmp_path):
    script = f"""
        import envring, numpy as np
        envs = envring.make_vec({ARM!r}, 2, python={OLD!r})
        envs.reset()
        envs.step_async(np.array([[0, 0], [12, 0]]))
        print(flush=True)
        envs.step_wait()
        """
    trainer = start_script(tmp_path, script)
    trainer.stdout.readline()
    all_of_them = descendants(trainer.pid)
    assert sum(process.name() == "envring-env" for process in all_of_them) == 2
    trainer.kill()
    trainer.communicate()
    wait_until_gone(all_of_them)
    assert (tmp_path / "closed").read_text() == "xx"


def test_the_daemon_builds_them_from_its_config(own, serve, tmp_path):
    shutil.copy(ROOT / "tests/abroad.py", tmp_path)
    (tmp_path / "old").symlink_to(ROOT / "build/gym-0.21")
    (tmp_path / "pools.toml").write_text(
        '[pools.arms]\nenv = "abroad:arm"\npython = "old"\nnum_envs = 2\nkwargs = { length = 3 }'
    )
    serve("pools.toml")
    ours = own(envring.make_vec("abroad:arm", 2, python="old/bin/python", length=3, name="arms"))
    assert play_gymnasium(ours, own(envring.make_vec(ARM, 2, "sync", python=OLD, length=3)), 9, seed=0)


def test_a_named_pool_notices_an_edit_there(serve, tmp_path):
    shutil.copy(ROOT / "tests/abroad.py", tmp_path)
    serve()
    for python in (OLD, ROOT / "build/gym-0.21"):
        envring.make_vec("abroad:arm", python=python, name="arm").close()
    (tmp_path / "abroad.py").write_text((tmp_path / "abroad.py").read_text().replace("length=5", "length=6"))
    with pytest.raises(ValueError, match=r"abroad\.py has changed"):
        envring.make_vec("abroad:arm", python=OLD, name="arm")


def test_the_doctor_takes_an_interpreter(tmp_path):
    assert (
        f"ok   CartPole-v1 in {OLD}: it resets and steps"
        in envring_command("doctor", "CartPole-v1", "--python", OLD)[0]
    )
    assert "No module named 'absent'" in envring_command("doctor", "absent:make", "--python", OLD, status=1)[0]


def test_so_does_the_bench(tmp_path):
    out, _ = envring_command(
        "bench", "CartPole-v1", "--env-python", OLD, "-n", 2, "--rounds", 2, "--seconds", 0.02, cwd=tmp_path
    )
    assert "Recommended" in out and json.loads((tmp_path / "envring-bench.json").read_text())["contenders"]["envring"]


@pytest.mark.parametrize("make", ["envring.AsyncVectorEnv", "envring.SyncVectorEnv"])
def test_an_old_gym_env_in_the_trainers_own_python(tmp_path, make):
    (tmp_path / "gym").symlink_to(next((ROOT / "build/gym-0.21").glob("lib/*/site-packages/gym")))
    script = f"""
        import abroad, envring, numpy as np
        from gymnasium.vector.utils import iterate
        envs = {make}([lambda: abroad.arm(4)], autoreset_mode="SameStep")
        envs.set_attr("length", 9)
        row = lambda observations: next(iter(iterate(envs.observation_space, observations)))
        steps = [row(envs.reset(seed=3)[0])]
        for _ in range(9):
            observations, *outcome, _ = envs.step(np.ones((1, 2), np.float32))
            steps.append((row(observations), *(one[0] for one in outcome)))
        assert abroad.digest(steps) == abroad.digest(abroad.play("arm", 3, [[1, 1]] * 9, limit=4, length=9))
        assert envs.render()[0].shape == (16, 16, 3) and envs.call("harder")[0] == [1]
        envs.close()
        """
    run_script(tmp_path, script)


def test_memory_is_flat(own):
    def measure(steps):
        for _ in range(steps // 2):
            envs.step(STILL)
        each = [psutil.Process(), *map(psutil.Process, worker_pids(envs)), *far_processes(envs)]
        return [(one.memory_info().rss, resources(one.pid)["fds"]) for one in each]

    envs = own(envring.make_vec(ARM, 2, python=OLD))
    envs.reset()
    grown = -np.subtract(measure(2000), measure(soak_count(1_000_000)))
    print(f"grew by these bytes and descriptors: {grown.tolist()}")
    assert max(grown[:, 0]) < 2 << 20 and not grown[:, 1].any()
