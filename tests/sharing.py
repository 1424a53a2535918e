"""What children do with the objects that they are given. It imports little, so that they start quickly."""

import gymnasium as gym
from toy_envs import Faulty


def use_everything(shared):
    shared["semaphore"].release()
    with shared["condition"]:
        shared["event"].set()
    shared["queue"].put(b"x" * 1000)  # which only the exit may come to flush
    shared["simple"].put("simple")
    with shared["value"].get_lock():
        shared["value"].value *= 3
    shared["array"][1] = 7
    if shared["plain"] is not None:
        shared["plain"].value += 1
    shared["pipe"].send("piped")
    shared["socket"].send(b"hi")
    shared["memory"].buf[0] = 9
    shared["list"].append("listed")
    shared["namespace"].count += 1


class Meeting(Faulty):
    def __init__(self, barrier):
        super().__init__()
        self.place = barrier.wait(timeout=30)


class Reader(Faulty):
    def __init__(self, table, rows, index):
        super().__init__()
        self.table, self.rows, self.index = table, rows, index
        table[0] += index + 1
        rows.append(index)


def with_constant(value):
    from gymnasium.envs.box2d import lunar_lander

    lunar_lander.MAIN_ENGINE_POWER = value
    return gym.make("LunarLander-v3")


def with_control(push):
    import mujoco

    mujoco.set_mjcb_control(None)
    env = gym.make("InvertedPendulum-v5")
    if push:
        mujoco.set_mjcb_control(lambda _, data: data.qfrc_applied.fill(push))
    return env
