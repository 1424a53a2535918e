"""The text of explain(): where each layer of each stack runs, and why."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
from envring._envs.stack.layers import layers
from envring._envs.stack.recognition import StaysInPython


class Row(NamedTuple):
    layer: str
    reason: str = ""  # why the layer runs in Python
    remedy: str = ""


Stack = tuple[Row, ...]


def rows_of(env: gym.Env, refusals: Sequence[StaysInPython | None] = ()) -> Stack:
    """A row for each layer. `refusals` starts at the outermost layer, and is empty if all are native."""
    pairs = itertools.zip_longest(layers(env), refusals)
    return tuple(Row(type(layer).__name__, *((str(why), why.remedy) if why else ())) for layer, why in pairs)


def backend_of(stacks: Sequence[Stack]) -> str:
    return "python" if any(row.reason for stack in stacks for row in stack) else "native"


def _name_envs(envs: list[int]) -> str:
    runs = ([env for _, env in run] for _, run in itertools.groupby(enumerate(envs), lambda pair: pair[1] - pair[0]))
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"Env{'s' * (len(envs) > 1)} {spans}"


def explain(stacks: Sequence[Stack], place: str, advice: Sequence[str] = ()) -> str:
    """`stacks` has one for each env, and `place` says where the envs are, as in "in 2 Python workers"."""
    alike: dict[Stack, list[int]] = {}
    for env, stack in enumerate(stacks):
        alike.setdefault(stack, []).append(env)
    lines = [f'{len(stacks)} env{"s" * (len(stacks) > 1)} {place}. The backend is "{backend_of(stacks)}".']
    width = max(len(row.layer) for stack in alike for row in stack)
    for stack, envs in alike.items():
        lines.append(f"{_name_envs(envs)}, from the outermost layer:")
        lines += [f"  {row.layer:{width}}  {f'Python: {row.reason}' if row.reason else 'C++'}" for row in stack]
    remedies = dict.fromkeys(filter(None, [*(row.remedy for stack in alike for row in stack), *advice]))
    return "\n".join([*lines, *(["To go faster:"] if remedies else []), *(f"  {remedy}" for remedy in remedies)])
