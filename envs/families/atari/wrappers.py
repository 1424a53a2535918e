"""Recognises the wrappers that prepare a game's frames."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.stack.recognition import KnownWrapper as Known
from envring._envs.stack.recognition import Plan, StaysInPython, own_function, passive, watched
from envring._stack import shrink

Shape = tuple[int, ...]
# Whether our resize equals OpenCV's, by the shapes of the image and of the result.
_resizes_alike: dict[tuple[Shape, Shape], bool] = {}


def _check_resize(wrapper: Any, before: Shape, after: Shape) -> None:
    """Raises StaysInPython unless our resize equals OpenCV's.

    OpenCV has other ways to enlarge an image and to shrink it by whole factors.
    """
    name = type(wrapper).__name__
    sizes = list(zip(before[:2], after[:2], strict=True))
    if any(new > old for old, new in sizes) or not any(old % new for old, new in sizes):
        raise StaysInPython(f"{name} is native only where it shrinks an image, and not by whole factors", False)
    if (before, after) not in _resizes_alike:
        import cv2

        noise = np.random.default_rng(0).integers(0, 256, before, np.uint8)
        source = cv2.cvtColor(noise, cv2.COLOR_RGB2GRAY) if before[2:] == (3,) and after[2:] == (1,) else noise
        theirs = cv2.resize(source, after[1::-1], interpolation=cv2.INTER_AREA)
        _resizes_alike[before, after] = theirs.tobytes() == shrink(noise, noise, after, True).tobytes()
    if not _resizes_alike[before, after]:
        raise StaysInPython(f"{name}: the installed OpenCV and the native layer resize differently")


def _plan_resize(wrapper: Any, plan: Plan, before: Any, after: Any) -> None:
    before, after = tuple(map(int, before)), tuple(map(int, after))
    _check_resize(wrapper, before, after)
    plan.settings.update({"from": before, "to": after})


def warp_frame(wrapper: Any, plan: Plan) -> None:
    space = wrapper.env.observation_space
    if space.dtype != np.uint8 or space.shape[2:] != (3,):
        raise StaysInPython("WarpFrame is native only over RGB images of uint8", False)
    _plan_resize(wrapper, plan, space.shape, (watched(wrapper, "height", plan), watched(wrapper, "width", plan), 1))


def resize_observation(wrapper: Any, plan: Plan) -> None:
    closure = own_function(wrapper, plan)
    after = closure.get("new_observation_space", wrapper.observation_space).shape
    if "new_observation_space" not in closure and after[2:] == (1,):
        raise StaysInPython("this Gymnasium's ResizeObservation drops a single channel", False)
    if closure["self"] is not wrapper or watched(wrapper, "cv2_shape", plan) != after[1::-1]:
        raise StaysInPython("ResizeObservation's shape has been changed")
    _plan_resize(wrapper, plan, (*wrapper.env.observation_space.shape[:2], *after[2:]), after)


def grayscale_observation(wrapper: Any, plan: Plan) -> None:
    own_function(wrapper, plan)
    plan.settings["keep_dim"] = "expand_dims" in wrapper.func.__code__.co_names


def preprocessing(wrapper: Any, plan: Plan) -> None:
    names = ("grayscale_obs", "grayscale_newaxis", "scale_obs", "terminal_on_life_loss", "screen_size")
    grey, new_axis, scales, ends_with_life, (width, height) = (watched(wrapper, name, plan) for name in names)
    plan.settings.update(grey=grey, scales=scales, ends_with_life=ends_with_life)
    before = wrapper.obs_buffer[0].shape
    _plan_resize(wrapper, plan, before, (height, width, *((1,) if grey and new_axis else before[2:])))


class Console(gym.Env):
    """Stands in for an AtariEnv, and for its emulator, while a wrapper is checked."""

    _frameskip = 1

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (21, 16, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        self.ale, self._frames = self, 0

    def _show(self) -> np.ndarray:
        self._screen = self.np_random.integers(0, 256, (21, 16, 3), np.uint8)
        return self._screen.copy()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._frames = 0
        return self._show(), {}

    def step(self, action: Any) -> Any:
        self._frames += 1
        return self._show(), float(self.np_random.integers(-2, 3)), self._frames == 23, False, {"action": action}

    def get_action_meanings(self) -> list[str]:
        return ["NOOP", "FIRE", "UP"]

    def lives(self) -> int:
        return 2 - self._frames // 11

    def getScreenRGB(self, out: np.ndarray) -> None:
        out[:] = self._screen

    def getScreenGrayscale(self, out: np.ndarray) -> None:
        out[:] = self._screen[..., 1]


_GYMNASIUM = {
    "atari_preprocessing.AtariPreprocessing": Known(
        "AtariPreprocessing",
        preprocessing,
        ("obs_buffer", "lives", "game_over"),
        ((3, 4, 9), (0, 2, (9, 8), True, False), (0, 1, 9, False, True, True, True)),
    ),
    "transform_observation.GrayscaleObservation": Known(
        "GrayscaleObservation", grayscale_observation, specimens=((False,), (True,))
    ),
    "transform_observation.ResizeObservation": Known("Resize", resize_observation, specimens=(((8, 9),),)),
}
_SB3 = {
    "AtariWrapper": Known("Passive", passive(), specimens=((3, 2, 9),)),
    "ClipRewardEnv": Known("RewardSign"),
    "EpisodicLifeEnv": Known("EpisodicLife", state=("lives", "was_real_done")),
    "FireResetEnv": Known("Passive", passive()),
    "MaxAndSkipEnv": Known("MaxAndSkip", state=("_obs_buffer",), specimens=((4,), (1,))),
    "NoopResetEnv": Known("Passive", passive(), specimens=((3,),)),
    "StickyActionEnv": Known("StickyAction", state=("_sticky_action",), specimens=((0.5,),)),
    "WarpFrame": Known("Resize", warp_frame, specimens=((9, 8),)),
}
KNOWN = {
    f"{package}.{name}": dataclasses.replace(known, over=Console)
    for package, table in (("gymnasium.wrappers", _GYMNASIUM), ("stable_baselines3.common.atari_wrappers", _SB3))
    for name, known in table.items()
}
