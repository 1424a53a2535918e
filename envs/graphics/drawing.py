"""Draws an env's frame for a recorder."""

import contextlib
from typing import Any

import gymnasium as gym
from envring._envs import calls
from envring._envs.families import registry
from envring._envs.stack.layers import core_of, replaced
from envring._shared.tiles import deliver


def draw_into(env: gym.Env, file: int, request: calls.Draw) -> Any:
    if not request.follow:
        return deliver(file, request.place, calls.Render().answer(env))
    core = core_of(env)
    if core.render_mode != "rgb_array" and "rgb_array" not in core.metadata.get("render_modes", ()):
        raise ValueError(f'{type(core).__name__} does not have "rgb_array" among its render modes')
    render = next(filter(None, (family.draw_following(core) for family in registry.FAMILIES)), core.render)
    with replaced(core, "render_mode", "rgb_array") if core.render_mode != "rgb_array" else contextlib.nullcontext():
        return deliver(file, request.place, render())
