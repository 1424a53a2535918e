"""Decodes clips, and an env whose frames say which they are."""

import av
import gymnasium as gym
import numpy as np


def decode(path):
    """Returns the frames and the stream's facts."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        facts = {
            "codec": stream.codec_context.name,
            "format": frames[0].format.name,
            "times": [frame.time for frame in frames],
        }
        return [frame.to_ndarray(format="rgb24") for frame in frames], facts


def assert_alike(decoded, drawn, error=4):
    """The encoding is lossy, and pads an odd side."""
    assert len(decoded) == len(drawn)
    for i, (got, expected) in enumerate(zip(decoded, drawn, strict=True)):
        height, width = expected.shape[:2]
        assert got.shape == (height + height % 2, width + width % 2, 3)
        assert np.abs(got[:height, :width].astype(int) - expected).mean() < error, f"frame {i}"


class Painted(gym.Env):
    """Its top is red. Its bottom is as green as its index and as blue as its step."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(1)

    def __init__(self, index=0, size=(64, 96), length=7, fps=125, spoil=None):
        self.render_mode, self.metadata = "rgb_array", {"render_modes": ["rgb_array"], "render_fps": fps}
        self.index, self.size, self.length, self.spoil, self.steps = index, size, length, spoil, 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, self.steps >= self.length, False, {}

    def render(self):
        frame = np.zeros((*self.size, 3), np.uint8)
        frame[: self.size[0] // 4] = 230, 0, 0
        frame[self.size[0] // 4 :] = 0, 50 * self.index, 30 * self.steps % 256
        return self.spoil(frame) if self.spoil and self.steps == 3 else frame
