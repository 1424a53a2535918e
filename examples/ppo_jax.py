"""PPO in JAX, in which a whole iteration, with the envs' steps, is one compiled function.

Usage: ppo_jax.py [ENV] [--envs N] [--steps N] [--seed N]
The env's actions may be a Box or a Discrete, and its observations any arrays.
"""

import argparse
import functools
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import envring
import envring.jax
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax

ROLLOUT, EPOCHS, MINIBATCH = 32, 4, 512
GAMMA, LAMBDA, CLIP, RATE = 0.97, 0.92, 0.2, 1e-3


class Moments(NamedTuple):
    """The mean and the variance of all rows so far."""

    mean: Any
    variance: Any
    count: Any

    def add(self, rows: jax.Array) -> "Moments":
        share, shift = len(rows) / (self.count + len(rows)), rows.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * rows.var(0)
        return Moments(self.mean + share * shift, variance, self.count + len(rows))

    def normalise(self, rows: jax.Array) -> jax.Array:
        return jnp.clip((rows - self.mean) / jnp.sqrt(self.variance + 1e-8), -10, 10)


class State(NamedTuple):
    token: Any
    key: Any
    observations: Any
    ended: Any  # whether each env's next step is a reset, which teaches nothing
    returns: Any  # of the episodes so far
    weights: Any
    optimiser: Any
    seen: Moments
    targets: Moments


def new_network(key: jax.Array, sizes: list[int], last_gain: float) -> list[tuple[jax.Array, jax.Array]]:
    gains = [2**0.5] * (len(sizes) - 2) + [last_gain]
    each = zip(jax.random.split(key, len(gains)), gains, sizes, sizes[1:], strict=False)
    return [(jax.nn.initializers.orthogonal(gain)(key, (m, n)), jnp.zeros(n)) for key, gain, m, n in each]


def apply(network: list[tuple[jax.Array, jax.Array]], rows: jax.Array) -> jax.Array:
    for matrix, bias in network[:-1]:
        rows = jnp.tanh(rows @ matrix + bias)
    return rows @ network[-1][0] + network[-1][1]


def flat(observations: Any) -> jax.Array:
    return jnp.hstack([leaf.reshape(len(leaf), -1).astype(float) for leaf in jax.tree.leaves(observations)])


class PPO:
    """`step` is as envring.jax.Env's, with next-step autoreset."""

    def __init__(self, step: Callable[..., Any], space: Any, iterations: int) -> None:
        self.step, self.space, self.is_discrete = step, space, isinstance(space, gym.spaces.Discrete)
        if not (self.is_discrete or isinstance(space, gym.spaces.Box)):
            raise TypeError(f"the actions must be a Box or a Discrete, got {space}")
        self.iterations = iterations
        self.iterate = jax.jit(self._iterate)

    def start(self, token: Any, observations: Any, seed: int) -> State:
        rows, outputs = flat(observations), gym.spaces.flatdim(self.space)
        (n, inputs), (key, first, second) = rows.shape, jax.random.split(jax.random.key(seed), 3)
        weights = {
            "policy": new_network(first, [inputs, 64, 64, outputs], 0.01),
            "value": new_network(second, [inputs, 64, 64, 1], 1),
            "log_std": jnp.full(outputs, -1, "float32"),
        }
        self.minibatches = max(m for m in range(1, max(1, n * ROLLOUT // MINIBATCH) + 1) if n * ROLLOUT % m == 0)
        rate = optax.linear_schedule(RATE, 0, self.iterations * EPOCHS * self.minibatches)
        self.optimiser = optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5)))
        seen, targets = (Moments(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(())) for shape in (inputs, ()))
        ended, returns = jnp.zeros(n, bool), jnp.zeros(n)
        return State(token, key, rows, ended, returns, weights, self.optimiser.init(weights), seen, targets)

    def log_probability(self, weights: Any, rows: jax.Array, actions: jax.Array) -> jax.Array:
        outputs = apply(weights["policy"], rows)
        if self.is_discrete:
            return -optax.softmax_cross_entropy_with_integer_labels(outputs, actions)
        return jax.scipy.stats.norm.logpdf(actions, outputs, jnp.exp(weights["log_std"])).sum(-1)

    def act(self, state: State, noise: jax.Array) -> tuple[State, Any]:
        outputs = apply(state.weights["policy"], state.seen.normalise(state.observations))
        if self.is_discrete:
            actions = jnp.argmax(outputs + noise, -1)
            given = actions + int(self.space.start)
        else:
            actions = outputs + noise * jnp.exp(state.weights["log_std"])
            given = jnp.clip(actions.reshape(-1, *self.space.shape), self.space.low, self.space.high)
        token, (observations, rewards, terminated, truncated, _) = self.step(state.token, given)
        returns, ended = jnp.where(state.ended, 0, state.returns) + rewards, terminated | truncated
        step = state.observations, actions, rewards, terminated, ended, ~state.ended, returns
        return state._replace(token=token, observations=flat(observations), ended=ended, returns=returns), step

    def loss(self, weights: Any, batch: Any) -> jax.Array:
        rows, actions, before, advantages, targets, counts = batch
        ratio = jnp.exp(self.log_probability(weights, rows, actions) - before)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
        return jnp.mean(counts * (0.5 * (apply(weights["value"], rows)[:, 0] - targets) ** 2 - gain))

    def learn(self, data: Any, carry: Any, picked: jax.Array) -> tuple[Any, None]:
        weights, optimiser = carry
        gradients = jax.grad(self.loss)(weights, [column[picked] for column in data])
        updates, optimiser = self.optimiser.update(gradients, optimiser)
        return (optax.apply_updates(weights, updates), optimiser), None

    def _iterate(self, state: State) -> tuple[State, Any]:
        """Also returns the sum of the returns of the episodes that have ended, and their number."""
        key, for_noise, for_order = jax.random.split(state.key, 3)
        draw: Any = jax.random.gumbel if self.is_discrete else jax.random.normal
        noise = draw(for_noise, (ROLLOUT, len(state.ended), gym.spaces.flatdim(self.space)))
        state, (seen, actions, rewards, terminated, ended, counts, returns) = jax.lax.scan(self.act, state, noise)

        rows = state.seen.normalise(jnp.vstack([seen, state.observations[None]]))
        values = apply(state.weights["value"], rows)[..., 0] * jnp.sqrt(state.targets.variance) + state.targets.mean
        errors = rewards + GAMMA * ~terminated * values[1:] - values[:-1]
        back = lambda later, now: (now[0] + GAMMA * LAMBDA * ~now[1] * later,) * 2  # noqa: E731
        advantages = jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]
        targets = state.targets.add((advantages + values[:-1]).ravel())
        columns = (
            rows[:-1], actions, self.log_probability(state.weights, rows[:-1], actions),
            (advantages - advantages.mean(where=counts)) / (advantages.std(where=counts) + 1e-8),
            targets.normalise(advantages + values[:-1]), counts,
        )  # fmt: skip

        data = [column.reshape(counts.size, *column.shape[2:]) for column in columns]
        data = jax.tree.map(operator.itemgetter(jax.random.permutation(for_order, counts.size)), data)
        batches = [column.reshape(self.minibatches, -1, *column.shape[1:]) for column in data]
        learn, order = functools.partial(self.learn, batches), jnp.tile(jnp.arange(self.minibatches), EPOCHS)
        weights, optimiser = jax.lax.scan(learn, (state.weights, state.optimiser), order)[0]
        seen = state.seen.add(seen.reshape(counts.size, -1))
        state = state._replace(key=key, weights=weights, optimiser=optimiser, seen=seen, targets=targets)
        return state, (returns.sum(where=ended), ended.sum())


def train(ppo: PPO, state: State, reports: int = 20) -> Iterator[tuple[int, float]]:
    """Yields the steps so far, and the mean return of the episodes since the last time."""
    total = episodes = 0.0
    for iteration in range(1, ppo.iterations + 1):
        state, ended = ppo.iterate(state)
        total, episodes = total + float(np.asarray(ended[0])), episodes + int(np.asarray(ended[1]))
        if episodes and iteration * reports % ppo.iterations < reports:
            yield iteration * ROLLOUT * len(state.ended), total / episodes
            total = episodes = 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="HalfCheetah-v5")
    for name, default in (("envs", 64), ("steps", 1_000_000), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments, began = parser.parse_args(), time.perf_counter()
    envs = envring.make_vec(arguments.env, arguments.envs)
    env = envring.jax.Env(envs, infos=())
    token, (observations, _) = env.reset(env.token, seed=arguments.seed * arguments.envs)
    ppo = PPO(env.step, env.single_action_space, max(1, arguments.steps // (ROLLOUT * arguments.envs)))
    for steps, mean in train(ppo, ppo.start(token, observations, arguments.seed)):
        print(f"{steps:>10,} steps {time.perf_counter() - began:6.1f} s   return {mean:.1f}", flush=True)
    envs.close()


if __name__ == "__main__":
    main()
