"""Workers start from any script, and see the trainer's registry and patches."""

import os

import envring
import pytest
import threadpoolctl
from helpers import envring_command, finish, run_script, slow, start, start_script
from toy_envs import Faulty

DEFINITIONS = """
import gymnasium as gym, numpy as np, envring
from toy_envs import Faulty
print("top level", flush=True)

class Oops(Exception): pass
class Mine(Faulty):
    def reset(self, **keywords):
        print("reset here")
        return super().reset(**keywords)
    def fail(self): raise Oops("mine")
    def draw_global(self): return np.random.random()

def check(method):
    gym.register("Mine-v0", Mine, kwargs={"length": 2})
    envs = envring.make_vec("Mine-v0", 2, vector_kwargs={"context": method})
    envs.reset()
    assert envs.get_attr("length") == (2, 2)
    try: envs.call("fail")
    except Oops: print("caught")
    assert len(set(envs.call("draw_global"))) == 2
    envs.close()
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("kind", ["guarded", "unguarded", "notebook"])
def test_a_class_and_an_id_that_the_script_defined(tmp_path, kind, method):
    source = DEFINITIONS + ('if __name__ == "__main__": ' if kind == "guarded" else "") + f"check({method!r})"
    out, _ = finish(start(["-c", source], tmp_path)) if kind == "notebook" else run_script(tmp_path, source)
    imports = {"fork": 1, "forkserver": 3, "spawn": 3}[method] if kind == "guarded" else 1
    assert (out.count("top level"), out.count("reset here"), out.count("caught")) == (imports, 2, 1)


def test_generators_that_an_import_made_are_as_independent_as_under_multiprocessing(tmp_path):
    (tmp_path / "noise.py").write_text(
        "import random, numpy as np\nfree, seeded = np.random.default_rng(), np.random.default_rng(1)\n"
        "random.seed(1)\ndef draw(env): return free.random(), seeded.random(), random.random()"
    )
    out, _ = run_script(
        tmp_path,
        """
        import envring, noise, toy_envs
        if __name__ == "__main__":
            envs = envring.AsyncVectorEnv([toy_envs.Faulty] * 3, context="forkserver")
            print([len(set(draws)) for draws in zip(*envs.call("evaluate", noise.draw))])
        """,
    )
    assert out.strip() == "[3, 1, 1]"


def test_a_trainer_that_has_used_threads_and_gl(tmp_path):
    run_script(
        tmp_path,
        """
        import gymnasium as gym, torch, envring, toy_envs
        ones = torch.ones(500, 500)
        ones @ ones
        envs = envring.AsyncVectorEnv([toy_envs.Faulty] * 2)
        assert envs.call("evaluate", lambda env: (ones @ ones).max().item()) == (500, 500)
        own = gym.make("Hopper-v5", render_mode="rgb_array", width=64, height=64)
        own.reset(seed=0)
        frame = own.render()
        envs = envring.make_vec("Hopper-v5", 2, render_mode="rgb_array", width=64, height=64, backend="python")
        envs.reset(seed=0)
        assert (envs.render()[0] == frame).all()
        own.close()
        """,
        {"MUJOCO_GL": "osmesa"},
    )


@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_blas_gets_one_thread_a_worker_unless_the_user_says(own, monkeypatch, context):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)

    def threads():
        envs = own(envring.AsyncVectorEnv([Faulty] * os.cpu_count(), context=context))
        libraries, variable = envs.call(
            "evaluate", lambda env: (threadpoolctl.threadpool_info(), os.getenv("OMP_NUM_THREADS"))
        )[0]
        return {library["num_threads"] for library in libraries}, variable

    assert threads() == ({1}, "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert threads()[1] == "2"


def test_an_envs_warning_reaches_the_terminal(tmp_path):
    _, errors = run_script(
        tmp_path,
        """
        import warnings, envring, toy_envs
        envring.AsyncVectorEnv([toy_envs.Faulty]).call("evaluate", lambda env: warnings.warn("mind the gap"))
        """,
    )
    assert "mind the gap" in errors


@pytest.mark.parametrize("target", [["program.py"], slow(["-m", "program"])])
def test_envring_run_swaps_the_classes_of_an_unedited_program(tmp_path, target):
    (tmp_path / "program.py").write_text("""
import sys, gymnasium as gym
if __name__ == "__main__":
    print(gym.make_vec("CartPole-v1", 2, "async").backend, sys.argv[1:])
    from stable_baselines3.common.vec_env import SubprocVecEnv
    from stable_baselines3.common.env_util import make_vec_env
    print(make_vec_env("CarRacing-v3", 2, vec_env_cls=SubprocVecEnv).backend)
    sys.exit(5)
""")
    out, _ = envring_command("run", *target, "--help", "-x", cwd=tmp_path, status=5)
    assert out.splitlines() == ["native ['--help', '-x']", "python"]
    assert "no file called" in envring_command("run", "missing.py", cwd=tmp_path, status=1)[1]


def test_the_patches_of_a_script_with_no_guard_hold(tmp_path):
    out, _ = run_script(
        tmp_path,
        """
        from gymnasium.envs.classic_control import CartPoleEnv
        import envring
        BONUS, original = 2.0, CartPoleEnv.step
        def step(self, action):
            observation, _, *rest = original(self, action)
            return observation, BONUS, *rest
        CartPoleEnv.step = step
        envs = envring.make_vec("CartPole-v1", vector_kwargs={"context": "forkserver"})
        envs.reset()
        print(envs.backend, envs.step([0])[1])
        """,
    )
    assert out.strip() == "python [2.]"


def test_a_trainer_that_has_drawn_and_closed_an_env(tmp_path):
    script = """
        import envring, gymnasium as gym
        kwargs = dict(render_mode="rgb_array", width=64, height=64)
        with gym.make("Hopper-v5", **kwargs) as env:
            env.reset(seed=0)
            frame = env.render()
        envs = envring.make_vec("Hopper-v5", **kwargs)
        envs.reset(seed=0)
        assert (envs.render()[0] == frame).all()
        """
    finish(start_script(tmp_path, script, {"MUJOCO_GL": "osmesa"}), timeout=100)
