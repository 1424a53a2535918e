"""envring doctor: reports what works on this machine, and the remedy for what does not."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import logging
import os
import platform
import resource
import sys
import textwrap
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym

import envring
from envring import _client, _core
from envring._bench import contenders
from envring._cli import resuming
from envring._envs.families import built_in
from envring._envs.families.mujoco import drawing, gpus
from envring._envs.graphics import devices
from envring._envs.stack.explaining import Stack
from envring._shared import errors
from envring._video import ffmpeg


class Finding(NamedTuple):
    text: str
    remedy: str = ""
    fatal: bool = False
    details: str = ""


def _versions() -> Iterator[Finding]:
    yield Finding(f"envring {envring.__version__}, Python {platform.python_version()}, Linux {platform.release()}")
    wanted = {
        "gymnasium": "",
        "numpy": "",
        "mujoco": "MuJoCo envs",
        "ale-py": "Atari",
        "box2d": "Box2D envs",
        "stable-baselines3": "envring.sb3",
        "ray": "envring.ray",
    }
    for package, purpose in wanted.items():
        try:
            yield Finding(f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            name = f"'gymnasium[{package}]'" if package in ("mujoco", "box2d") else package
            yield Finding(f"{package} is not installed", f"For {purpose}: pip install {name}")


def _try_env(env: str, backend: str) -> tuple[list[Stack], str]:
    """Returns its layers, and its explain()."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with contextlib.closing(envring.make_vec(contenders.target(env), backend=backend)) as envs:
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())
            return envs._pool.stacks(), envs.explain()


def _verdict_on(env: str, was_asked_for: bool) -> Finding:
    try:
        (stack,), explanation = _try_env(env, "auto")
    except Exception as error:
        remedy = (
            "Check the id, function or path. If a package registers the id, install it and name it first, "
            "as in ale_py:ALE/Pong-v5."
        )
        if isinstance(error, gym.error.DependencyNotInstalled):
            remedy = "Install the package that the message names."
        return Finding(f"cannot be made: {error}", remedy, was_asked_for)
    details = explanation if was_asked_for else ""
    in_python = [row for row in stack if row.reason]
    if not in_python:
        return Finding("native", details=details)
    cause = in_python[-1].reason.removeprefix(env).lstrip(": ")
    if contenders.ABROAD in env:
        return Finding("it resets and steps", details=details)
    return Finding(cause, " ".join(["That layer runs in Python.", in_python[-1].remedy]).strip(), details=details)


def _envs(asked: list[str]) -> Iterator[Finding]:
    logging.getLogger("envring").disabled = True  # it would give each reason a second time
    try:
        _try_env("CartPole-v1", "python")
    except Exception as error:
        yield Finding(f"no env runs: {error}", "Install envring again, in this environment.", fatal=True)
        return
    groups: dict[Finding, list[str]] = {}
    for env in asked or sorted(built_in.ids() & gym.registry.keys()):
        groups.setdefault(_verdict_on(env, bool(asked)), []).append(env)
    for finding, ids in groups.items():
        names = ", ".join(ids)
        yield finding._replace(text=f"{names}: {finding.text}" if finding.text != "native" else f"native: {names}")
    if not asked:
        yield Finding("Atari, Box2D and toy-text ids can be native too: name one to check it. Others run in Python.")


def _cores() -> Iterator[Finding]:
    usable, allowed, present = _core.usable_cores(), len(os.sched_getaffinity(0)), os.cpu_count() or 1
    remedy = "Raise the cgroup's CPU quota (docker run --cpus)." if usable < allowed else ""
    remedy = remedy or ("Widen the affinity mask (taskset, or the job's CPUs)." if allowed < present else "")
    yield Finding(f"{usable} usable, of {allowed} in the affinity mask and {present} in the machine", remedy)


def _drawing() -> Iterator[Finding]:
    if importlib.util.find_spec("pygame") is None:
        yield Finding("classic-control and Box2D envs cannot draw", "pip install 'gymnasium[classic-control]'")
    if importlib.util.find_spec("mujoco") is None:
        return
    chosen = os.environ.get("MUJOCO_GL") or ("glfw" if os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY") else "")
    if working := next(filter(drawing.works, [chosen.lower()]), None) if chosen else drawing.headless_backend():
        yield Finding(f"MuJoCo draws with {working}")
        if working == "egl":
            yield from _gpus()
    else:
        remedy = f"Install EGL or OSMesa ({drawing.GL_PACKAGES})."
        if chosen:
            remedy = "Unset MUJOCO_GL and DISPLAY, so that envring chooses, and run this again."
        yield Finding(f"MuJoCo cannot draw with {chosen or 'EGL or OSMesa'}", remedy)


def _gpus() -> Iterator[Finding]:
    if name := next(filter(os.environ.get, gpus.CHOICES), None):
        yield Finding(f"all workers draw on the device that {name} names", f"To spread them over GPUs, unset {name}.")
        return
    visible, named = devices.visible(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    for share, device in enumerate(visible, 1):
        envs = f"part {share} of {len(visible)} of each pool" if len(visible) > 1 else "all workers"
        yield Finding(f"CUDA device {device.name} is EGL device {device.place}, and draws for {envs}")
    if not named:
        yield Finding("CUDA_VISIBLE_DEVICES is not set, so all workers draw on the library's first device")
    elif len(visible) <= named.count(","):
        remedy = "Name the GPUs by their numbers, and check that NVIDIA's EGL library is installed."
        yield Finding(f"EGL has {len(visible)} of the devices in CUDA_VISIBLE_DEVICES={named}", remedy)


def _encoders() -> Iterator[Finding]:
    try:
        encoder = ffmpeg.choose()
    except errors.Error as error:
        yield Finding("no video", str(error))
        return
    remedy = "" if "264" in encoder.name else "For H.264, unset ENVRING_VIDEO_ENCODER and IMAGEIO_FFMPEG_EXE."
    yield Finding(f"clips use {encoder.name}, through {encoder.program}", remedy)


def _raising(name: str, value: object) -> str:
    return (
        f"Raise `{name}` to {value} in /etc/security/limits.conf or with docker run --ulimit, "
        f"or set systemd's Limit{name.upper()}=."
    )


def _limits() -> Iterator[Finding]:
    memory = _core.available_memory() / 2**30
    yield Finding(
        f"{memory:.1f} GiB of memory is available", "Free some, or raise the cgroup's limit." if memory < 1 else ""
    )
    for limit, what, least, name in (
        (resource.RLIMIT_NOFILE, "open files, of which the server needs about three a worker", 4096, "nofile"),
        (resource.RLIMIT_NPROC, "processes and threads", 1024, "nproc"),
    ):
        most = resource.getrlimit(limit)[limit == resource.RLIMIT_NOFILE]
        remedy = f"That is too few for many workers. {_raising(name, least)}" if 0 <= most < least else ""
        yield Finding(f"{most if most >= 0 else 'unlimited'} {what}", remedy)
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        yield Finding(
            "the size of files is limited, and large infos and frames use a sparse one", _raising("fsize", "unlimited")
        )


def _daemon() -> Iterator[Finding]:
    address = _client.daemon_address()
    try:
        yield Finding(f"running at {address}, with {len(_client.server_stats(address)['pools'])} pools")
    except errors.ServerGone:
        yield Finding(f"none at {address}; only named pools need `envring serve`")
    except errors.Error as error:
        yield Finding(str(error), "Set ENVRING_SOCKET to a path of your own.")


def _resuming(env: str) -> Iterator[Finding]:
    remedy = "docs/snapshots.md says what is saved, and how to save the rest with envring_save() and envring_load()."
    try:
        is_alike, text = resuming.trial(env)
    except envring.Error as error:
        is_alike, text = False, str(error)
    except Exception as error:
        remedy = "Mend that error, and run this again."
        is_alike, text = False, f"{type(error).__name__}: {error}"
    yield Finding(f"{env}: {text}", "" if is_alike else remedy, not is_alike)


def doctor(arguments: argparse.Namespace) -> None:
    sys.path.append(os.getcwd())
    if arguments.python:
        if not (arguments.ids or arguments.resume):
            raise ValueError("--python needs an env to try in that interpreter")
        abroad = contenders.ABROAD + arguments.python
        arguments.ids = [env + abroad for env in arguments.ids]
        arguments.resume = arguments.resume and arguments.resume + abroad
    sections = {
        "Versions": _versions(), "Envs": _envs(arguments.ids), "Cores": _cores(), "Drawing": _drawing(),
        "Video": _encoders(), "Limits": _limits(), "Daemon": _daemon(),
    }  # fmt: skip
    if arguments.resume:
        sections = {"Resuming": _resuming(arguments.resume)}
    fatal = False
    for title, findings in sections.items():
        print(title, flush=True)
        for finding in findings:
            print(f"  {'FAIL' if finding.fatal else 'note' if finding.remedy else 'ok':5}{finding.text}", flush=True)
            if finding.remedy:
                print(f"       -> {finding.remedy}", flush=True)
            if finding.details:
                print(textwrap.indent(finding.details, " " * 7), flush=True)
            fatal |= finding.fatal
    sys.exit(int(fatal))
