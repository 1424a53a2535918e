"""An env whose state is linked far more deeply than pickle can recurse."""

import collections
import dataclasses

import gymnasium as gym


class Cell:
    pass


@dataclasses.dataclass(unsafe_hash=True)
class Place:
    number: int
    next: object = dataclasses.field(default=None, compare=False)


Link = collections.namedtuple("Link", "number rest")


class Linked(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(4)

    def __init__(self):
        self.reset()

    def reset(self, *, seed=None, options=None):
        cells = {(x, y): Cell() for x in range(50) for y in range(50)}
        for (x, y), cell in cells.items():
            cell.visits, cell.next = 0, [cells[(x + 1) % 50, y], cells[x, (y + 1) % 50], cells[(x - 1) % 50, y]]
        self.here, self.place, self.links, self.nested, self.numbers = cells[0, 0], None, None, None, {}
        for number in range(3000):
            self.place, self.links = Place(number, self.place), Link(number, self.links)
            self.nested, self.numbers[self.place] = {"in": [self.nested], "number": number}, number
        return 0, {}

    def step(self, action):
        self.here = self.here.next[action % 3]
        self.here.visits += 1
        self.place, self.links, self.nested = self.place.next, self.links.rest, self.nested["in"][0]
        return (
            0,
            self.here.visits + self.numbers[self.place] + self.links.number + self.nested["number"],
            False,
            False,
            {},
        )
