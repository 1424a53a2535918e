"""Each way to step envs, as a generator that yields (run, note) once and then cleans up.

run(seconds) returns steps/s. All take random actions that were drawn beforehand. A peer imports
itself only when it is asked for, and nothing here needs envring unless it measures envring.
"""

import contextlib
import functools
import importlib
import importlib.metadata
import itertools
import multiprocessing
import os
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

Run = Callable[[float], float]
Contender = Iterator[tuple[Run, str]]
ABROAD = " in "


def maker(env: str) -> Callable[[], gym.Env]:
    """Returns a function that makes the env.

    `env` is an id, "module:id", "module:function" or the path of a plug-in. It may end with ABROAD and an interpreter.
    """
    if ABROAD in env:
        import envring

        return functools.partial(envring.make, env.partition(ABROAD)[0], python=env.partition(ABROAD)[2])
    module, _, name = env.rpartition(":")
    is_module = module and not module.endswith(".so")
    found = getattr(importlib.import_module(module.removesuffix(".py")), name, None) if is_module else None
    return found or functools.partial(gym.make, env)


def target(env: str) -> Any:
    """The env's id if it has one, as users would pass it, and else the function that makes it."""
    make = maker(env)
    return env if isinstance(make, functools.partial) and make.args == (env,) else make


def _actions(space: gym.Space, n: int) -> list[Any]:
    batched = gym.vector.utils.batch_space(space, n)
    batched.seed(0)
    return [batched.sample() for _ in range(251)]


def timed(step: Callable[[Any], Any], actions: list[Any], n: int) -> Run:
    stream = itertools.cycle(actions)

    def run(seconds: float) -> float:
        start, steps, burst = time.perf_counter(), 0, 1
        while (elapsed := time.perf_counter() - start) < seconds:
            for action in itertools.islice(stream, burst):
                step(action)
            steps += burst
            burst += elapsed < seconds / 50
        return steps * n / elapsed

    return run


def gymnasium_face(envs: Any) -> Contender:
    with contextlib.closing(envs):
        envs.reset(seed=0)
        run = timed(envs.step, _actions(envs.single_action_space, envs.num_envs), envs.num_envs)
        yield run, getattr(envs, "backend", "")


def sb3_face(envs: Any) -> Contender:
    with contextlib.closing(envs):
        envs.reset()
        yield timed(envs.step, _actions(envs.action_space, envs.num_envs), envs.num_envs), getattr(envs, "backend", "")


def envring_gymnasium(env: str, n: int, copy: bool = True, **settings: Any) -> Contender:
    import envring

    yield from gymnasium_face(envring.make_vec(target(env), n, vector_kwargs={"copy": copy}, **settings))


def envring_sb3(env: str, n: int, **settings: Any) -> Contender:
    from envring.sb3 import SubprocVecEnv, make_vec_env

    yield from sb3_face(make_vec_env(target(env), n, seed=0, vec_env_cls=SubprocVecEnv, **settings))


def envring_first_ready(env: str, n: int, min_envs: int = 1, **settings: Any) -> Contender:
    import envring

    with contextlib.closing(envring.make_vec(target(env), n, **settings)) as envs:
        actions = itertools.cycle(_actions(envs.single_action_space, n))
        envs.reset(seed=0)

        def run(seconds: float) -> float:
            start, steps = time.perf_counter(), 0
            envs.send(next(actions))
            while (elapsed := time.perf_counter() - start) < seconds:
                ids = envs.recv(min_envs)[-1]
                envs.send(next(actions)[: len(ids)], ids)
                steps += len(ids)
            envs.recv(n)
            return steps / elapsed

        yield run, envs.backend


def sb3(env: str, n: int, cls: str) -> Contender:
    from stable_baselines3.common import env_util, vec_env

    # Forked workers step as fast as any, and start in a fraction of the time.
    keywords = {"start_method": "fork"} if cls == "SubprocVecEnv" else {}
    yield from sb3_face(
        env_util.make_vec_env(target(env), n, 0, vec_env_cls=getattr(vec_env, cls), vec_env_kwargs=keywords)
    )


def gymnasium(env: str, n: int, cls: str, **settings: Any) -> Contender:
    yield from gymnasium_face(getattr(gym.vector, cls)([maker(env)] * n, **settings))


def gymnasium_numpy(env: str, n: int) -> Contender:
    for run, _ in gymnasium_face(gym.make_vec(env, n, "vector_entry_point")):
        yield run, "one random stream for all envs, float32 rewards"


def envpool(_: str, n: int, env_id: str, num_threads: int, batch_size: int, **settings: Any) -> Contender:
    import envpool as peer

    if env_id == "Taxi-v4":  # EnvPool has only v3, which differs in its options
        env_id = "Taxi-v3"
    if env_id not in peer.list_all_envs():
        raise LookupError("EnvPool has no such env")
    envs = peer.make_gymnasium(env_id, num_envs=n, batch_size=batch_size, num_threads=num_threads, seed=0, **settings)
    actions = _actions(envs.action_space, batch_size)
    note = f"version {peer.__version__}, with its own rewrite of the env and its own build of any simulator"
    if batch_size == n:
        envs.reset()
        yield timed(envs.step, actions, n), note
    else:
        envs.async_reset()
        yield timed(lambda action: envs.send(action, envs.recv()[-1]["env_id"]), actions, batch_size), note


def atari_vector_env(_: str, n: int, batch_size: int, **settings: Any) -> Contender:
    import ale_py

    with contextlib.closing(ale_py.AtariVectorEnv(num_envs=n, batch_size=batch_size, **settings)) as envs:
        envs.reset(seed=0)
        run = timed(envs.step, _actions(envs.single_action_space, batch_size), batch_size)
        yield run, f"ale-py {ale_py.__version__}, with its own rewrite of the wrappers"


def emulator(env: str, n: int) -> Contender:
    """The bare emulator, for as many frames as the env has in a step.

    A game that ends is restarted. No screen is fetched.
    """
    from envring._bench import atari

    envs = [maker(env)() for _ in range(n)]
    frames = range((atari.settings_of(envs[0]) or {})["frameskip"])
    consoles = [(core["ale"], core["_action_set"]) for core in (vars(one.unwrapped) for one in envs)]

    def step(batch: np.ndarray) -> None:
        for (ale, buttons), action in zip(consoles, batch, strict=True):
            for _ in frames:
                ale.act(buttons[action])
            if ale.game_over():
                ale.reset_game()

    yield timed(step, _actions(envs[0].action_space, n), n), "the emulator only"


def pufferlib(env: str, n: int, backend: str, **settings: Any) -> Contender:
    import pufferlib.emulation
    import pufferlib.vector

    def make(buf: Any = None, seed: int = 0) -> Any:
        return pufferlib.emulation.GymnasiumPufferEnv(maker(env)(), buf=buf)

    with contextlib.closing(pufferlib.vector.make(make, num_envs=n, backend=backend, **settings)) as envs:
        envs.reset()
        batch_size = settings.get("batch_size", n)
        package = importlib.metadata.packages_distributions()["pufferlib"][0]
        note = f"{package} {importlib.metadata.version(package)}"
        note += "" if package == "pufferlib" else ", a third party's package of its vector code"
        run = timed(envs.step, _actions(envs.single_action_space, batch_size), batch_size)
        yield run, f"{note}; returns views, and float32 rewards"


def fused_loop(env: str, n: int) -> Contender:
    """plain_loop(), with every layer in C++ that can be."""
    from envring._envs.stack.fusing import Fuser

    yield from plain_loop(env, n, Fuser(wanted=True).fuse)


def plain_loop(env: str, n: int, prepare: Callable[[int, gym.Env], Any] = lambda index, env: None) -> Contender:
    """Python envs stepped one after another, with their results thrown away."""
    envs = [maker(env)() for _ in range(n)]
    for seed, one in enumerate(envs):
        prepare(seed, one)
        one.reset(seed=seed)
    space = gym.vector.utils.batch_space(envs[0].action_space, n)
    actions = [list(gym.vector.utils.iterate(space, batch)) for batch in _actions(envs[0].action_space, n)]

    def step(batch: list[Any]) -> None:
        for one, action in zip(envs, batch, strict=False):
            _, _, terminated, truncated, _ = one.step(action)
            if terminated or truncated:
                one.reset()

    yield timed(step, actions, n), "the env only"


def _physics(env: str, n: int) -> tuple[Any, list[np.ndarray], Iterator[bool]]:
    """The env, actions, and for each step whether to start again.

    A robot that has fallen costs far more to simulate, so bare physics must start again as often
    as the env does.
    """
    real: Any = maker(env)()
    real.reset(seed=0)
    real.action_space.seed(0)
    episodes = 0
    for _ in range(2000):
        if any(real.step(real.action_space.sample())[2:4]):
            episodes += 1
            real.reset()
    length = 2000 // max(episodes, 1)
    actions = [batch.astype(np.float64) for batch in _actions(real.action_space, n)]
    return real.unwrapped, actions, itertools.cycle([True] + [False] * (length - 1))


def mujoco_batch(env: str, n: int) -> Contender:
    from mujoco.batch import Batch

    core, actions, restarts = _physics(env, n)
    batch = Batch(core.model, n, nthread=len(os.sched_getaffinity(0)))
    ctrl, qpos, qvel = (batch.bind(name) for name in ("ctrl", "qpos", "qvel"))
    for sim in range(n):
        core.reset()
        qpos[sim], qvel[sim] = core.data.qpos, core.data.qvel
    start = batch.state.copy()

    def step(action: np.ndarray) -> None:
        if next(restarts):
            batch.state[:] = start
        ctrl[:] = action
        batch.step(nstep=core.frame_skip)

    yield timed(step, actions, n), "physics only"


def bare_native(env: str, n: int) -> Contender:
    """The worker's own envs and driver, in a loop in C++."""
    from envring import _client, _loop
    from envring._envs.families import registry
    from envring._envs.stack import lending

    if _client.is_plugin_path(env):
        yield _loop.BareLoop(env, _client.encode({}, pickle.dumps), n).run, "the C++ env only"
        return
    with maker(env)() as real:
        family, recipe = registry.family_of(real.unwrapped), lending.recipe_for(real)[0]
        recipe = (family and family.recipe_for_copies(real.unwrapped, recipe)) or recipe
        yield _loop.BareLoop(recipe.id, _client.encode(recipe.kwargs, pickle.dumps), n).run, "the C++ env only"


def _serve_share(kind: str, env: str, n: int, pipe: Any, core: int) -> None:
    os.sched_setaffinity(0, {core})  # or two shares may wake on one core, and the pool would pass its limit
    for run, note in globals()[kind](env, n):
        pipe.send(note)
        while seconds := pipe.recv():
            pipe.send(run(seconds))


def limit(env: str, n: int, kind: str) -> Contender:
    """Runs the contender `kind` on each allowed core at once, each with a share of the envs and no hand-off."""
    cores = sorted(os.sched_getaffinity(0))[:n]
    context = multiprocessing.get_context("fork")
    pipes = []
    for share, core in enumerate(cores):
        ours, theirs = context.Pipe()
        arguments = kind, env, (n + share) // len(cores), theirs, core
        context.Process(target=_serve_share, args=arguments, daemon=True).start()
        theirs.close()
        pipes.append(ours)

    def run(seconds: float) -> float:
        for pipe in pipes:
            pipe.send(seconds)
        return sum(pipe.recv() for pipe in pipes)

    yield run, [pipe.recv() for pipe in pipes][-1]
    for pipe in pipes:
        pipe.send(0)
    for process in multiprocessing.active_children():
        process.join()
