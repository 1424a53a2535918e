"""Starts a pool's template, and asks a server for the pool."""

import contextlib
import dataclasses

import cloudpickle

from envring import _client
from envring._core import Backend
from envring._pool import surroundings
from envring._pool.options import Options
from envring._server.entry import Launcher, TemplateProcess
from envring._shared import errors
from envring._shared.pickling import Courier
from envring._shared.programs import SERVER
from envring._shared.source import EXISTING, Source
from envring._shared.start import Start

# The template is None unless it ends with the handle.
Opened = tuple[_client.Handle, Courier, TemplateProcess | None]


def _create(request: _client.Request, source: Source, options: Options, launcher: Launcher, rehearses: bool) -> Opened:
    socket, template, courier = launcher.start(rehearses)
    try:
        handle = _client.create(request, socket.detach(), SERVER, options, courier)
    except BaseException:
        template.reap(patience=0.5 if options.name is None else 9)
        raise
    if source.recipe is None and (facts := handle.describe())["built_twice"]:
        workers = "" if options.workers else f" and workers={len(source)}"
        errors.warn(
            "envring has run some env functions a second time, in new workers: "
            f"{facts['refusal'] or 'a later env cannot share a process as env 0 can'}. "
            f'To run each once, pass backend="python"{workers}.'
        )
    if options.name is None:
        return handle, courier, template
    template.leave()
    return handle, courier, None


def _rehearse(source: Source) -> None:
    """Builds and closes env 0 in the trainer, as Gymnasium does. See envring._server.rehearsal."""
    # The function has worked in a worker, so an error is only about this process, such as a thread that may not set
    # signal handlers.
    with contextlib.suppress(Exception):
        source[0]().close()
    errors.warn(
        "envring has run env 0's function once more than Gymnasium would. The function uses a global random "
        "generator or sets a signal's handler, so it had to run in the trainer too, as it does there. The results "
        "are Gymnasium's. To avoid the extra run, do that in reset() and not while the env is built."
    )


@surroundings.starting()
def open_pool(source: Source, options: Options, start: Start) -> Opened:
    start, courier = (
        dataclasses.replace(
            start.resolved(),
            restarts=options.restarts,
            shapes_workers=bool(options.workers or options.max_worker_memory),
        ),
        Courier(),
    )
    if source is EXISTING:
        return _client.attach(options.name, "", options, courier), courier, None
    if len(source) == 0:
        raise ValueError("a pool needs at least one env, and `env_fns` is empty")
    is_plugin = source.recipe is not None and _client.is_plugin_path(source.recipe[0])
    if is_plugin and options.wanted == Backend.Python:
        raise ValueError('a plug-in is a native env, so it cannot run with backend="python"')
    request = _client.Request(options, len(source), not is_plugin)
    if source.recipe is not None and (is_plugin or options.name is not None):
        request.set_recipe(*source.recipe, cloudpickle.dumps)
    elif options.name is not None:
        request.set_settings(source.fingerprint())
    if options.name is not None:
        with contextlib.suppress(errors.NoSuchPool):
            return _client.attach(options.name, request.settings, options, courier), courier, None
    if is_plugin:
        return _client.create(request, -1, SERVER, options, courier), courier, None

    request.forget_recipe()  # the template gets the envs itself, however large they are
    shares = source.shares_objects()
    request.together = shares and options.wanted != Backend.Native and options.workers is None
    workers = min(len(source), options.workers or len(source))
    launcher = Launcher(source, start, workers, options.name is not None)
    if start.rehearses and not shares and options.name is None:
        with contextlib.suppress(errors.RehearsalNeeded):
            return _create(request, source, options, launcher, rehearses=True)
        _rehearse(source)
    return _create(request, source, options, launcher, rehearses=False)
