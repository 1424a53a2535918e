"""A restored pool goes on as the one that never stopped."""

import struct
import zlib

import envring
import envring.sb3
import gymnasium as gym
import mujoco
import numpy as np
import pytest
from compare import assert_same, play
from envring._envs.families import built_in
from gymnasium.vector import AutoresetMode
from helpers import PROBE_ENV, ROOT, run_script, slow

FIXTURES = ROOT / "tests/fixtures"


def resealed(snapshot, old, new):
    assert old in snapshot and len(old) == len(new)
    body = new.join(snapshot[24:].rsplit(old, 1))  # in the last env
    return snapshot[:12] + struct.pack("<IQ", zlib.crc32(body), len(body)) + body


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [
        # The quick tests have each env in one mode.
        (env_id, mode) if row % 3 == column else slow(env_id, mode)
        for row, env_id in enumerate(sorted(built_in.ids() - {"Table-v0"}))
        for column, mode in enumerate(AutoresetMode)
    ],
)
def test_a_thousand_steps_after_a_restore_are_the_same(own, env_id, mode):
    keywords = {"autoreset_mode": mode, "backend": "native", "max_episode_steps": 45}
    first, second = (own(envring.make_vec(env_id, 2, workers=workers, **keywords)) for workers in (1, 2))
    first.reset(seed=5)
    # One env is then at the very end of an episode, unless it fell earlier, and the other in the middle of one.
    play(first, 20)
    first.reset(options={"reset_mask": np.array([False, True])})
    results, ended = play(first, 25)
    assert_same(second.restore(first.snapshot()), results[-1][0])
    expected = play(first, 1000, ended)[0]
    assert sum(result[3].sum() + result[2].sum() for result in expected if len(result) == 5) > 20
    assert_same(play(second, 1000, ended)[0], expected)
    assert_same(second.reset(), first.reset())


@pytest.mark.slow
def test_monitors_episode_goes_on_in_another_process(own, tmp_path):
    envs = own(envring.sb3.make_vec_env("Pendulum-v1", 2, seed=0, vec_env_cls=envring.sb3.SubprocVecEnv))
    envs.reset()
    for _ in range(150):
        envs.step(np.ones((2, 1), np.float32))
    (tmp_path / "saved").write_bytes(envs.snapshot())
    infos = [envs.step(np.ones((2, 1), np.float32))[3] for _ in range(50)][-1]
    out, _ = run_script(
        tmp_path,
        """
        import numpy as np, envring.sb3
        envs = envring.sb3.make_vec_env("Pendulum-v1", 2, vec_env_cls=envring.sb3.SubprocVecEnv)
        envs.restore(open("saved", "rb").read())
        episode = [envs.step(np.ones((2, 1), np.float32))[3] for _ in range(50)][-1][1]["episode"]
        print(episode["r"], episode["l"])
        """,
    )
    assert out.split() == [str(infos[1]["episode"]["r"]), "200"]


def test_a_bad_snapshot_is_refused_with_the_cause_and_changes_nothing(own):
    def snapshot_of(env_id="Hopper-v5", n=2, **keywords):
        envs = own(envring.make_vec(env_id, n, **keywords))
        envs.reset(seed=1)
        play(envs, 3)
        return envs.snapshot()

    good = snapshot_of()
    envs, untouched = (own(envring.make_vec("Hopper-v5", 2, autoreset_mode="SameStep")) for _ in range(2))
    for pool in (envs, untouched):
        pool.reset(seed=9)
        pool.set_parameters(gravity=[0, 0, -3])
    for bad, cause in [
        *((good[:length], "truncated") for length in (0, 5, 23, 24, len(good) - 1)),
        (good + b"\n", "corrupted"),
        (good[:900] + bytes([good[900] ^ 1]) + good[901:], "checksum"),
        (b"\x80\x04 a pickle", "not one of envring's"),
        (good[:8] + b"\x04" + good[9:], "version 4.*upgrade"),
        (snapshot_of("Walker2d-v5"), "2 envs of Walker2d-v5.*2 envs of Hopper-v5"),
        (snapshot_of(n=3), "3 envs.*2 envs"),
        (snapshot_of(frame_skip=3), "frame_skip=3.*has 4"),
        (snapshot_of(max_episode_steps=3), "autoreset mode"),
        (resealed(good, b"qvel", b"qvex"), "env 1: the saved 'qvel' does not fit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            envs.restore(bad)
        assert_same(play(envs, 9), play(untouched, 9))
    with pytest.raises(TypeError, match="bytes"):
        envs.restore("snapshot.bin")


def test_a_kwarg_that_only_one_side_was_given_is_named(own):
    first, second = (
        own(envring.make_vec(PROBE_ENV, length=9)),
        own(envring.make_vec(PROBE_ENV, render_mode="rgb_array")),
    )
    first.reset()
    with pytest.warns(RuntimeWarning, match="only one of .* 'length'") as said:
        second.restore(first.snapshot())
    assert len(said) == 1


def test_a_snapshot_needs_envs_that_were_reset_and_are_at_rest(own):
    with pytest.raises(envring.Error, match=r"reset\(\)"):
        own(envring.make_vec("CartPole-v1", backend="python")).snapshot()
    envs = own(envring.make_vec(PROBE_ENV, 2))
    with pytest.raises(envring.Error, match=r"reset\(\)"):
        envs.snapshot()
    envs.reset()
    snapshot = envs.snapshot()
    envs.send(np.array([0]), [1])
    for call in (envs.snapshot, lambda: envs.restore(snapshot)):
        with pytest.raises(ValueError, match="env 1 has a step pending"):
            call()
    assert envs.recv()[-1].tolist() == [1]


@pytest.mark.venv_only
def test_one_from_another_mujoco_opens_with_a_warning(own, tmp_path):
    script = "import envring; e = envring.make_vec('Ant-v5', 2); e.reset(); open('saved', 'wb').write(e.snapshot())"
    run_script(tmp_path, script, {"PYTHONPATH": str(ROOT / "build/old-mujoco")})
    envs = own(envring.make_vec("Ant-v5", 2))
    with pytest.warns(
        RuntimeWarning, match=f"MuJoCo 3.3.7 and this is MuJoCo {mujoco.__version__}.*may differ"
    ) as said:
        envs.restore((tmp_path / "saved").read_bytes())
    assert len(said) == 1 and np.isfinite(play(envs, 5)[0][-1][0]).all()


@pytest.mark.filterwarnings("ignore:the snapshot is from MuJoCo")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5"])
def test_version_1_opens(own, env_id):
    """Each fixture is of two envs, after reset(seed=7) and play(envs, 12)."""
    ours, theirs = own(envring.make_vec(env_id, 2)), own(gym.make_vec(env_id, 2, "sync"))
    theirs.reset(seed=7)
    expected = [play(theirs, 12)[0][-1][0]] + [result[0] for result in play(theirs, 40)[0]]
    got = [ours.restore((FIXTURES / f"snapshot-v1-{env_id}.bin").read_bytes())]
    got += [result[0] for result in play(ours, 40)[0]]
    exact = env_id == "CartPole-v1"  # the other depends on MuJoCo's version
    np.testing.assert_allclose(got, expected, rtol=0, atol=0 if exact else 1e-3)
