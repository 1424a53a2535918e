"""envring.ray on a real cluster. test_ray.py runs this where loopback is the only network."""

import contextlib
import functools
import itertools
import re
import shutil
import socket

import conformance
import envring
import envring.ray
import envring.sb3
import episodes
import gymnasium as gym
import numpy as np
import own_envs
import psutil
import pytest
import ray
import toy_envs
from compare import assert_continues, assert_same, play, play_gymnasium, play_sb3
from gymnasium.vector import AutoresetMode
from helpers import ROOT, descendants, kill_worker, run_script
from ray.cluster_utils import Cluster
from resumable_run import digest_of
from runs import monitor_rows_in
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from toy_envs import DAWDLE, RAISE, Faulty
from uneven import MIXED, assert_collects_as_a_loop, hurried, uneven_env
from video import Painted, decode

NODE = {"num_cpus": 1, "object_store_memory": 80 << 20}


@pytest.fixture(scope="module")
def cluster():
    assert "eth0" not in dict(map(reversed, socket.if_nameindex())), "run this through scripts/isolated"
    quickly = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}
    cluster = Cluster(True, head_node_args={**NODE, "include_dashboard": False, "_system_config": quickly})
    cluster.add_node(**NODE)
    ray.init(cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(autouse=True)
def no_server_is_left():
    """The nodes' servers end with the namespace."""


@pytest.mark.parametrize("mode", AutoresetMode)
def test_collect_equals_a_loop(cluster, own, mode):
    spread, local = (own(module.make_vec(uneven_env, 5, autoreset_mode=mode)) for module in (envring.ray, envring))
    with hurried(MIXED) as leads:
        assert_collects_as_a_loop(spread, local)
    assert max(leads) > 0


@pytest.mark.parametrize("min_envs", [None, 1])
def test_evaluate_equals_a_loop_through_crashes_and_a_lost_node(cluster, own, tmp_path, min_envs):
    envs = own(envring.ray.make_vec(episodes.chunked_errand, 4, on_failure="restart"))
    mishaps = {2: ("raise", 0), 5: ("segfault", 0), 6: ("raise", 1), 9: ("segfault", 1)}
    options = [{"mishap": (*mishaps[i], tmp_path / str(i))} if i in mishaps else None for i in range(14)]
    act, victims = episodes.policy_for(envs), [envs._pool._shares[1]._actor]

    def policy(observations, running):
        if victims and running[-1].index >= 10:
            ray.kill(victims.pop())
        return act(observations, running)

    env_fns = [functools.partial(episodes.chunked_errand, task) for task in range(14)]
    with pytest.warns(RuntimeWarning, match="is tried again"):
        ours = envring.evaluate(envs, policy, range(14), options, env_fns, min_envs, keep=True)
    plain = [functools.partial(env_fn, episodes.PlainChunks) for env_fn in env_fns]
    episodes.assert_as_in_a_loop(ours, plain, range(14), options)
    assert not victims


def test_a_crash_costs_one_episode(cluster, own):
    envs = own(envring.ray.make_vec(episodes.Errand, 4))
    options = [None, {"mishap": ("raise", 1, None)}, None, {"mishap": ("segfault", 1, None)}, None, None]
    with pytest.warns(RuntimeWarning, match="is left out"):
        ours = envring.evaluate(envs, episodes.policy_for(envs), range(6), options)
    assert [one.error and type(one.error) for one in ours] == [None, ZeroDivisionError, None, envring.Error, None, None]
    with pytest.raises(ValueError, match=r"episode 2 .* observation space"):
        envring.evaluate(envs, episodes.policy_for(envs), range(3), env_fns=[None, None, Painted])


def test_one_env_at_a_time_and_a_clip_for_each_episode(cluster, own, tmp_path):
    envs = own(envring.ray.make_vec(Painted, 4))
    envs.send_reset([0, 2])
    envs.rebuild([lambda: Painted(3, length=2)], [3])
    assert_same(envs.call_each("render", env_ids=[3, 1]), (Painted(3).render(), Painted().render()))
    assert sorted(envs.recv(2)[-1]) == [0, 2]
    ours = envring.evaluate(envs, lambda seen, _: seen, range(4), video_folder=tmp_path)
    assert [len(decode(one.video)[0]) for one in ours] == [8, 8, 8, 3]


def test_masked_ppo_runs_ahead_to_the_same_weights(cluster, own):
    class Ahead(envring.sb3.RunAhead, MaskablePPO):
        pass

    local = envring.sb3.make_vec_env(uneven_env, 4, vec_env_cls=envring.sb3.SubprocVecEnv)
    with hurried() as leads:
        ours, theirs = (
            digest_of(cls("MlpPolicy", own(envs), n_steps=16, seed=0).learn(128))
            for cls, envs in ((Ahead, envring.ray.make_vec_env(uneven_env, 4)), (MaskablePPO, local))
        )
    assert ours == theirs and leads


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [
        ("Hopper-v5", AutoresetMode.NEXT_STEP),
        ("Ant-v5", AutoresetMode.SAME_STEP),
        ("Blackjack-v1", AutoresetMode.DISABLED),
    ],
)
def test_the_numbers_are_a_local_pools(cluster, own, env_id, mode):
    keywords = {"autoreset_mode": mode, "max_episode_steps": 25}
    spread, local = own(envring.ray.make_vec(env_id, 5, **keywords)), own(envring.make_vec(env_id, 5, **keywords))
    assert play_gymnasium(spread, local, 60) >= 10
    assert spread.backend == local.backend and spread.np_random_seed == local.np_random_seed
    workers = spread.stats()["workers"]
    assert len({worker["node"] for worker in workers}) == 2
    assert [env for worker in workers for env in worker["envs"]] == [0, 1, 2, 3, 4]


def test_so_they_are_through_sb3s_face_and_for_an_id_that_the_script_registered(cluster, own, tmp_path):
    gym.register("Flip-v0", toy_envs.BitFlip)
    for env_id in ("CartPole-v1", "Flip-v0"):
        spread = own(envring.ray.make_vec_env(env_id, 3, seed=4, monitor_dir=str(tmp_path / env_id)))
        assert play_sb3(
            spread,
            own(envring.sb3.make_vec_env(env_id, 3, seed=4, vec_env_cls=envring.sb3.SubprocVecEnv)),
            60,
            seed=None,
        )
        assert len(list((tmp_path / env_id).glob("*.monitor.csv"))) == 3
    spread.set_attr("mark", 7, [2, 0])
    assert spread.get_attr("mark", [0, 2]) == [7, 7] and not spread.has_attr("mark")


@pytest.mark.parametrize("backend", ["native", "python"])
def test_a_cluster_keeps_the_pool_protocol(cluster, own, backend):
    envs = own(envring.ray.make_vec(**conformance.MAKE, backend=backend))
    conformance.check(envs._pool, lambda: kill_worker(envs, -1))


@pytest.mark.parametrize("target", ["Hopper-v5", "LunarLander-v3", "Wanderer-v0"])
def test_a_snapshot_comes_back_on_another_number_of_nodes(cluster, own, target):
    gym.register("Wanderer-v0", own_envs.Wanderer, disable_env_checker=True)
    one = [ray.nodes()[0]["NodeID"]]
    pools = [own(envring.ray.make_vec(target, 3)), own(envring.ray.make_vec(target, 3, nodes=one))]
    pools += [own(envring.make_vec(target, 3)), pools[0]]
    with pytest.raises(envring.Error, match=r"reset\(\)"):
        pools[0].snapshot()
    pools[0].reset(seed=0)
    pools[0].set_attr("stage", [1, 2, 3])
    for first, second in itertools.pairwise(pools):
        assert_continues(first, second, play(first, 33)[0][-1][0], 70, allow_pickle=target == "Wanderer-v0")
        assert second.get_attr("stage") == (1, 2, 3)


def test_a_snapshot_that_one_node_refuses_changes_no_other(cluster, own):
    other = own(envring.make_vec("Hopper-v5", 2, per_env_kwargs=[{}, {"frame_skip": 3}]))
    ours, untouched = own(envring.ray.make_vec("Hopper-v5", 2)), own(envring.make_vec("Hopper-v5", 2))
    for seed, envs in ((1, other), (2, ours), (2, untouched)):
        envs.reset(seed=seed)
    with pytest.raises(ValueError, match="frame_skip"):
        ours.restore(other.snapshot())
    assert_same(play(ours, 40), play(untouched, 40))


def test_a_run_on_a_cluster_resumes_on_one_machine(cluster, own, tmp_path):
    def train(make, steps):
        model = PPO("MlpPolicy", own(make("CartPole-v1", 2, monitor_dir=str(tmp_path / "log"))), n_steps=32, seed=0)
        model = envring.sb3.Checkpoints(tmp_path / "run").learn(model, steps)
        return digest_of(model), monitor_rows_in(tmp_path / "log")

    local = functools.partial(envring.sb3.make_vec_env, vec_env_cls=envring.sb3.SubprocVecEnv)
    expected = train(local, 256)
    shutil.rmtree(tmp_path / "run")
    train(envring.ray.make_vec_env, 64)
    train(envring.ray.make_vec_env, 128)
    assert train(local, 256) == expected


def test_a_step_is_one_message_a_node(cluster, own, monkeypatch):
    envs, messages = own(envring.ray.make_vec("CartPole-v1", 8)), []
    envs.reset()
    submit = ray.actor.ActorHandle._actor_method_call
    monkeypatch.setattr(
        ray.actor.ActorHandle, "_actor_method_call", lambda *a, **k: messages.append(1) or submit(*a, **k)
    )
    for _ in range(10):
        envs.step(envs.action_space.sample())
    assert len(messages) == 20

    before = envs.get_attr("np_random_seed"), envs.get_parameters()
    for actions in ([0] * 7, np.zeros(9, int)):
        messages.clear()
        with pytest.raises(ValueError):
            envs.step(actions)
        assert not messages
    with pytest.raises(ValueError, match="finite"):
        envs.set_parameters(gravity=[2] * 7 + [np.nan])
    envs.set_parameters([7], gravity=1)
    envs.reset()
    assert envs.get_parameters()["gravity"].tolist() == [*before[1]["gravity"][:7], 1]
    for actions in (np.array([0] * 7 + [2]), np.full(8, 0.5)):
        envs.reset()
        with pytest.raises(AssertionError, match="invalid"):  # the env's own error, as under Gymnasium
            envs.step(actions)


def test_first_ready_passes_a_slow_env_on_the_same_node(cluster, own):
    envs, local = own(envring.ray.make_vec(Faulty, 4)), own(envring.make_vec(Faulty, 4))
    assert_same(envs.reset(seed=0), local.reset(seed=0))
    seen = [[] for _ in range(4)]
    envs.send(np.array([DAWDLE, 0, 0, 0]))
    while len(seen[0]) < 3:
        observations, *_, ids = envs.recv()
        for row, env in zip(observations, ids, strict=True):
            seen[env].append(row)
        envs.send(np.where(ids == 0, DAWDLE, 0), ids)
    assert min(map(len, seen[1:])) > 6
    lockstep = np.array([local.step(np.zeros(4, int))[0] for _ in range(max(map(len, seen)))])
    for env, rows in enumerate(seen):
        assert np.array_equal(rows, lockstep[: len(rows), env])

    envs.reset()
    envs.send(np.array([RAISE]), [1])
    with pytest.raises(ZeroDivisionError):
        envs.recv()
    envs.send(np.array([0]), [1])
    assert envs.recv()[-1].tolist() == [1]

    envs.reset()
    with pytest.raises(ZeroDivisionError, match="told to raise") as raised:
        envs.step(np.array([0, 0, 0, RAISE]))
    assert "env 2 of the whole" in raised.value.__notes__[-1]
    assert envs.step(np.zeros(4, int))[1].tolist() == [2, 2, 2, 1]


def test_a_lost_node_is_handled_as_on_failure_says(cluster, own):
    doomed = cluster.add_node(**NODE)
    cluster.wait_for_nodes()
    keywords = {"nodes": [cluster.head_node.node_id, doomed.node_id]}
    strict = own(envring.ray.make_vec("CartPole-v1", 4, **keywords))
    keywords["on_failure"] = "restart"
    lockstep, ready = (own(envring.ray.make_vec(Faulty, 4, length=50, **keywords)) for _ in range(2))
    sb3 = own(envring.ray.make_vec_env(Faulty, 4, **keywords))
    lockstep.set_attr("bonus", 50.0)
    lockstep.call("__setattr__", "bonus", 100.0)
    nothing = np.zeros(4, int)
    for envs in (strict, lockstep, ready, sb3):
        envs.reset()
    last, last_sb3 = lockstep.step(nothing)[0], sb3.step(nothing)[0]
    # As when a machine fails. Without its raylet alone, an actor goes on answering for a moment.
    actors = descendants(doomed.all_processes["raylet"][0].process.pid)
    for process in actors:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    cluster.remove_node(doomed, allow_graceful=False)

    for _ in range(2):
        with pytest.raises(envring.WorkerDied, match=r"(?s)envs 2-3.*on_failure"):
            strict.step(nothing)
    with pytest.warns(RuntimeWarning, match="envs 2-3"):
        observations, rewards, _, truncated, infos = lockstep.step(nothing)
        assert truncated.tolist() == infos["_envring.failure"].tolist() == [False, False, True, True]
        assert np.array_equal(observations[2:], last[2:]) and rewards.tolist() == [102, 102, 0, 0]
        lockstep.step(nothing)
        assert lockstep.step(nothing)[1].tolist() == [104, 104, 101, 101]

        observations, _, dones, infos = sb3.step(nothing)
        assert dones.tolist() == [False, False, True, True] and observations[3, 0] == 0
        assert np.array_equal(infos[3]["terminal_observation"], last_sb3[3]) and infos[3]["TimeLimit.truncated"]

        ready.send(nothing)
        *_, truncated, _, ids = ready.recv(4)
        assert sorted(ids[truncated]) == [2, 3]


LOSSES = [
    ray.exceptions.OutOfMemoryError("the node is low on memory"),
    ray.exceptions.ObjectLostError("id", b"", ""),
    ray.exceptions.ActorUnschedulableError("it has no node"),
]


def test_whatever_ray_reports_is_a_loss_unless_an_env_raised_it(cluster, own, monkeypatch):
    real_get = ray.get

    def lose_next(error):
        def get(_):
            monkeypatch.setattr(ray, "get", real_get)
            raise error

        monkeypatch.setattr(ray, "get", get)

    nodes = [cluster.head_node.node_id]
    lose_next(LOSSES[0])  # while it opens
    envs = own(envring.ray.make_vec(Faulty, 1, nodes=nodes, on_failure="restart"))
    for error in LOSSES:
        envs.reset()
        lose_next(error)
        with pytest.warns(RuntimeWarning, match="restarted a pool"):
            assert envs.step(np.zeros(1, int))[3].tolist() == [True]

    strict = own(envring.ray.make_vec(Faulty, 1, nodes=nodes, error=ray.exceptions.WorkerCrashedError))
    strict.reset()
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        strict.step(np.array([RAISE]))
    lose_next(LOSSES[0])
    with pytest.raises(envring.WorkerDied, match="low on memory"):
        strict.step(np.zeros(1, int))


def test_a_class_from_the_script_travels_in_infos_calls_and_errors(cluster, tmp_path):
    script = """
        import dataclasses, numpy as np, ray, envring.ray, toy_envs
        @dataclasses.dataclass
        class Note: steps: int
        class Oops(Exception): pass
        class Noting(toy_envs.Faulty):
            def step(self, action):
                return *super().step(action)[:4], {"note": Note(self.steps)}
            def take(self, note):
                if type(note) is Note: raise Oops("mine")
        ray.init()
        envs = envring.ray.make_vec(Noting, 2)
        envs.reset()
        assert envs.step(np.zeros(2, int))[4]["note"].tolist() == [Note(1)] * 2
        try: envs.call("take", Note(0))
        except Oops: print("caught")
        envs.close()
        """
    assert "caught" in run_script(tmp_path, script, {"RAY_ADDRESS": cluster.address})[0]


def test_the_manuals_snippets_run(cluster, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL)
    assert snippets
    for code in snippets:
        run_script(tmp_path, code, {"RAY_ADDRESS": cluster.address})
