"""A vector wrapper that takes and gives PyTorch's tensors. See docs/jax.md."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper

__all__ = ["Tensors"]
_IN_NUMPY = {torch.float16: np.float16, torch.float32: np.float32, torch.float64: np.float64}


class Tensors(VectorWrapper):
    """Gives observations, rewards and flags as tensors on `device`, with every float as `dtype`.

    `dtype=None` keeps each float's own type. Infos stay as they are.
    """

    def __init__(self, envs: VectorEnv, device: Any = "cpu", dtype: torch.dtype | None = torch.float32) -> None:
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise TypeError(f"`dtype` must be one of PyTorch's floating-point types, or None, got {dtype!r}")
        super().__init__(envs)
        self.device, self.dtype = torch.device(device), dtype
        self._numpys = _IN_NUMPY.get(dtype) if dtype and self.device.type == "cpu" else None
        # What comes from envring's own class is new, unless it is a view.
        self._gets_new_arrays = type(envs).__module__.startswith("envring.") and getattr(envs, "copy", False)

    def _tensors(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
            if isinstance(value, dict):
                return {key: self._tensors(item) for key, item in value.items()}
            return tuple(map(self._tensors, value)) if isinstance(value, tuple) else value
        is_float = value.dtype.kind == "f"
        if self._numpys:
            return torch.from_numpy(
                value.astype(self._numpys if is_float else value.dtype, copy=not self._gets_new_arrays)
            )
        tensor = torch.from_numpy(value if value.flags.carray else value.copy())
        # PyTorch keeps pinned memory for reuse, and holds it back until the transfer is done.
        staged = torch.empty_like(tensor, dtype=self.dtype if is_float else None, pin_memory=self.device.type == "cuda")
        return staged.copy_(tensor).to(self.device, non_blocking=self.device.type == "cuda")

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            options = {**options, "reset_mask": _arrays(options["reset_mask"])}
        observations, infos = self.env.reset(
            seed=_arrays(seed).tolist() if torch.is_tensor(seed) else seed, options=options
        )
        return self._tensors(observations), infos

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(_arrays(actions))
        convert = self._tensors
        return convert(observations), convert(rewards), convert(terminated), convert(truncated), infos


def _arrays(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.is_cpu and not value.requires_grad and value.dtype is not torch.bfloat16:
            return value.numpy()
        return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, dict):
        return {key: _arrays(item) for key, item in value.items()}
    return type(value)(map(_arrays, value)) if type(value) in (list, tuple) else value
