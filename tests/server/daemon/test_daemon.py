"""envring serve: named pools, who gets in, and the commands that watch and stop it."""

import json
import os
import socket
import struct
import subprocess

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import psutil
import pytest
from compare import play_gymnasium, play_sb3
from envring import _client
from helpers import ROOT, envring_command, resources, start_script, wait_until, wait_until_gone, worker_pids
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.monitor import Monitor
from toy_envs import HANG, Faulty

PROTOCOL = 11  # as in proto/layout.h

FIXTURE = ROOT / "tests/fixtures/config-v1.toml"


def pools():
    return {pool["name"]: pool for pool in _client.server_stats(_client.daemon_address())["pools"]}


def test_either_face_attaches_to_the_pools_of_a_config_file(serve, own, socket_path, tmp_path):
    (tmp_path / "pools.toml").write_text(FIXTURE.read_text())
    serve("pools.toml", "--socket", socket_path)
    cheetah = {"ctrl_cost_weight": 0.25, "max_episode_steps": 10}
    for name, env_id, n, kwargs, backend in [
        ("cheetahs", "HalfCheetah-v5", 4, cheetah, "native"),
        ("landers", "LunarLander-v3", 2, {}, "python"),
    ]:
        envs = own(envring.attach(name, autoreset_mode="SameStep"))
        assert envs.backend == backend
        assert play_gymnasium(envs, own(gym.make_vec(env_id, n, "sync", {"autoreset_mode": "SameStep"}, **kwargs)), 150)
        envs.close()
        envs = own(envring.sb3.attach(name))
        assert envs.env_is_wrapped(Monitor) == [True] * n
        theirs = env_util.make_vec_env(
            env_id, n, env_kwargs=kwargs, vec_env_cls=vec_env.SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
        )
        assert play_sb3(envs, own(theirs), 150)
        envs.close()
    own(envring.make_vec("HalfCheetah-v5", 4, name="cheetahs", workers=2, **cheetah))
    assert "held by" in (tmp_path / "envring.log").read_text()


def test_a_named_pool_keeps_its_envs_for_the_next_trainer(serve, own):
    serve()
    first = own(envring.make_vec(Faulty, 2, name="warm", length=9))
    first.set_attr("bonus", 100)
    pids = worker_pids(first)
    with pytest.raises(envring.Error, match=f"held by pid {os.getpid()}"):
        envring.attach("warm")
    first.close()
    for other in ({"length": 8}, {"length": 9, "workers": 1}):
        with pytest.raises(ValueError, match="other settings"):
            envring.make_vec(Faulty, 2, name="warm", **other)
    with pytest.raises(envring.Error, match=r"no pool called 'cold'.*warm"):
        envring.attach("cold")
    second = own(envring.make_vec(Faulty, 2, name="warm", length=9))
    with pytest.raises(gym.error.ResetNeeded):
        second.step([0, 0])
    second.reset()
    assert list(second.step([0, 0])[1]) == [101, 101] and worker_pids(second) == pids


def test_a_pool_outlives_its_maker_and_replaces_workers_that_were_lost_meanwhile(serve, own, tmp_path):
    serve()
    maker = start_script(
        tmp_path,
        f"""
        import envring, toy_envs
        envs = envring.make_vec(toy_envs.Faulty, 3, name="left")
        envs.reset()
        envs.step([{HANG}, 0, 0])
        """,
    )
    wait_until((tmp_path / "hanging").exists)
    maker.kill()
    maker.communicate(timeout=10)  # so the pool does not hold its pipes
    psutil.Process(pools()["left"]["workers"][1]["pid"]).kill()
    envs = own(envring.attach("left"))
    envs.reset()
    assert list(envs.step([0, 0, 0])[1]) == [1, 1, 1]
    assert [worker["restarts"] for worker in envs.stats()["workers"]] == [1, 1, 0]


def test_only_an_idle_pool_expires(serve, own):
    serve("--idle-timeout", "200ms")
    held = own(envring.make_vec("CartPole-v1", 2, name="held"))
    envring.make_vec("CartPole-v1", 2, name="idle").close()
    wait_until(lambda: list(pools()) == ["held"])
    held.reset()


def test_sigterm_closes_every_env_and_removes_the_socket(serve, own, tmp_path, socket_path):
    daemon = serve()
    envs = own(envring.AsyncVectorEnv([lambda i=i: Faulty(closed_file=f"closed{i}") for i in range(2)], name="open"))
    os.remove("closed0")  # of the env that was built in the trainer
    workers = [psutil.Process(pid) for pid in worker_pids(envs)]
    daemon.close()
    assert daemon.process.returncode == 0 and len(list(tmp_path.glob("closed*"))) == 2
    assert os.listdir(os.path.dirname(socket_path)) == []
    wait_until_gone(workers)
    with pytest.raises(envring.ServerGone, match="stopped"):
        envs.reset()


def test_it_refuses_a_live_daemon_and_replaces_a_dead_one(serve, own, socket_path):
    with pytest.raises(envring.ServerGone, match="envring serve"):
        envring.attach("any")
    first = serve()
    assert f"already running at {socket_path} (pid {first.process.pid})" in envring_command("serve", status=1)[1]
    envs = own(envring.make_vec("CartPole-v1", 2, name="doomed"))
    workers = [psutil.Process(pid) for pid in worker_pids(envs)]
    first.process.kill()
    wait_until_gone(workers)
    with pytest.raises(envring.ServerGone):
        envs.reset()
    assert os.path.exists(socket_path)
    serve()
    assert pools() == {}


def test_the_socket_is_private_and_no_other_file_is_touched(serve, tmp_path, socket_path):
    serve()
    assert (os.stat(os.path.dirname(socket_path)).st_mode & 0o777, os.stat(socket_path).st_mode & 0o777) == (
        0o700,
        0o600,
    )
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    assert "directory of your own" in envring_command("serve", "--socket", "open/s", cwd=tmp_path, status=1)[1]
    (tmp_path / "notes").write_text("mine")
    assert "not a socket" in envring_command("serve", "--socket", "notes", cwd=tmp_path, status=1)[1]
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can be another user")
def test_both_ends_refuse_another_user(serve, socket_path):
    serve()
    folder = os.path.dirname(socket_path)
    for path in (os.path.dirname(folder), folder, socket_path):
        os.chmod(path, 0o777)
    with socket.socket(socket.AF_UNIX) as raw:
        os.seteuid(65534)
        try:
            raw.connect(socket_path)
            with pytest.raises(envring.Error, match="belongs to user 0"):
                envring.attach("any")
        finally:
            os.seteuid(0)
        assert b"belongs to another user" in raw.recv(4096)


def test_silent_slow_and_rude_clients_delay_nobody(serve, own, socket_path, tmp_path):
    (tmp_path / "limits.toml").write_text("[server]\nmax_connections = 6\nmax_pools = 1")
    daemon = serve("limits.toml")
    before = resources(daemon.process.pid)

    def client(data):
        raw = own(socket.socket(socket.AF_UNIX))
        raw.connect(socket_path)
        raw.sendall(data)
        return raw

    assert b"does not speak" in client(b"GET / HTTP/1.1\r\n\r\n").recv(4096)
    assert b"over the limit" in client(struct.pack("4sIII", b"ENVR", PROTOCOL, 2**31, 0)).recv(4096)
    assert b"different versions" in client(struct.pack("4sIII", b"ENVR", PROTOCOL - 1, 0, 0)).recv(4096)
    idlers = [client(data) for data in [b"", b"EN", struct.pack("4sIII", b"ENVR", PROTOCOL, 100, 0)] * 4]
    envs = own(envring.make_vec("CartPole-v1", 2, name="served"))
    envs.reset()
    with pytest.raises(envring.Error, match="limit of 1 pools"):
        envring.make_vec("CartPole-v1", 2, name="extra")
    for raw in (envs, *idlers):
        raw.close()
    envring_command("stop", "served")
    wait_until(lambda: resources(daemon.process.pid) == before)


def test_ps_prometheus_and_stop_see_private_pools_and_the_daemons(serve, own, tmp_path):
    daemon = serve()
    named = own(envring.make_vec("CartPole-v1", 3, name='a "pool"'))
    private = own(envring.make_vec(Faulty, 2))
    named.reset()
    named.step(np.zeros(3, int))
    listed = {
        pool["env"]: pool
        for pool in json.loads(envring_command("ps", "--json")[0])
        if pool["trainer_pid"] == os.getpid()
    }
    assert listed["CartPole-v1"]["steps"] == 3
    assert [worker["pid"] for worker in listed["Faulty"]["workers"]] == worker_pids(private)
    table = envring_command("ps")[0]
    assert all(str(word) in table for word in ('a "pool"', "Faulty", *worker_pids(private)))
    envring_command("ps", "--prometheus", "pools.prom", cwd=tmp_path)
    assert 'envring_steps_total{pool="a \\"pool\\"",env="CartPole-v1"} 3\n' in (tmp_path / "pools.prom").read_text()

    assert "no pool 'other'" in envring_command("stop", "other", status=1)[1]
    for envs, pool in ((private, listed["Faulty"]), (named, listed["CartPole-v1"])):
        envring_command("stop", pool["id"])
        with pytest.raises(envring.ServerGone, match="envring stop"):
            envs.reset()
    envring_command("stop")
    assert daemon.process.wait(5) == 0


def test_top_draws_on_a_terminal(own, tmp_path):
    own(envring.make_vec("Pendulum-v1", 2))
    screen, terminal = os.openpty()
    top = start_script(
        tmp_path,
        "import sys, envring._cli; sys.argv[1:] = ['top']; envring._cli.main()",
        {"TERM": "xterm"},
        stdout=terminal,
        stderr=subprocess.STDOUT,
    )
    shown = b""
    try:
        while b"Pendulum-v1" not in shown:
            shown += os.read(screen, 4096)
    finally:
        top.kill(), top.wait(), os.close(screen), os.close(terminal)
    assert b"envring top" in shown


def test_ps_shows_escape_codes_as_text(own):
    own(envring.make_vec(type("Red\x1b[31m\x9b", (Faulty,), {})))
    table = envring_command("ps")[0]
    assert r"Red\x1b[31m\x9b" in table and table.replace("\n", "").isprintable()


def test_ping_says_whether_a_daemon_answers(serve):
    envring_command("serve", "--ping", status=1)
    serve()
    envring_command("serve", "--ping")
