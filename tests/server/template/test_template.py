"""Workers share a template's libraries, and nothing that a fork would get wrong."""

import os

import envring
import gymnasium as gym
import pytest
from compare import play_gymnasium
from helpers import run_script, slow
from sharing import with_constant, with_control

THREADED = """
import concurrent.futures, os
importer = os.getpid()
helper = concurrent.futures.ThreadPoolExecutor(1)
helper.submit(int).result()
def ask(env): return importer == os.getpid(), helper.submit(abs, -1).result(timeout=20)
"""
QUIET = "import os\nimporter = os.getpid()\ndef ask(env): return importer == os.getpid(), 1"
OPENING = QUIET + "\nfile = open(__file__)"


def test_only_a_safe_preload_is_shared(tmp_path):
    for name, source in {"threaded": THREADED, "quiet": QUIET, "opening": OPENING}.items():
        (tmp_path / f"{name}.py").write_text(source)
    out, _ = run_script(
        tmp_path,
        """
        import multiprocessing, envring, toy_envs, quiet, threaded, opening
        cases = [(threaded, []), (quiet, ["quiet"]), (threaded, ["threaded"]), (opening, ["opening"])]
        if __name__ == "__main__":
            for module, preload in cases:
                multiprocessing.set_forkserver_preload(preload)
                print(*envring.AsyncVectorEnv([toy_envs.Faulty], context="forkserver").call("evaluate", module.ask))
        """,
    )
    assert out.splitlines() == ["(True, 1)", "(False, 1)", "(True, 1)", "(True, 1)"]


def test_libraries_are_imported_once_and_the_script_by_each_worker(tmp_path):
    out, _ = run_script(
        tmp_path,
        """
        import os, sys, torch, gymnasium as gym, envring, toy_envs
        product = torch.ones(300, 300) @ torch.ones(300, 300)
        def look(env):
            return id(torch), id(sys.modules["mujoco"]), (product + product).max().item(), torch.rand(1).item()
        def make():
            import mujoco
            return toy_envs.Faulty()
        if __name__ == "__main__":
            seen = envring.AsyncVectorEnv([make] * 3, context="forkserver").call("evaluate", look)
            torches, _, sums, draws = (set(column) for column in zip(*seen))
            print(len(torches), seen[1][1] == seen[2][1], sums, len(draws))
        """,
        {"OMP_NUM_THREADS": "2"},
    )
    assert out.strip() == "1 True {600.0} 3"


def test_a_fork_may_use_openmp_after_the_trainer_has(tmp_path):
    run_script(
        tmp_path,
        """
        import torch, envring, toy_envs
        def think(_=None):
            torch.set_num_threads(2)
            return (torch.ones(1000, 1000) + 1).sum().item()
        expected = think()
        assert envring.AsyncVectorEnv([toy_envs.Faulty], context="fork").call("evaluate", think) == (expected,)
        assert think() == expected
        """,
        {"OMP_NUM_THREADS": "2"},
    )


WAITS = {
    "native": """
libc, thread, gate = ctypes.CDLL(None), ctypes.c_ulong(), ctypes.create_string_buffer(64)
libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
libc.sem_init(gate, 0, 0)
def wait_for_it(env):
    while libc.sem_wait(gate): pass
""",
    "python": """
helper = concurrent.futures.ThreadPoolExecutor(1)
helper.submit(int).result()
def wait_for_it(env): helper.submit(int).result()
""",
}


@pytest.mark.parametrize("kind", ["native", slow("python")])
def test_a_fork_that_waits_for_a_thread_of_the_trainers_is_an_error(tmp_path, kind):
    script = f"""import concurrent.futures, ctypes, envring, toy_envs {WAITS[kind]}
envs = envring.AsyncVectorEnv([toy_envs.Faulty], context="fork")
try: envs.call("evaluate", wait_for_it)
except envring.WorkerDied as error: print(error)
"""
    out, _ = run_script(tmp_path, script)
    assert "deadlocked" in out and "in wait_for_it" in out and '"forkserver"' in out


def test_a_replacement_imports_the_code_that_the_run_began_with(tmp_path):
    (tmp_path / "rules.py").write_text("BONUS = 1")
    out, _ = run_script(
        tmp_path,
        """
        import pathlib, warnings, envring, rules, toy_envs
        VERSION = "old"
        def read(env): return VERSION, rules.BONUS
        if __name__ == "__main__":
            warnings.simplefilter("ignore")
            envs = envring.AsyncVectorEnv([toy_envs.Faulty], context="forkserver", on_failure="restart")
            envs.reset()
            pathlib.Path(rules.__file__).write_text("BONUS = 22")
            pathlib.Path(__file__).write_text("half an edit")
            envs.step([toy_envs.ABORT])
            print(envs.stats()["workers"][0]["restarts"], *envs.call("evaluate", read))
        """,
    )
    assert out.strip() == "1 ('old', 1)"


def test_a_trainer_that_is_a_child_and_a_guard_inside_a_function(tmp_path):
    out, _ = run_script(
        tmp_path,
        """
        import multiprocessing as mp, envring, toy_envs
        class Own(toy_envs.Faulty): pass
        def train(_=None):
            envs = envring.AsyncVectorEnv([Own], context="forkserver")
            return envs.call("evaluate", lambda env: (type(env).__name__, mp.current_process()._identity))[0]
        def launch():
            if mp.parent_process() is None and mp.current_process().name == "MainProcess":
                with mp.get_context("spawn").Pool(1) as pool:
                    print(pool.apply(train), train())
        launch()
        """,
    )
    assert out.strip() == "('Own', (1, 1)) ('Own', (2,))"


@pytest.mark.filterwarnings("ignore:envring has run some env functions")
@pytest.mark.parametrize("method", ["fork", slow("forkserver"), slow("spawn")])
@pytest.mark.parametrize(("make", "values"), [(with_constant, [13.0, 5.0, 30.0, 13.0]), (with_control, [0, 3, 0, 0])])
def test_what_an_env_function_sets_for_its_process_is_not_shared(own, make, values, method):
    def in_a_worker(value, trainer=os.getpid()):  # noqa: B008
        return make(value if os.getpid() != trainer else values[0])

    env_fns = [lambda value=value: in_a_worker(value) for value in values]
    ours = own(envring.AsyncVectorEnv(env_fns, context=method))
    play_gymnasium(ours, own(gym.vector.AsyncVectorEnv(env_fns, context=method)), 30)
