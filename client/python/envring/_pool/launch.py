"""Starts a pool's template, and asks a server for the pool."""

import contextlib
import dataclasses
import pickle
import shlex

import cloudpickle

from envring import _client
from envring._core import Backend
from envring._pool import surroundings
from envring._pool.options import Options
from envring._pool.trainer_builds import build_in_trainer
from envring._server.entry import TemplateProcess, start_template
from envring._shared import errors
from envring._shared.origin import Origin
from envring._shared.pickling import Courier
from envring._shared.programs import SERVER
from envring._shared.source import EXISTING, Source
from envring._shared.start import Start

# The template is None unless it ends with the handle.
Opened = tuple[_client.Handle, Courier, TemplateProcess | None]


def _create(request: _client.Request, source: Source, options: Options, start: Start) -> Opened:
    workers = min(len(source), options.workers or len(source))
    socket, template, courier = start_template(source, start, workers, options.name is not None)
    try:
        handle = _client.create(request, socket.detach(), SERVER, options, courier)
    except BaseException:
        template.reap(patience=0.5 if options.name is None else 9)
        raise
    if source.recipe is None and handle.describe()["built_twice"]:
        own_workers = "" if options.workers else f" and workers={len(source)}"
        errors.warn(
            "envring has run some env functions a second time, in new workers: "
            "env 0 was no guide to where the others can run. "
            f'To run each once, pass backend="python"{own_workers}.'
        )
    if options.name is None:
        return handle, courier, template
    template.leave()
    return handle, courier, None


def _reuse(request: _client.Request, options: Options, origin: Origin, courier: Courier) -> _client.Handle:
    handle = _client.attach(options.name, request.settings, options, courier)
    recorded = handle.describe()["origin"]
    if difference := recorded and origin.difference_from(pickle.loads(recorded)):
        handle.close(None, None)
        raise ValueError(
            f"the pool {options.name!r} runs older code: {difference} since it was made. End it with "
            f"`envring stop {shlex.quote(options.name or '')}` to get the new code, or take it as it is with attach()."
        )
    return handle


@surroundings.starting()
def open_pool(source: Source, options: Options, start: Start) -> Opened:
    start = dataclasses.replace(start.resolved(), shapes_workers=bool(options.workers or options.max_worker_memory))
    courier = Courier()
    if source is EXISTING:
        return _client.attach(options.name, "", options, courier), courier, None
    if len(source) == 0:
        raise ValueError("a pool needs at least one env, and `env_fns` is empty")
    is_plugin = source.recipe is not None and not source.is_foreign and _client.is_plugin_path(source.recipe[0])
    if is_plugin and options.wanted == Backend.Python:
        raise ValueError('a plug-in is a native env, so it cannot run with backend="python"')
    request = _client.Request(options, len(source), not is_plugin)
    if source.recipe is not None and (is_plugin or options.name is not None):
        request.set_recipe(*source.recipe, cloudpickle.dumps)
    elif options.name is not None:
        request.set_settings(source.fingerprint())
    if options.name is not None:
        start = dataclasses.replace(start, origin=Origin.of(source))
        with contextlib.suppress(errors.NoSuchPool):
            return _reuse(request, options, start.origin, courier), courier, None
    if is_plugin:
        return _client.create(request, -1, SERVER, options, courier), courier, None

    request.forget_recipe()  # the template gets the envs itself, however large they are
    request.together = source.shares_objects() and options.wanted != Backend.Native and options.workers is None
    if start.trainer_builds and not source.is_foreign:
        build_in_trainer(source, start.trainer_builds)
    return _create(request, source, options, start)
