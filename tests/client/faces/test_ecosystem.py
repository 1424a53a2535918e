"""rl-zoo, Atari and PyBullet, as their users run them."""

import zipfile

import pytest
from helpers import ROOT, envring_command, finish, run_script, start

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("flags", [[], ["--vec-env", "subproc"]])
def test_the_zoo_goes_native_and_ends_with_the_same_weights(tmp_path, flags):
    (tmp_path / "spy.py").write_text(
        "from rl_zoo3.exp_manager import ExperimentManager as M\ncreate = M.create_envs\n"
        "def spy(*a, **k):\n    envs = create(*a, **k)\n"
        "    print('backend', getattr(envs.unwrapped, 'backend', None)); return envs\n"
        "M.create_envs = spy"
    )
    command = [
        "-m", "rl_zoo3.train", "--algo", "ppo", "--env", "HalfCheetah-v4", *flags, "--seed", "1",
        "-n", "512", "--eval-freq", "-1", "--env-kwargs", "max_episode_steps:100", "--gym-packages", "spy",
        "-params", "n_envs:2", "n_steps:128", "n_epochs:2",
    ]  # fmt: skip
    assert "backend native" in envring_command("run", *command, "-f", "ours", cwd=tmp_path)[0]
    assert "backend None" in finish(start([*command, "-f", "theirs"], tmp_path))[0]
    ours, theirs = (
        zipfile.ZipFile(next((tmp_path / folder).rglob("*.zip"))).read("policy.pth") for folder in ("ours", "theirs")
    )
    assert ours == theirs


def test_an_unedited_single_file_ppo_goes_native_and_ends_with_the_same_weights(tmp_path):
    script = ROOT / "tests/single_file_ppo.py"
    ours, said = envring_command("run", script, cwd=tmp_path)
    theirs = finish(start([script], tmp_path))[0]
    assert ours.split() == ["native", *theirs.split()[1:]] and int(theirs.split()[1]) > 4
    assert said.endswith("envring: replaced SyncVectorEnv\n")


def test_run_warns_if_it_has_replaced_nothing(tmp_path):
    (tmp_path / "idle.py").write_text("import gymnasium")
    assert "warning: nothing was replaced" in envring_command("run", "idle.py", cwd=tmp_path)[1]


@pytest.mark.parametrize(
    ("module", "env_id", "keywords"),
    [
        # With a limit of 12, some episodes end by themselves on their last step.
        ("rl_zoo3.gym_patches", "CartPole-v1", "dict(env_kwargs={'max_episode_steps': 12})"),
        ("ale_py", "PongNoFrameskip-v4", "dict(wrapper_class=AtariWrapper, env_kwargs={'max_episode_steps': 200})"),
        ("pybullet_envs_gymnasium", "HalfCheetahBulletEnv-v0", "dict(env_kwargs={'max_episode_steps': 50})"),
    ],
)
def test_what_an_import_registered_or_patched_holds_in_the_workers(tmp_path, module, env_id, keywords):
    out, _ = run_script(
        tmp_path,
        f"""
        import {module}
        from compare import play_sb3
        from stable_baselines3.common import env_util, vec_env
        from stable_baselines3.common.atari_wrappers import AtariWrapper
        from envring.sb3 import make_vec_env
        for backend in ("auto", "python") if "CartPole" in "{env_id}" else ("auto",):
            ours = make_vec_env("{env_id}", 3, backend=backend, vec_env_cls=vec_env.SubprocVecEnv, **{keywords})
            theirs = env_util.make_vec_env(
                "{env_id}", 3, vec_env_cls=vec_env.SubprocVecEnv, vec_env_kwargs=dict(start_method="fork"), **{keywords}
            )
            assert play_sb3(ours, theirs, 200, seed=3)
            print("backend", ours.backend)
        """,
    )
    assert ("backend native" in out) == ("Bullet" not in env_id)
