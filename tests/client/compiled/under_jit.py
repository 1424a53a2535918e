"""envring.jax.Env. test_jax.py runs this on each version of JAX."""

import functools
import gc
import os
import signal
import threading
import time
import weakref

import envring
import envring.jax
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from compare import assert_same
from envring.jax import _env, _host
from gymnasium import spaces
from helpers import kill_worker, resources, soak_count, start_script, wait_until, worker_pids
from toy_envs import HANG, RAISE, Faulty, Sampled

pytestmark = pytest.mark.filterwarnings("ignore:os.fork", "ignore:.*WARN")
N, BOX = 3, spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(
    b=spaces.Box(0, 255, (2, 3), np.uint8), a=spaces.Tuple([spaces.Discrete(5), spaces.Box(0, 1, (), np.float64)])
)
INFOS = ({}, {"x": 0.1, "text": "a"}, {"deep": {"other": None, "v": np.array([1, 2])}, "x": np.float64(3)})
NAMED = {"x": jax.ShapeDtypeStruct((), float), "deep/v": jax.ShapeDtypeStruct((2,), int)}
EPISODES = {"episode/r": NAMED["x"], "episode/l": jax.ShapeDtypeStruct((), int)}


class Rewarding(gym.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, sum(np.sum(part, dtype=float) for part in jax.tree.leaves(action)), *rest


def counted(name):
    return gym.wrappers.RecordEpisodeStatistics(gym.make(name, max_episode_steps=7))


def sampled(*arguments, **keywords):
    return Rewarding(Sampled(*arguments, infos=INFOS, **keywords))


ENVS = {
    "cartpole": (functools.partial(counted, "CartPole-v1"), EPISODES),
    "cheetah": (functools.partial(counted, "HalfCheetah-v5"), {**EPISODES, "x_velocity": NAMED["x"]}),
    "wider than its space": (functools.partial(sampled, BOX, BOX, transform=lambda x: x / np.float64(3)), NAMED),
    "nested": (functools.partial(sampled, NESTED, spaces.Dict(move=BOX, pick=spaces.MultiBinary(2))), NAMED),
}


def as_jax_would(tree):
    return jax.tree.map(lambda value: np.asarray(jnp.asarray(value)), tree)


def dense(infos, named):
    found = {}
    for name, like in named.items():
        *outer, last = name.split("/")
        level, own = infos, found
        for key in outer:
            own[f"_{key}"], own = level.get(f"_{key}", np.zeros(N, bool)), own.setdefault(key, {})
            level = level.get(key, {})
        own[last] = level.get(last, np.zeros((N, *like.shape), like.dtype))
        own[f"_{last}"] = level.get(f"_{last}", np.zeros(N, bool))
    return found


def plain_loop(envs, actions, named):
    mode, steps = envs.autoreset_mode.value, []
    first, infos = envs.reset(seed=2**40)
    first = as_jax_would((first, dense(infos, named)))
    for action in actions:
        observations, *outcome, infos = envs.step(action)
        found, ended = dense(infos, named), outcome[1] | outcome[2]
        if mode == "SameStep":
            blank = jax.tree.map(lambda rows: np.zeros_like(rows[0]), observations)
            finals = [infos["final_obs"][env] if ended[env] else blank for env in range(N)]
            found["final_obs"] = jax.tree.map(lambda like, *rows: np.array(rows, like.dtype), observations, *finals)
            found |= {
                "final_info": dense(infos.get("final_info", {}), named),
                "_final_obs": ended,
                "_final_info": ended,
            }
        is_due = mode == "Disabled" and ended.any()
        after = envs.reset(options={"reset_mask": ended})[0] if is_due else observations
        steps.append(as_jax_would(((observations, *outcome, found), after)))
    assert any(step[0][2].any() or step[0][3].any() for step in steps)
    return first, jax.tree.map(lambda *rows: np.array(rows), *steps)


def assert_plays_as(ours, theirs, named):
    env = envring.jax.Env(ours, named)
    theirs.action_space.seed(0)
    actions = [theirs.action_space.sample() for _ in range(30)]

    def step(token, action):
        token, results = env.step(token, action)
        if theirs.unwrapped.autoreset_mode.value != "Disabled":
            return token, (results, results[0])
        token, (after, _) = env.reset(token, mask=results[2] | results[3])
        return token, (results, after)

    @jax.jit
    def play(actions):
        token, first = env.reset(env.token, seed=2**40)
        return first, jax.lax.scan(step, token, actions)[1]

    played = play(jax.tree.map(lambda *rows: np.array(rows), *actions))
    assert_same(as_jax_would(played), plain_loop(theirs, actions, named))


def test_this_is_the_intended_jax():
    assert jax.__version__.startswith(os.environ.get("EXPECTED_JAX", "0."))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize("make", [envring.AsyncVectorEnv, envring.SyncVectorEnv])
def test_a_scan_gives_gymnasiums_values(own, make, name, mode):
    env_fn, named = ENVS[name]
    pair = (own(cls([env_fn] * N, autoreset_mode=mode)) for cls in (make, gym.vector.SyncVectorEnv))
    assert_plays_as(*pair, named)


def pair_of(own, name, mode="SameStep"):
    classes = envring.AsyncVectorEnv, gym.vector.SyncVectorEnv
    return *(own(cls([ENVS[name][0]] * N, autoreset_mode=mode)) for cls in classes), ENVS[name][1]


def test_so_it_does_with_x64(own):
    jax.config.update("jax_enable_x64", True)
    try:
        assert_plays_as(*pair_of(own, "cheetah"))
    finally:
        jax.config.update("jax_enable_x64", False)


def test_and_on_the_path_of_a_gpu(own, monkeypatch):
    monkeypatch.setattr(_env, "_is_on_the_cpu", lambda: False)
    assert_plays_as(*pair_of(own, "cheetah"))
    assert_plays_as(*pair_of(own, "nested", "Disabled"))


def test_and_under_a_vector_wrapper(own):
    ours, theirs, named = pair_of(own, "cartpole", "NextStep")
    theirs = gym.wrappers.vector.NormalizeReward(theirs)
    theirs.autoreset_mode = theirs.unwrapped.autoreset_mode
    assert_plays_as(gym.wrappers.vector.NormalizeReward(ours), theirs, named)


@pytest.mark.parametrize("name", ["cartpole", "cheetah", "wider than its space"])
def test_a_usual_step_runs_no_python(own, monkeypatch, name):
    asked, serve = [], _host.Host.serve
    monkeypatch.setattr(_host.Host, "serve", lambda self, *given: (asked.append(given[0]), serve(self, *given)))
    assert_plays_as(*pair_of(own, name, "NextStep"))
    assert asked == ["reset"]


@pytest.mark.parametrize("make", [envring.AsyncVectorEnv, envring.SyncVectorEnv])
def test_an_empty_mask_sees_a_step_from_python(own, make):
    env = envring.jax.Env(own(make([ENVS["wider than its space"][0]] * 2)))
    jax.block_until_ready(env.reset(env.token, seed=0))
    observations = env.envs.step(np.zeros((2, 2)))[0]
    assert_same(np.asarray(env.reset(env.token, mask=[False, False])[1][0]), observations)


@pytest.mark.parametrize("make", [envring.AsyncVectorEnv, envring.SyncVectorEnv])
@pytest.mark.parametrize("move", ["step", "reset", "restore"])
def test_under_a_wrapper_an_empty_mask_is_refused_once_python_has_moved_the_envs(own, make, move):
    envs = own(make([lambda: gym.make("Pendulum-v1")] * 2))
    env = envring.jax.Env(gym.wrappers.vector.NormalizeObservation(envs))
    token, (first, _) = jax.block_until_ready(env.reset(env.token, seed=0))
    assert_same(np.asarray(env.reset(token, mask=[False, False])[1][0]), np.asarray(first))
    getattr(envs, move)(*{"step": [np.zeros((2, 1))], "reset": [], "restore": [envs.snapshot()]}[move])
    with pytest.raises(Exception, match="nothing else has stepped"):
        jax.block_until_ready(env.reset(token, mask=[False, False]))


@pytest.fixture
def env(own):
    env = envring.jax.Env(own(envring.AsyncVectorEnv([functools.partial(Faulty, length=10**9)] * 2)))
    jax.block_until_ready(env.reset(env.token, seed=0))
    return env


def test_no_call_is_dropped_or_merged(env):
    def step(token):
        return env.step(token, jnp.zeros(2, int))[0]

    @jax.jit
    def run(token, count):
        token = jax.lax.while_loop(lambda c: c[1] < count, lambda c: (step(c[0]), c[1] + 1), (step(step(token)), 0))[0]
        for flag in (count > 3, count > 9):
            token = jax.lax.cond(flag, step, lambda token: token, token)
        step(token)

    run(env.token, 4)
    jax.effects_barrier()
    assert env.envs.get_attr("steps") == (8, 8)


def test_two_pools_take_turns_with_traced_seeds(own):
    first, second = (envring.jax.Env(own(envring.make_vec("Pendulum-v1", 2))) for _ in range(2))
    torque = np.ones((2, 1), np.float32)

    @jax.jit
    def run(seed):
        token = second.reset(first.reset(first.token, seed)[0], jnp.array([seed + 2, seed + 3]))[0]
        token, one = first.recv(second.send(first.send(token, torque), torque))
        return jnp.vstack([one[0], second.recv(token)[1][0]])

    theirs = own(gym.make_vec("Pendulum-v1", 4, "sync"))
    theirs.reset(seed=5)
    assert_same(np.asarray(run(5)), theirs.step(np.ones((4, 1), np.float32))[0])
    assert_same(first.envs.step(torque)[0], theirs.step(np.ones((4, 1), np.float32))[0][:2])


def test_misuse_is_named(env, own):
    token, zeros = env.token, jnp.zeros(2, int)
    swing = envring.jax.Env(own(envring.make_vec("Pendulum-v1", 1)))
    worded = envring.jax.Env(own(envring.AsyncVectorEnv([lambda: Sampled(BOX, infos=[{"a": "b"}])])), ["a"])
    for use, text in (
        (lambda: env.step(token, zeros[:1]), r"shape \(2,\), got \(1,\)"),
        (lambda: env.step(token, zeros * 0.5), "must be integers"),
        (lambda: env.step(zeros, zeros), "takes a token first"),
        (lambda: env.reset(token, seed=-1), "`seed` must be"),
        (lambda: env.reset(token, mask=zeros), "2 bools"),
        (lambda: jax.vmap(lambda row: env.step(token, row))(jnp.zeros((3, 2), int)), "under vmap"),
        (lambda: jax.grad(lambda x: swing.step(token, x)[1][1][0])(jnp.zeros((1, 1))), "no gradient"),
        (lambda: jax.jit(lambda token: [env.step(token, zeros) for _ in range(2)])(token), "used before"),
        (lambda: swing.step(token, jnp.zeros((1, 1))), "ResetNeeded"),
        (lambda: worded.reset(token), "the info 'a' of env 0"),
        (lambda: envring.jax.Env(own(envring.AsyncVectorEnv([lambda: Sampled(spaces.Text(2))]))), "has a Text"),
        (lambda: env.recv(token), r"send\(\) must come before"),
        (lambda: env.step(env.send(token, zeros), zeros), r"recv\(\) must come between"),
    ):
        with pytest.raises(Exception, match=text):
            jax.block_until_ready(use())


def test_failures_reach_the_caller(env):
    step = jax.jit(lambda action: env.step(env.token, jnp.array([0, action]))[1][0])
    with pytest.raises(Exception, match=r"(?s)toy_envs.py.*ZeroDivisionError: told to raise"):
        step(RAISE).block_until_ready()
    jax.block_until_ready(env.reset(env.token))
    assert step(0)[:, 0].tolist() == [1, 1]
    kill_worker(env.envs, 1)
    with pytest.raises(Exception, match=r"(?s)WorkerDied.*env 1.*SIGKILL"):
        step(0).block_until_ready()
    env.envs.close()
    with pytest.raises(Exception, match="is closed"):
        step(0).block_until_ready()


@pytest.mark.parametrize("in_the_background", [True, False])
@pytest.mark.parametrize("later", [0, HANG])
def test_ctrl_c_ends_a_run(tmp_path, later, in_the_background):
    script = f"""
        import envring, envring.jax, jax, pathlib, toy_envs
        jax.config.update("jax_cpu_enable_async_dispatch", {in_the_background})
        class Telling(toy_envs.Faulty):
            def misbehave(self, action):
                pathlib.Path("stepping").touch()
                super().misbehave(action)
        env = envring.jax.Env(envring.AsyncVectorEnv([Telling]))
        step = lambda count, token: env.step(token, ((count > 0) * {later})[None])[0]
        # JAX runs a small function at once, and not in the background.
        run = jax.jit(lambda token, large: (jax.lax.fori_loop(0, 2**30, step, token), large @ large))
        try:
            jax.block_until_ready(run(env.reset(env.token)[0], jax.numpy.ones((300, 300))))
        except KeyboardInterrupt:
            print("interrupted")
        """
    process = start_script(tmp_path, script)
    try:
        wait_until((tmp_path / "stepping").exists, 60)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=20)
    finally:
        process.kill()
    assert out == "interrupted\n", err


def test_a_programs_own_handler_lets_the_run_go_on(own):
    env, caught = envring.jax.Env(own(envring.AsyncVectorEnv([functools.partial(Faulty, 999, delay=0.01)]))), []
    run = jax.jit(lambda t: jax.lax.fori_loop(0, 100, lambda _, t: env.step(t, jnp.zeros(1, int))[0], t))
    run = run.lower(env.token).compile()
    before = signal.signal(signal.SIGINT, lambda *_: caught.append(1))
    try:
        threading.Timer(0.6, os.kill, (os.getpid(), signal.SIGINT)).start()
        run(env.reset(env.token)[0]).block_until_ready()
        wait_until(lambda: caught)
    finally:
        signal.signal(signal.SIGINT, before)
    assert env.envs.get_attr("steps") == (100,)


def test_a_compiled_function_keeps_its_pool():
    def compiled():
        env = envring.jax.Env(envring.make_vec("CartPole-v1", 2))
        return weakref.ref(env.envs), jax.jit(lambda: env.reset(env.token, 0)[1][0]).lower().compile()

    envs, reset = compiled()
    jax.clear_caches()
    gc.collect()
    assert_same(np.asarray(reset()[0]), gym.make("CartPole-v1").reset(seed=0)[0])
    del reset
    wait_until(lambda: (jax.clear_caches(), gc.collect(), envs() is None)[-1])


def test_memory_is_flat(own):
    env = envring.jax.Env(own(envring.make_vec("CartPole-v1", 250, autoreset_mode="SameStep")))
    run = jax.jit(lambda t: jax.lax.fori_loop(0, 200, lambda _, t: env.step(t, jnp.zeros(250, int))[0], t))

    def measure(steps):
        for _ in range(steps // 50_000):
            run(env.token).block_until_ready()
        return [
            (psutil.Process(pid).memory_info().rss, resources(pid)["fds"]) for pid in (None, *worker_pids(env.envs))
        ]

    jax.block_until_ready(env.reset(env.token))
    grown = -np.subtract(measure(500_000), measure(soak_count(100_000_000)))
    print(f"grew by these bytes and descriptors: {grown.tolist()}")
    assert max(grown[:, 0]) < 2 << 20 and not grown[:, 1].any()
