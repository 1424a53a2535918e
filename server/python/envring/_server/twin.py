"""The twin: the real Python envs behind a native pool.

It decides whether the pool may run natively, and afterwards answers calls and draws frames.
It keeps one env for each variant, which is each distinct set of settings, and no state.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from envring._core import Call
from envring._envs import calls, copies, cores, drawing, explaining, inspection, mujoco_table, states, toy_text
from envring._envs.recognition import StaysInPython
from envring._server import rollout, visits
from envring._shared.monitors import MonitorSettings
from envring._shared.source import Source
from envring._shared.tiles import Place
from gymnasium.envs.registration import load_env_creator

# Later variants differ only in their settings, which a few steps show.
_FIRST_CHECK_STEPS, _LATER_CHECK_STEPS = 110, 12
_CHECKED_AT_ONCE = 256


def _is_made_by_its_class(env: gym.Env) -> bool:
    """Whether the env's entry point is its class. A function as the entry point could make each env differently."""
    entry = env.unwrapped.spec.entry_point if env.unwrapped.spec else None
    return (load_env_creator(entry) if isinstance(entry, str) else entry) is type(env.unwrapped)


class Twin:
    def __init__(self, first: gym.Env) -> None:
        self.has_touched_envs = False
        self._envs = [first]
        self._variant_of: list[int] = []
        self._monitors: list[MonitorSettings | None] = []
        self._seeds: list[int | None] = []
        self._models: dict[str, bytes] = {}  # compiled MuJoCo models, by their digests
        self._variants: list[inspection.Findings] = []
        self._used: list[str] = []  # the kwargs that the native env reads
        self._checked: set[Any] = set()  # the signatures of the settings that have passed the check
        self._is_uniform = False
        self._poser = drawing.Poser()
        self.spill = -1

    def make_recipe(self, source: Source, make: Callable[[int], gym.Env]) -> dict[str, Any]:
        """The recipe of server/worker/native_envs.h. Raises StaysInPython."""
        first = self._envs[0]
        found = [self._examine(first)]
        self.has_touched_envs = True
        variants = self._variants = [found[0]]
        self._variant_of = [0] * len(source)
        self._is_uniform = source.uniform and _is_made_by_its_class(first) and not toy_text.is_random(first.unwrapped)
        if self._is_uniform:
            found *= len(source)
        known = {pickle.dumps((found[0].kwargs, found[0].constants)): 0}
        for index in range(len(found), len(source)):
            env = make(index)
            self._envs.append(env)
            findings = self._examine_other(env, index, found[0])
            variant = known.setdefault(pickle.dumps((findings.kwargs, findings.constants)), len(variants))
            self._variant_of[index] = variant
            if variant == len(variants):
                variants.append(findings)
            else:
                self._envs.pop().close()
            found.append(findings)

        self._check(self._envs[:1], variants[:1], _FIRST_CHECK_STEPS)
        for begin in range(1, len(variants), _CHECKED_AT_ONCE):
            some = slice(begin, begin + _CHECKED_AT_ONCE)
            self._check(self._envs[some], variants[some], _LATER_CHECK_STEPS)
        for env in self._envs:
            inspection.check_leftovers(env.unwrapped, self._used)
        self._checked.add(cores.signature(cores.settings_of(first.unwrapped)))
        kwargs, self._models = self._with_models(variants), {}
        self._monitors = [findings.monitor for findings in found]
        self._seeds = [-1 if f.seed is None and f.stream is not None else f.seed for f in found]
        streams = [findings.stream for findings in found]
        return {
            "id": found[0].native_id,
            "kwargs": kwargs,
            "variants": np.array(self._variant_of, np.uint32) if len(variants) > 1 else None,
            "streams": streams if any(stream is not None for stream in streams) else None,
        }

    def _examine(self, env: gym.Env) -> inspection.Findings:
        findings = inspection.examine(env)
        if model := findings.kwargs.pop("mujoco.model", None):
            findings.kwargs["mujoco.digest"] = digest = hashlib.sha256(model).hexdigest()
            self._models.setdefault(digest, model)
        return findings

    def _with_models(self, variants: list[inspection.Findings]) -> list[dict[str, Any]]:
        """The kwargs of each variant. Each model goes only with the first variant that uses it."""
        unsent = dict(self._models)
        return [
            {**one.kwargs, "mujoco.model": unsent.pop(one.kwargs.get("mujoco.digest", ""), None)} for one in variants
        ]

    def _examine_other(self, env: gym.Env, index: int, first: inspection.Findings) -> inspection.Findings:
        try:
            findings = self._examine(env)
        except StaysInPython as refusal:
            raise StaysInPython(f"env {index}: {refusal}", refusal.surprising) from None
        model = self._envs[0]
        same_spaces = (env.observation_space, env.action_space) == (model.observation_space, model.action_space)
        if (findings.native_id, findings.wrappers) != (first.native_id, first.wrappers) or not same_spaces:
            raise StaysInPython(f"env {index} has another class, other wrappers or other spaces than env 0")
        return findings

    def _check(self, envs: list[Any], variants: list[inspection.Findings], steps: int) -> None:
        native_id = variants[0].native_id
        for env, findings in zip(envs, variants, strict=True) if self._models else ():
            # MuJoCo's warnings of a divergence in the check would only confuse the user.
            sys.modules["mujoco"].set_mju_user_warning(lambda _: None)
            try:
                findings.kwargs.update(mujoco_table.kwargs_for(env.unwrapped.model, env.unwrapped.data))
            except (LookupError, OSError, AttributeError) as error:
                raise StaysInPython(f"{native_id}: {error}") from None
        # Check the env under the Monitor, which would write the check's episodes to its file.
        unmonitored = [env.env if variants[0].monitor else env for env in envs]
        self._used = rollout.check(unmonitored, native_id, self._with_models(variants), steps)

    def call(self, number: int, *arguments: Any) -> Any:
        answers: dict[int, Callable[..., Any]] = {
            Call.Monitors: lambda: self._monitors,
            Call.Seeds: self._take_seeds,
            Call.AnswerAs: self._answer_as,
            Call.RenderAs: self._render_as,
            Call.DrawAs: self._draw_as,
            Call.Visit: self._visit,
            Call.VetEdits: self._vet,
            Call.Pack: self._pack,
            Call.Explain: lambda: explaining.rows_of(self._envs[0]),
        }
        return calls.choose(answers, number)(*arguments)

    def _take_seeds(self) -> list[int | None]:
        """The seeds that the env functions left. They apply once, so only the first trainer gets them."""
        seeds, self._seeds = self._seeds, [None] * len(self._seeds)
        return seeds

    def _answer_as(self, request: calls.Request, envs: list[int]) -> tuple[dict[int, Any], list[int]]:
        """The answer of each variant among `envs`, and each env's variant. A large pool has few variants."""
        variants = [self._variant_of[env] for env in envs]
        return {variant: calls.answer(self._envs[variant], request) for variant in set(variants)}, variants

    def _visit(
        self, requests: list[calls.Request], envs: list[int], wholes: list[states.Whole]
    ) -> list[states.Visited] | None:
        """Makes each call on its env's objects. Returns None if the pool must be reshaped."""
        outcomes = []
        try:
            for request, env, whole in zip(requests, envs, wholes, strict=True):
                variant = self._variant_of[env]
                outcomes.append(outcome := visits.visit(self._envs[variant], whole, request, self._used))
                outcome.kwargs = self._kwargs_after(variant, outcome.edits) if outcome.edits else None
        except StaysInPython:
            return None
        return outcomes

    def _vet(self, each: dict[int, states.Edits]) -> list[dict[str, Any]] | None:
        """Each env's kwargs, if `each` holds all its edits. None if the pool must be reshaped."""
        try:
            for env, edits in each.items():
                visits.vet(self._envs[self._variant_of[env]], edits, self._used)
            return [self._kwargs_after(self._variant_of[env], edits) for env, edits in each.items()]
        except StaysInPython:
            return None

    def _kwargs_after(self, variant: int, edits: states.Edits) -> dict[str, Any]:
        """The variant's kwargs after `edits`. Values of new types get a rollout check, as at the start."""
        env = self._envs[variant]
        known = cores.settings_of(env.unwrapped).keys()
        with visits.borrowed(env):
            states.edit(env, edits)
            settings = {name: value for name, value in cores.settings_of(env.unwrapped).items() if name in known}
            if (signature := cores.signature(settings)) not in self._checked:
                try:
                    self._check([env], [self._examine(env)], _LATER_CHECK_STEPS)
                finally:
                    self._models = {}
                self._checked.add(signature)
            limit = inspection.time_limit_of(env)
        return {**self._variants[variant].kwargs, **cores.as_kwargs(settings), "max_episode_steps": limit}

    def _pack(self) -> tuple[list[bytes | None], list[int]]:
        """Each variant's settings, and each env's variant.

        The settings are None if making the env again is sure to give them.
        """
        return [None if self._is_uniform else copies.pack(env) for env in self._envs], self._variant_of

    def _render_as(self, poses: list[dict[str, Any]], envs: list[int]) -> list[Any]:
        return [self._with_posed(env, pose, calls.render) for env, pose in zip(envs, poses, strict=True)]

    def _draw_as(self, poses: list[dict[str, Any]], envs: list[int], places: list[Place], follow: bool) -> list[Any]:
        return [
            self._with_posed(
                env, pose, functools.partial(drawing.draw_into, file=self.spill, place=place, follow=follow)
            )
            for env, pose, place in zip(envs, poses, places, strict=True)
        ]

    def _with_posed(self, env: int, pose: dict[str, Any], draw: Callable[[gym.Env], Any]) -> Any:
        """Poses an env and draws it. The env keeps what drawing adds to it, such as its window."""
        twin = self._envs[self._variant_of[env]].unwrapped
        self._poser.pose(twin, env, pose)
        with contextlib.ExitStack() as stack:
            for (height, name), value in states.edits_in(pose).items():
                if height == 0 and hasattr(twin, name):
                    stack.enter_context(drawing.replaced(twin, name, value))
            return draw(twin)

    def close_others(self) -> None:
        """Closes all envs but the first, which the host owns."""
        while len(self._envs) > 1:
            self._envs.pop().close()
