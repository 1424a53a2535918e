"""Closing a vector env leaves the trainer's libraries as they were."""

import types

import pytest
from envring._shared import patches
from helpers import run_script

PATCH = patches.Patch.NATIVE_LAYERS


def test_the_last_close_undoes_every_patch(tmp_path):
    script = """
        import sys, Box2D, envring, envring.sb3, gymnasium as gym
        from envring._shared.patches import in_place
        from gymnasium.envs.box2d import LunarLander
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        holders = [Box2D.b2FixtureDef, Box2D.b2World, LunarLander, MujocoRenderer, gym.wrappers.TimeLimit]
        look = lambda: ([{k: v for k, v in vars(one).items() if k[:2] != "__"} for one in holders], list(sys.meta_path))
        before = look()
        first, second = envring.make_vec("LunarLander-v3", 2, "sync"), envring.sb3.make_vec_env("LunarLander-v3")
        first.reset(), second.reset(), first.close()
        print(*sorted(patch.name for patch in in_place()))
        assert all(map(dict.__ne__, before[0], look()[0]))
        second.close()
        envring.make_vec("Hopper-v5", 2).close()
        assert look() == before and not in_place(), in_place()
    """
    assert run_script(tmp_path, script)[0].split() == [
        "BOX2D_LISTENERS",
        "BOX2D_SHAPES",
        "HEADLESS_GL",
        "NATIVE_LAYERS",
    ]


@pytest.mark.parametrize("had_one", [True, False])
@pytest.mark.parametrize("user_patches_too", [True, False])
def test_undoing_leaves_what_the_user_has_set_since(had_one, user_patches_too):
    module = types.ModuleType("library")
    vars(module).update({"step": min} if had_one else {})
    leases = [patches.replace(PATCH, module, "step", lambda _: lambda: None) for _ in range(2)]
    assert patches.is_ours(module.step) and patches.unpatched(module).get("step") is (min if had_one else None)
    leases.pop()
    assert patches.is_ours(module.step)
    if user_patches_too:
        module.step = max
    leases.pop()
    assert vars(module).get("step") is (max if user_patches_too else min if had_one else None)
