"""The vector envs of a run: the one that it trains on, and all that its callbacks hold or name.

Those that are there at the start are restored in place. One that a callback makes later is made again, from its class
and its constructor's arguments.
"""

import inspect
from collections.abc import Iterable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from envring._envs.saving import graphs, reach
from envring._shared import errors
from envring.sb3._checkpoints.pools import Pool
from envring.sb3._layers import layers_of

_OF_THE_CALL = ("globals", "locals", "model", "parent")


def records_video(wrapper: VecEnv) -> bool:
    return hasattr(type(wrapper), "_capture_frame")


def _distinct(objects: Iterable[Any]) -> list[Any]:
    return list({id(obj): obj for obj in objects}.values())


def _can_be_made(layer: Any) -> bool:
    return not records_video(layer) if isinstance(layer, VecEnvWrapper) else "_made_with" in vars(layer)


def labelled(objects: Iterable[Any]) -> dict[str, Any]:
    return graphs.labelled((type(obj).__name__, obj) for obj in _distinct(objects))


def held_by(callbacks: Iterable[Any], cls: type) -> list[Any]:
    values = (value for callback in callbacks for name, value in vars(callback).items() if name != "parent")
    items = (item for value in values for item in (value if type(value) in (list, tuple) else [value]))
    return [item for item in items if isinstance(item, cls)]


class Envs:
    def __init__(self, model: Any, callbacks: list[BaseCallback], unchecked: frozenset[str]) -> None:
        """Make it before learn() resets the envs, and call begin() once the callbacks have started."""
        self._model, self._callbacks, self._unchecked = model, callbacks, unchecked
        if not Pool.can_save(bottom := layers_of(model.env)[-1]):
            raise TypeError(
                f"Checkpoints cannot save the envs of {type(bottom).__module__}.{type(bottom).__name__}. "
                "Use SubprocVecEnv, DummyVecEnv or make_vec_env from envring.sb3."
            )
        self._first: list[Pool] = []
        self.late: dict[str, Any] = {}  # the layers that were made during the run, by their labels
        self.begin()

    def _stacks(self) -> list[list[Any]]:
        own = (value for one in self._callbacks for name, value in vars(one).items() if name not in _OF_THE_CALL)
        reached = reach.reach(
            [*own, *map(type, self._callbacks)],
            stops_at=lambda value: issubclass(type(value), BaseAlgorithm | BaseCallback | VecEnv),
        )
        named = (value for value in reached if issubclass(type(value), VecEnv))
        return list(map(layers_of, _distinct([self._model.env, *held_by(self._callbacks, VecEnv), *named])))

    def begin(self) -> None:
        stacks = self._stacks()
        self.first_wrappers = labelled(wrapper for stack in stacks for wrapper in stack[:-1])
        for *_, bottom in stacks:
            if Pool.can_save(bottom) and all(bottom is not pool.envs for pool in self._first):
                self._first.append(Pool(bottom, self._unchecked))

    @property
    def first_pools(self) -> dict[str, Pool]:
        return {str(number): pool for number, pool in enumerate(self._first)}

    @property
    def late_pools(self) -> dict[str, Pool]:
        late = {label: one for label, one in self.late.items() if not isinstance(one, VecEnvWrapper)}
        return {label: Pool(one, self._unchecked, True) for label, one in late.items()}

    @property
    def pools(self) -> dict[str, Pool]:
        return self.first_pools | self.late_pools

    @property
    def wrappers(self) -> dict[str, Any]:
        return self.first_wrappers | {label: one for label, one in self.late.items() if isinstance(one, VecEnvWrapper)}

    @property
    def recorders(self) -> dict[str, Any]:
        """The video recorders, by name. A clip that was under way is not continued."""
        return {name: one for name, one in self.first_wrappers.items() if records_video(one)}

    def find_late(self) -> None:
        """A layer that cannot be made again is left to pickle, which takes SB3's own DummyVecEnv or refuses."""
        first = {*map(id, self.first_wrappers.values()), *(id(pool.envs) for pool in self._first)}
        new = _distinct(layer for stack in self._stacks() for layer in stack if id(layer) not in first)
        self.late = {f"later {label}": layer for label, layer in labelled(filter(_can_be_made, new)).items()}

    def recipes(self) -> dict[str, Any]:
        """For each late layer: its constructor's arguments, or for a wrapper those of its log."""

        def of_wrapper(writer: Any) -> Any:
            return writer and (writer.file_handler.name, None, tuple(writer.logger.fieldnames[3:]))

        return {
            label: of_wrapper(vars(one).get("results_writer")) if isinstance(one, VecEnvWrapper) else one._made_with
            for label, one in self.late.items()
        }

    def take_blanks(self, classes: dict[str, Any]) -> None:
        self.late = {label: object.__new__(cls) for label, cls in classes.items()}
        for blank in (one for one in self.late.values() if isinstance(one, VecEnvWrapper)):
            blank.class_attributes = dict(inspect.getmembers(type(blank)))

    def make_late(self, recipes: dict[str, Any]) -> None:
        """Completes the blanks. Call it once the objects that their functions may read have been restored."""
        for label, layer in self.late.items():
            if not isinstance(layer, VecEnvWrapper):
                args, keywords = layer._made_with = recipes[label]
                layer.__init__(*args, **keywords)
            elif recipes[label]:
                vars(layer)["results_writer"] = ResultsWriter(*recipes[label])
        for layer in self.late.values():
            vars(layer).setdefault("render_mode", layers_of(layer)[-1].render_mode)

    def snapshots(self) -> Iterable[tuple[str, bytes]]:
        trained_on = layers_of(self._model.env)[-1]
        for name, pool in self.pools.items():
            try:
                if (snapshot := pool.snapshot()) is not None:
                    yield name, snapshot
            except errors.Error as error:
                if pool.envs is trained_on:
                    raise
                if not vars(pool.envs).get("closed") and not self._is_unchecked(pool):
                    raise errors.Error(
                        f"a callback's envs cannot be saved: {error}. "
                        "If they have no bearing on the results, name the callback's attribute in `unchecked`"
                    ) from None

    def _is_unchecked(self, pool: Pool) -> bool:
        named = (vars(callback).get(name) for callback in self._callbacks for name in self._unchecked)
        return any(layers_of(envs)[-1] is pool.envs for envs in named if isinstance(envs, VecEnv))

    def beside_the_snapshots(self) -> dict[str, Any]:
        return {name: one.beside_the_snapshot() for name, one in self.pools.items() if not vars(one.envs).get("closed")}
