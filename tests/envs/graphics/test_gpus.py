"""Workers draw on the GPUs that CUDA_VISIBLE_DEVICES names. With no GPU, this is against Mesa and four_gpus.cc."""

import json
import os
from pathlib import Path

import pytest
from helpers import ROOT, finish, run, run_script, slow, start


@pytest.fixture(scope="module")
def four_gpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("egl")
    real = Path(run("c++", "-print-file-name=libEGL.so.1").strip()).read_bytes()
    (folder / "libEGM.so.1").write_bytes(real.replace(b"libEGL.so.1\0", b"libEGM.so.1\0"))
    source, ours = Path(__file__).with_name("four_gpus.cc"), folder / "libEGL.so.1"
    run(
        "c++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        source,
        "-o",
        ours,
        "-Wl,-soname,libEGL.so.1,--no-as-needed",
        folder / "libEGM.so.1",
    )
    (folder / "libEGL.so").symlink_to(ours)
    return {
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), os.environ.get("LD_LIBRARY_PATH", "")]),
        "MUJOCO_GL": "egl",
    }


SCRIPT = """
    import ctypes, json, envring, gymnasium as gym

    class Telling(gym.Wrapper):
        def gpu(self):
            self.reset()
            assert self.render().std() > 0
            (getenv := ctypes.CDLL(None).getenv).restype = ctypes.c_char_p
            return int(getenv(b"DRAWS_ON") or -1)

    def hopper():
        return Telling(gym.make("Hopper-v5", render_mode="rgb_array", width=32, height=32))

    def walker():
        return Telling(gym.make("shimmy:dm_control/walker-walk-v0", render_mode="rgb_array"))

    def lift(**keywords):
        import robosuite.wrappers
        env = robosuite.make("Lift", "Panda", camera_heights=32, camera_widths=32, hard_reset=False, **keywords)
        gym_env = Telling(robosuite.wrappers.GymWrapper(env))
        gym_env.render = lambda: env.sim.render(32, 32, camera_name="agentview")
        return gym_env

    if __name__ == "__main__":
        envs = envring.make_vec(CALL)
        print(json.dumps(envs.call("gpu")))
        envs.close()
    """


@pytest.mark.parametrize(
    ("call", "variables", "expected"),
    [
        ("hopper, 4", {"CUDA_VISIBLE_DEVICES": "3,1"}, [3, 3, 1, 1]),
        ("hopper, 4", {"CUDA_VISIBLE_DEVICES": "3,1", "RENUMBERS": "1"}, [3, 3, 1, 1]),
        ("hopper, 6, workers=3", {"CUDA_VISIBLE_DEVICES": "0, 1,2,-1,3"}, [0, 0, 1, 1, 2, 2]),
        ("hopper, 2", {"CUDA_VISIBLE_DEVICES": "3,1", "MUJOCO_EGL_DEVICE_ID": "1"}, [1, 1]),
        ("hopper, 2", {"CUDA_VISIBLE_DEVICES": ""}, [0, 0]),
        slow("walker, 2, vector_kwargs={'context': 'forkserver'}", {"CUDA_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        slow("walker, 2, vector_kwargs={'context': 'fork'}", {"CUDA_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        slow("lift, 2, vector_kwargs={'context': 'forkserver'}", {"CUDA_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        slow(
            "lift, 1, vector_kwargs={'context': 'forkserver'}, render_gpu_device_id=3",
            {"CUDA_VISIBLE_DEVICES": "0,3"},
            [1],
        ),
    ],
)
def test_workers_are_spread_over_the_named_gpus(tmp_path, four_gpus, call, variables, expected):
    paths = {"PYTHONPATH": f"{ROOT}/build/robots:{ROOT}/build/old-mujoco"} if "lift" in call else {}
    out, _ = run_script(tmp_path, SCRIPT.replace("CALL", call), four_gpus | variables | paths)
    assert json.loads(out.splitlines()[-1]) == expected


def test_mesa_alone_still_draws(tmp_path):
    variables = {"MUJOCO_GL": "egl", "CUDA_VISIBLE_DEVICES": "5"}
    assert run_script(tmp_path, SCRIPT.replace("CALL", "hopper, 2"), variables)[0] == "[-1, -1]\n"


def test_the_doctor_shows_the_mapping(four_gpus):
    out, _ = finish(
        start(["-m", "envring", "doctor", "CartPole-v1"], None, four_gpus | {"CUDA_VISIBLE_DEVICES": "3,1"})
    )
    assert "CUDA device 3 is EGL device 2, and draws for part 1 of 2" in out and "CUDA device 1 is EGL device 3" in out
