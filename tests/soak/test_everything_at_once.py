"""Every public call, mixed with kills, stops, Ctrl-C and a second thread, against SyncVectorEnv.

ENVRING_SOAK=full runs the full count. CI runs a twentieth of it.
"""

import concurrent.futures
import contextlib
import copy
import functools
import gc
import threading

import envring
import gymnasium as gym
import numpy as np
import psutil
import pytest
from compare import assert_same
from helpers import is_interrupted, processes_of, resources, soak_count, wait_until, wait_until_gone
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

COUNT, FAILURE = 4, "envring.failure"
ALL = list(range(COUNT))
KWARGS = {"max_episode_steps": 7, "render_mode": "rgb_array"}
actions = st.lists(st.integers(0, 1), min_size=COUNT, max_size=COUNT).map(np.array)
some_envs = st.lists(st.sampled_from(ALL), min_size=1, unique=True)
seeds = st.integers(0, 2**40)


class Model:
    """What one env may be. After Ctrl-C its last step may or may not have happened, so there may be several."""

    def __init__(self, mode):
        self.worlds = [gym.make_vec("CartPole-v1", 1, "sync", {"autoreset_mode": mode}, **KWARGS)]
        self.force = 10.0  # which no loss of a worker may change
        self.hurt = False  # its worker has been lost, and no seed has been given since
        self.unknown = False  # it was hurt, and the step that said so may have been dropped

    def reset(self, seed):
        del self.worlds[1:]
        self.hurt = self.unknown = False
        return self.worlds[0].reset(seed=seed)[0][0]

    def perhaps_step(self, action):
        self.unknown |= self.hurt
        for world in list(self.worlds):
            self.worlds.append(copy.deepcopy(world))
            world.step(np.array([action]))

    def expect(self, action, row, infos):
        """`row` is (observation, reward, terminated, truncated), and `infos` are that row's."""
        final = infos.get("final_obs")
        if FAILURE in infos or FAILURE in infos.get("final_info", {}):
            assert self.hurt and row[1:] == [0, False, True]
            last = row[0] if final is None else final
            assert self.unknown or any(np.array_equal(world._env_obs[0], last) for world in self.worlds)
        elif not self.unknown and not (self.hurt and row[1:] == [0, False, False]):  # which is an autoreset
            self.worlds = [world for world in self.worlds if self.fits(world.step(np.array([action])), row, final)]
            assert self.worlds, "no SyncVectorEnv would have given this row"
        self.unknown |= self.hurt

    @staticmethod
    def fits(result, row, final):
        expected = [part[0] for part in (*result[:4], result[4].get("final_obs", [None]))]
        return all(map(np.array_equal, expected, [*row, final]))


def row_of(infos, row):
    keys = (key for key in infos if f"_{key}" in infos and infos[f"_{key}"][row])
    return {key: row_of(infos[key], row) if isinstance(infos[key], dict) else infos[key][row] for key in keys}


class Machine(RuleBasedStateMachine):
    @initialize(
        backend=st.sampled_from(["native", "python"]),
        mode=st.sampled_from(["NextStep", "SameStep"]),
        last_victim=st.sampled_from([None, "template", "server"]),
    )
    def open(self, backend, mode, last_victim):
        gc.collect()
        self.before, self.snapshots, self.last_victim = resources(), [], last_victim
        self.envs = envring.make_vec(
            "CartPole-v1", COUNT, autoreset_mode=mode, backend=backend, workers=2, on_failure="restart",
            step_timeout=2, **KWARGS,
        )  # fmt: skip
        self.models = [Model(mode) for _ in ALL]
        self.reset(ALL, 0)

    def teardown(self):
        if hasattr(self, "envs"):
            with contextlib.closing(self.envs):
                self.settle()
                processes = processes_of(self.envs)
                if self.last_victim:
                    processes[self.last_victim].kill()
                    self.expect_one_error()
            wait_until_gone(processes.values())
            # There may be fewer threads, since OpenBLAS ends its own at a fork.
            wait_until(lambda: all(count <= self.before[kind] for kind, count in resources().items()))

    def expect_one_error(self):
        with pytest.raises(envring.Error, match=self.last_victim) as first:
            wait_until(lambda: not self.envs.stats())
        for call in (self.envs.reset, self.envs.render, self.envs.snapshot, lambda: self.envs.step([0] * COUNT)):
            with pytest.raises(first.type) as again:
                call()
            assert str(again.value) == str(first.value)

    def expect(self, sent, results, envs=ALL):
        for row, env in enumerate(envs):
            self.models[env].expect(sent[env], [part[row] for part in results[:4]], row_of(results[4], row))

    def hurt_a_worker(self, index):
        """Returns its process, or None if that is gone already."""
        workers = self.envs.stats()["workers"]
        worker = workers[index % len(workers)]
        for env in worker["envs"]:
            self.models[env].hurt = True
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(worker["pid"])

    def settle(self):
        """Has every lost worker replaced."""
        self.envs.get_attr("np_random")

    @rule(envs=some_envs, seed=seeds)
    def reset(self, envs, seed):
        observations, _ = self.envs.reset(seed=seed, options={"reset_mask": np.isin(ALL, envs)})
        for env in envs:
            assert_same(observations[env], self.models[env].reset(seed + env))

    @rule(seed=seeds)
    def reset_those_that_were_hurt(self, seed):
        self.reset([env for env in ALL if self.models[env].hurt] or [0], seed)

    @rule(sent=actions, count=st.integers(1, 9))
    def step(self, sent, count):
        for _ in range(count):
            self.expect(sent, self.envs.step(sent))

    @rule(sent=actions, envs=some_envs)
    def step_first_ready(self, sent, envs):
        self.envs.send(sent[envs], envs)
        due = set(envs)
        while due:
            *results, ready = self.envs.recv()
            self.expect(sent, results, ready)
            due.difference_update(ready)

    @rule()
    def call(self):
        assert self.envs.get_attr("tau") == (0.02,) * COUNT
        assert self.envs.get_attr("force_mag") == tuple(model.force for model in self.models)
        self.envs.call_async("action_space")
        assert self.envs.call_wait(60) == (gym.spaces.Discrete(2),) * COUNT
        assert self.envs.stats()["num_envs"] == len(self.envs.processes) == COUNT
        with pytest.raises(AttributeError):
            self.envs.call("missing")
        with pytest.raises(ValueError):
            self.envs.step([0])

    @rule()
    def render(self):
        model = self.models[0]
        frame = self.envs.render()[0]
        assert model.hurt or any(np.array_equal(frame, copy.deepcopy(world).render()[0]) for world in model.worlds)

    @rule(force=st.sampled_from([5.0, 20.0]), by_a_method=st.booleans())
    def set_attr(self, force, by_a_method):
        (functools.partial(self.envs.call, "set_wrapper_attr") if by_a_method else self.envs.set_attr)(
            "force_mag", force
        )
        for model in self.models:
            model.force = force
            for world in model.worlds:
                world.set_attr("force_mag", force)

    @rule()
    def snapshot(self):
        self.envs.set_parameters(**self.envs.get_parameters())
        self.snapshots.append((self.envs.snapshot(), copy.deepcopy(self.models)))

    @precondition(lambda machine: machine.snapshots)
    @rule(index=st.integers(0, 9))
    def restore(self, index):
        snapshot, models = self.snapshots[index % len(self.snapshots)]
        self.models = copy.deepcopy(models)
        for model, row in zip(self.models, self.envs.restore(snapshot), strict=True):
            assert model.unknown or any(np.array_equal(world._env_obs[0], row) for world in model.worlds)

    @rule(index=st.integers(0, 1), sent=st.none() | actions)
    def kill_a_worker(self, index, sent):
        """While it is idle, or in a step."""
        if sent is not None:
            self.envs.step_async(sent)
        if process := self.hurt_a_worker(index):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            wait_until_gone([process])
        if sent is not None:
            self.expect(sent, self.envs.step_wait())

    @rule(sent=actions, victim=st.sampled_from(["worker", "template", "server"] * 3 + ["worker for good"]))
    def stop(self, sent, victim):
        self.settle()
        processes = processes_of(self.envs)
        if victim == "worker for good":
            self.hurt_a_worker(0).suspend()
            self.settle()
        else:
            processes[victim].suspend()
            resuming = threading.Timer(0.05, processes[victim].resume)
            resuming.start()
            self.step(sent, 1)
            self.call()
            resuming.join()

    @rule(sent=actions, delay=st.floats(1e-6, 2e-4) | st.floats(1e-3, 2e-2), in_a_call=st.booleans())
    def ctrl_c(self, sent, delay, in_a_call):
        results = []
        if in_a_call:
            is_interrupted(lambda: self.envs.get_attr("tau"), delay)
        elif is_interrupted(lambda: results.append(self.envs.step(sent)), delay) and not results:
            for model, action in zip(self.models, sent, strict=True):
                model.perhaps_step(action)
        else:
            self.expect(sent, results[0])

    @rule(sent=actions)
    def step_while_another_thread_calls(self, sent):
        with concurrent.futures.ThreadPoolExecutor(1) as other:
            calling = other.submit(lambda: [self.call() for _ in range(2)])
            self.step(sent, 12)
            calling.result()


@pytest.mark.timeout(3600)
@pytest.mark.filterwarnings("ignore:restarted a worker")
def test_no_hang_no_wrong_row_and_nothing_left(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    model = Model("NextStep")
    model.reset(0)
    model.worlds[0].render()  # so that pygame has what it keeps
    count = settings(max_examples=soak_count(300), stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=count)
