"""Adds to a snapshot what SB3's seed() and set_options() have left for the next reset."""

from typing import Any

from envring._envs.saving import plain
from envring._envs.saving.format import Content
from envring._face.saving import Saving


class SavingSeeds(Saving):
    _seeds: list[int | None]
    _options: list[dict[str, Any]]
    _made_with: tuple[tuple[Any, ...], dict[str, Any]]  # the constructor's arguments, for Checkpoints

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        if args or kwargs:  # a copy is made with none
            self._made_with = args, kwargs
        return self

    def _add_to(self, content: Content) -> None:
        for saved, seed, options in zip(content["envs"], self._seeds, self._options, strict=True):
            if seed is not None or options:
                saved["next_reset"] = [plain.encode(seed), options]

    def _take_from(self, content: Content) -> dict[str, Any]:
        each: list[Any] = [saved.get("next_reset", [None, {}]) for saved in content["envs"]]
        if any(type(one) is not list or len(one) != 2 for one in each):
            raise ValueError("the snapshot is corrupted: its next reset has no seed")
        return {"_seeds": [plain.decode(seed) for seed, _ in each], "_options": [options for _, options in each]}
