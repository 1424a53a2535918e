"""Pools under a cluster's limits, in odd surroundings, and with large data."""

import functools
import os
import pathlib

import envring
import gymnasium as gym
import numpy as np
import psutil
import pytest
from compare import play_gymnasium
from envring.sb3 import SubprocVecEnv
from helpers import run_script, worker_pids
from sharing import Reader
from video import decode

methods = pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])


@methods
def test_pools_and_video_under_a_limit_on_file_size(tmp_path, method):
    out, _ = run_script(
        tmp_path,
        f"""
        import resource, numpy as np, envring, toy_envs
        resource.setrlimit(resource.RLIMIT_FSIZE, (6 << 20, 6 << 20))
        keywords = {{"vector_kwargs": {{"context": {method!r}}}}}
        envs = envring.make_vec(toy_envs.Faulty, 2, **keywords)
        for size in (1000, 10**5, 10**6, 2_500_000, 10**5):
            assert envs.call("evaluate", lambda env: bytes(size)) == (bytes(size),) * 2
        for large in (lambda env: bytes(10**7), bytes(10**7)):
            try: envs.call("evaluate", large)
            except Exception as error: print("ulimit -f" in str(error), envs.get_attr("length"))

        envs = envring.make_vec("CartPole-v1", 2, render_mode="rgb_array", **keywords)
        envs = envring.RecordVideo(envs, "videos", step_trigger=lambda step: step % 8 == 0, video_length=5)
        envs.reset()
        for _ in range(38):
            envs.step(np.zeros(2, int))
        envs.close()
        """,
    )
    assert out.splitlines() == ["True (5, 5)"] * 2
    clips = sorted((tmp_path / "videos").iterdir())
    assert len(clips) == 5 and all(len(decode(clip)[0]) >= 5 for clip in clips)


def test_every_shortage_of_descriptors_names_the_limit(tmp_path):
    out, _ = run_script(
        tmp_path,
        """
        import os, resource, tempfile, envring, toy_envs
        for limit in range(4, 100):
            with tempfile.TemporaryFile("w+") as said:
                if (pid := os.fork()) == 0:
                    os.dup2(said.fileno(), 2)
                    said.close()
                    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
                    try: envring.AsyncVectorEnv([toy_envs.Faulty] * 3).reset()
                    except Exception as error:
                        named = "ulimit -n" in f"{error}{getattr(error, '__notes__', '')}"
                        print(limit, "named" if named else repr(error), flush=True)
                        os._exit(1)
                    os._exit(0)
                if os.waitpid(pid, 0)[1] == 0:
                    break
        print(limit, "named")
        """,
    )
    assert [line for line in out.splitlines() if not line.endswith(" named")] == []
    assert 10 < len(out.splitlines()) < 90


@methods
def test_closed_streams_and_a_deleted_folder(tmp_path, method):
    run_script(
        tmp_path,
        f"""
        import os, numpy as np, envring, toy_envs
        class Noisy(toy_envs.Faulty):
            def misbehave(self, action):
                print("noise")
                os.write(1, b"noise"), os.write(2, b"noise")
        if __name__ == "__main__":
            os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
            os.closerange(0, 3)
            for env in (Noisy, "CartPole-v1"):
                envs = envring.make_vec(env, 2, vector_kwargs={{"context": {method!r}}})
                envs.reset()
                assert envs.step([0, 0])[1].tolist() == [1, 1] and (envs.backend == "python") == (env is Noisy)
                envs.close()
            assert os.stat(".").st_nlink == 0
        """,
    )


def inherited_bytes(envs):
    template = psutil.Process(worker_pids(envs)[0]).ppid()
    (file,) = (fd for fd in pathlib.Path(f"/proc/{template}/fd").iterdir() if "inheritance" in os.readlink(fd))
    return file.stat().st_size


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_data_is_sent_once_and_each_env_has_its_own(own, method):
    table, rows = np.zeros(4_000_000), [{"text": f"{number:1000}"} for number in range(4000)]
    env_fns = [functools.partial(Reader, table, rows, index) for index in range(4)]
    envs = own(SubprocVecEnv(env_fns, method, workers=2))
    seen = envs.env_method("evaluate", lambda env: (env.table[0], env.table.size, env.rows[3999:], env.index))
    assert seen == [(index + 1, table.size, [rows[-1], index], index) for index in range(4)]
    # It also has Gymnasium's registry, whose size depends on what other tests have imported.
    without = own(SubprocVecEnv([functools.partial(Reader, table[:1], [], 0)], method))
    assert inherited_bytes(envs) - inherited_bytes(without) < table.nbytes + 4_100_000


@pytest.mark.slow
def test_a_model_of_100_mib_runs_natively(own, tmp_path):
    hopper = pathlib.Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml"
    terrain = '<asset><hfield name="far" nrow="5200" ncol="5200" size="1 1 1 1"/>'
    (tmp_path / "large.xml").write_text(hopper.read_text().replace("<asset>", terrain))
    kwargs = [{"xml_file": str(tmp_path / "large.xml"), "ctrl_cost_weight": cost} for cost in (0.1, 0.2, 0.3)]
    ours = own(envring.make_vec("Hopper-v5", 3, per_env_kwargs=kwargs, backend="native"))
    theirs = own(gym.vector.SyncVectorEnv([functools.partial(gym.make, "Hopper-v5", **own) for own in kwargs]))
    assert theirs.envs[0].unwrapped.model.nbuffer > 100 << 20
    play_gymnasium(ours, theirs, 20)


@pytest.mark.parametrize(
    ("env_id", "name", "count"), [("Pendulum-v1", "g", 4096), ("Hopper-v5", "healthy_reward", 300)]
)
@pytest.mark.slow
def test_very_many_distinct_settings_run_natively(own, env_id, name, count):
    kwargs = [{name: 1 + env / 1000} for env in range(count)]
    ours = own(envring.make_vec(env_id, count, per_env_kwargs=kwargs, backend="native"))
    ours.reset(seed=0)
    actions = np.ones(ours.action_space.shape, np.float32)
    observations, rewards, *_ = ours.step(actions)
    for env in (0, 1, 257, count - 1):
        with gym.make(env_id, **kwargs[env]) as theirs:
            theirs.reset(seed=env)
            observation, reward, *_ = theirs.step(actions[env])
        assert (observations[env] == observation).all() and rewards[env] == reward
