"""Workers have what the trainer has set or cached, or they do not start."""

import socket
import textwrap
import time

import envring
import envring.sb3
import gymnasium as gym
import pytest
from helpers import run_script, slow
from toy_envs import Faulty

RULES = """
import functools, random, toy_envs
LEVELS = []
class Rules(toy_envs.Faulty):
    bonus_for_all = 0
    def __init__(self):
        super().__init__()
        self.seen = (LEVELS, Rules.bonus_for_all, task())
@functools.cache
def task(): return random.SystemRandom().random()
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_script_with_no_guard_has_all_its_changes_reach_the_workers(tmp_path, method):
    (tmp_path / "rules.py").write_text(RULES)
    script = f"""
        import numpy as np, envring, rules
        for level in range(2):
            rules.LEVELS.append(level)
        setattr(rules.Rules, "bonus_for_all", 7)
        np.random.seed(0)
        envs = envring.AsyncVectorEnv([rules.Rules] * 3, context={method!r})
        assert envs.get_attr("seen") == (([0, 1], 7, rules.task()),) * 3
        print(*envs.call("evaluate", lambda env: np.random.random()))
        """
    first, second = (run_script(tmp_path, script) for _ in range(2))
    # As in fresh interpreters, no two envs draw the same noise. And a seeded run repeats.
    assert first == second and len(set(first[0].split())) == 3 and not first[1]


def test_where_a_fork_is_unsafe_the_error_names_the_guard(tmp_path):
    script = """
        import torch, envring, toy_envs
        torch.cuda.is_initialized = lambda: True
        def make(method): return envring.AsyncVectorEnv([toy_envs.Faulty], context=method)
        envs = make("fork")
        try: envs.call("evaluate", lambda env: 1 / 0)
        except ZeroDivisionError as error: print(error.__cause__, flush=True)
        make("forkserver")
        """
    out, errors = run_script(tmp_path, script, status=1)
    assert 'ask for the start method "forkserver"' in out and 'if __name__ == "__main__":' in errors


def test_a_seed_of_any_size_is_inherited_as_under_gymnasium(tmp_path):
    script = """
        import gymnasium as gym, torch, envring, toy_envs
        class Drawing(toy_envs.Faulty):
            def draw_one(self): return torch.rand(1).item()
        torch.manual_seed(2**50)
        for module in (gym.vector, envring):
            print(module.AsyncVectorEnv([Drawing] * 2, context="fork").call("draw_one"))
        """
    theirs, ours = run_script(tmp_path, script)[0].splitlines()
    assert ours == theirs


@pytest.mark.parametrize(
    ("before", "streams"),
    [("np.random.set_state(np.random.RandomState().get_state())", 1), ("", 2), ("np.random.random(50_000)", 2)],
)
def test_a_restored_generator_is_inherited_and_an_unseeded_one_is_not(tmp_path, before, streams):
    script = f"""
        import numpy as np, envring, toy_envs
        {before}
        envs = envring.AsyncVectorEnv([toy_envs.Faulty] * 2, context="fork")
        print(len(set(envs.call("evaluate", lambda env: np.random.random()))))
        """
    assert int(run_script(tmp_path, script)[0]) == streams


@pytest.mark.parametrize(
    "guard",
    [
        "IS_MAIN = __name__ == '__main__'\nif IS_MAIN: main()",
        "__name__ == '__main__' and main()",
        "match __name__:\n    case '__main__': main()",
        "import experiment\nexperiment.automain(main)",
    ],
)
def test_a_guard_of_another_form_has_the_script_imported(tmp_path, guard):
    (tmp_path / "experiment.py").write_text("def automain(run):\n    if run.__module__ == '__main__': run()")
    script = f"""
import envring, toy_envs
def main():
    toy_envs.LEVEL = 2
    envs = envring.AsyncVectorEnv([toy_envs.Faulty], context="forkserver")
    print(*envs.call("evaluate", lambda env: hasattr(__import__("toy_envs"), "LEVEL")))
{guard}
"""
    assert run_script(tmp_path, script)[0] == "False\n"


PIXELS = {
    "gymnasium": """
        def make(): return gym.make("Hopper-v5", render_mode="rgb_array", width=48, height=48)
        """,
    "dm_control": """
        def make():
            size = {"height": 48, "width": 48}
            return gym.make("shimmy:dm_control/reacher-easy-v0", render_mode="rgb_array", render_kwargs=size)
        """,
}


@pytest.mark.parametrize(
    ("library", "gl"),
    [("gymnasium", "osmesa"), ("gymnasium", "egl"), slow("dm_control", "osmesa"), slow("dm_control", "")],
)
def test_a_fork_of_a_trainer_that_has_drawn_draws_and_has_its_settings(tmp_path, monkeypatch, library, gl):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    script = """
        def pixels(): return gym.wrappers.AddRenderObservation(make())
        here = envring.SyncVectorEnv([pixels])
        here.reset(seed=0)
        frame = here.reset(seed=0)[0][0]
        toy_envs.NOTHING = "set after drawing"
        for _ in range(2):
            envs = envring.AsyncVectorEnv([lambda: toy_envs.Noting(pixels(), toy_envs.NOTHING)] * 2, context="fork")
            assert envs.get_attr("note") == ("set after drawing",) * 2
            assert envs.reset(seed=[0, 0])[0].std() > 5
            envs.close()
        assert (here.reset(seed=0)[0][0] == frame).all()
        envs = envring.AsyncVectorEnv([make], context="fork")
        plain = envring.SyncVectorEnv([make])
        envs.reset(seed=0), plain.reset(seed=0)
        assert (envs.render()[0] == plain.render()[0]).all()
        """
    source = "import gymnasium as gym, envring, toy_envs" + textwrap.dedent(PIXELS[library]) + textwrap.dedent(script)
    run_script(tmp_path, source, {"MUJOCO_GL": gl} if gl else {})


def test_shared_memory_that_an_env_makes_outlasts_its_worker(tmp_path):
    script = """
        import envring, toy_envs
        from multiprocessing import shared_memory
        def leave(env):
            env.memory = shared_memory.SharedMemory(create=True, size=1)
            env.memory.buf[0] = 9
            return env.memory.name
        if __name__ == "__main__":
            envs = envring.AsyncVectorEnv([toy_envs.Faulty], context="forkserver")
            (name,) = envs.call("evaluate", leave)
            envs.close()
            memory = shared_memory.SharedMemory(name)
            print(memory.buf[0])
            memory.unlink()
        """
    assert run_script(tmp_path, script)[0] == "9\n"


class Player(Faulty):
    """The host of a game waits for the other player to join."""

    def __init__(self, rank):
        super().__init__()
        with socket.socket(socket.AF_UNIX) as link:
            if rank == 0:
                link.bind("game")
                link.listen()
                link.accept()[0].close()
            while rank == 1 and link.connect_ex("game"):
                time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 2])
def test_env_0_may_wait_for_the_others_to_be_built(own, workers):
    ranks = (0, 1) if workers is None else (0, 2, 1, 3)
    envs = own(envring.sb3.SubprocVecEnv([lambda rank=rank: Player(rank) for rank in ranks], "fork", workers=workers))
    assert envs.reset().shape == (len(ranks), 3) and len(envs.stats()["workers"]) == 2


@pytest.mark.slow
def test_a_known_env_that_is_only_slow_to_build_still_goes_native(own):
    def make(rank):
        time.sleep(10.5 * (rank == 0))
        return gym.make("CartPole-v1")

    with pytest.warns(RuntimeWarning, match="a second time"):
        envs = own(envring.sb3.SubprocVecEnv([lambda rank=rank: make(rank) for rank in range(3)], "fork"))
    assert "in the threads of" in envs.explain() and envs.backend == "native"
