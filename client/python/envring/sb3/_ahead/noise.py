"""Draws a policy's noise before its turn, from a copy of PyTorch's generator, and samples with it as PyTorch does."""

from typing import Any

import numpy as np
import torch

from envring._rollouts.stock import stock_name


def generator_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


class Noise:
    """Make it right before the step that it counts as 0."""

    # Whether sample() takes a distribution's parameters in place of SB3's object, which is half of a pass's time.
    is_lean = False

    def __init__(self, model: Any, steps_done: int) -> None:
        self._model, self._steps_done, self._count = model, steps_done, model.n_envs
        self._like = next(model.policy.action_net.parameters())
        self._generator = torch.Generator(self._like.device)
        self._generator.set_state(generator_state(self._like.device))
        self._drawn: dict[int, Any] = {}
        self._next = 0
        self._rows: Any = None  # each env's noise for its present step

    def _empty(self, *shape: int) -> torch.Tensor:
        return self._like.new_empty(shape)

    def _draw(self, step: int) -> Any:
        raise NotImplementedError

    def sample(self, law: Any) -> np.ndarray:
        raise NotImplementedError

    def move(self, envs: list[int], steps: list[int]) -> None:
        """Gives those envs the noise of those steps."""
        for step in range(self._next, max(steps) + 1):
            self._drawn[step], self._next = self._draw(step), step + 1
        if self._rows is None:
            self._rows = self._drawn[0].copy()
        for env, step in zip(envs, steps, strict=True):
            if (drawn := self._drawn[step]) is not None:
                self._rows[env] = drawn[env]

    @property
    def bytes_per_step(self) -> int:
        return self._rows.nbytes

    def forget(self, step: int) -> None:
        self._drawn.pop(step, None)

    def is_level(self) -> bool:
        """Whether it has drawn just what PyTorch's own generator has."""
        return torch.equal(self._generator.get_state(), generator_state(self._like.device))


class _Gaussian(Noise):
    is_lean = True

    def _draw(self, step: int) -> Any:
        policy = self._model.policy
        standard = self._empty(self._count, policy.action_dist.action_dim).normal_(generator=self._generator)
        return _numpy(standard * policy.log_std.exp())

    def sample(self, law: Any) -> np.ndarray:
        return _numpy(law[0]) + self._rows


class _Bernoulli(Noise):
    def _draw(self, step: int) -> Any:
        return _numpy(
            self._empty(self._count, self._model.policy.action_dist.action_dims).uniform_(generator=self._generator)
        )

    def sample(self, law: Any) -> np.ndarray:
        return (self._rows < _numpy(law.distribution.probs)).astype(self._rows.dtype)


class _Categorical(Noise):
    """One or several. PyTorch takes the choice with the largest ratio of probability to exponential noise."""

    def _draw(self, step: int) -> Any:
        law = self._model.policy.action_dist
        sizes = law.action_dims if hasattr(law, "action_dims") else [law.action_dim]
        parts = (self._empty(self._count, int(size)).exponential_(generator=self._generator) for size in sizes)
        return np.concatenate(list(map(_numpy, parts)), 1)

    def _chances(self, law: Any) -> list[torch.Tensor]:
        parts = law.distributions if hasattr(law, "distributions") else law.distribution
        return [part.probs for part in (parts if isinstance(parts, list) else [parts])]

    def sample(self, law: Any) -> np.ndarray:
        choices, start = [], 0
        for chances in map(_numpy, self._chances(law)):
            choices.append((chances / self._rows[:, start : (start := start + chances.shape[1])]).argmax(1))
        return choices[0] if len(choices) == 1 else np.stack(choices, 1)


class _SingleCategorical(_Categorical):
    is_lean = True

    def _chances(self, law: Any) -> list[torch.Tensor]:
        (logits,) = law
        return [(logits - logits.logsumexp(-1, keepdim=True)).softmax(-1)]


class _StateDependent(Noise):
    """gSDE has a matrix for each env, which is drawn at the rollout's start and every `sde_sample_freq` steps."""

    def _draw(self, step: int) -> Any:
        policy, every = self._model.policy, self._model.sde_sample_freq
        if step == 0:
            self._rows = policy.action_dist.exploration_matrices.clone()
        if every <= 0 or (self._steps_done + step) % every:
            return None
        scale = policy.action_dist.get_std(policy.log_std)
        self._empty(*scale.shape).normal_(generator=self._generator)  # the matrix for a single env
        return 0 + self._empty(self._count, *scale.shape).normal_(generator=self._generator) * scale

    def sample(self, law: Any) -> np.ndarray:
        law.exploration_matrices = self._rows
        return _numpy(law.sample())


_KINDS: dict[str | None, type[Noise]] = {
    "BernoulliDistribution": _Bernoulli,
    "CategoricalDistribution": _SingleCategorical,
    "DiagGaussianDistribution": _Gaussian,
    "MaskableBernoulliDistribution": _Categorical,
    "MaskableCategoricalDistribution": _Categorical,
    "MaskableMultiCategoricalDistribution": _Categorical,
    "MultiCategoricalDistribution": _Categorical,
    "StateDependentNoiseDistribution": _StateDependent,
}


def kind_for(policy: Any) -> type[Noise] | None:
    return _KINDS.get(stock_name(policy.action_dist)) if hasattr(policy, "action_dist") else None
