"""Checks an installed envring that has the `mujoco` extra, and prints a digest of what its envs returned.

It records a clip too, unless it is given --no-video.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import envring
import gymnasium as gym
import numpy as np

sys.path.append(str(Path(__file__).parent.parent))
from compare import play_gymnasium


class Grey(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)
    render_mode, metadata = "rgb_array", {"render_modes": ["rgb_array"], "render_fps": 30}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}

    def render(self):
        return np.full((48, 64, 3), 90, np.uint8)


def check_envs():
    digest = hashlib.sha256()
    for env_id in ("HalfCheetah-v5", "Humanoid-v5", "Acrobot-v1", "Blackjack-v1", "FrozenLake-v1"):
        backend = "python" if "Lake" in env_id else "native"
        ours = envring.make_vec(env_id, 2, backend=backend)
        play_gymnasium(ours, gym.make_vec(env_id, 2, "sync"), 200)
        ours.action_space.seed(0)
        for part in ours.step(ours.action_space.sample())[:2]:
            digest.update(np.asarray(part).tobytes())
        ours.close()
    return digest.hexdigest()


def check_video():
    import imageio_ffmpeg

    with tempfile.TemporaryDirectory() as folder:
        envs = envring.RecordVideo(envring.AsyncVectorEnv([Grey]), folder)
        envs.reset()
        for _ in range(9):
            envs.step([0])
        envs.close()
        assert imageio_ffmpeg.count_frames_and_secs(f"{folder}/rl-video-episode-0.mp4")[0] == 10


if __name__ == "__main__":
    if "--no-video" not in sys.argv:
        check_video()
    print(check_envs())
