"""A model's tensors and optimisers, which PyTorch saves, with their gradients and hooks."""

import functools
import io
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from envring._shared import errors

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Weights:
    def __init__(self, model: Any, modules: dict[str, Any]) -> None:
        self._model = model
        # These are saved by their names in the policy of the start, since a callback may take them out of it.
        self._tensors = self._named("parameters") | self._named("buffers")
        self._first_hooks = {place: set(hooks) for place, hooks in self._hooks().items()}
        self._classes = {name: (module, type(module)) for name, module in modules.items()}
        others = {name: one for name, one in self._torch_objects(0).items() if not isinstance(one, torch.nn.Module)}
        self.kept = others | self._tensors  # what the trainer's graph leaves to this class

    def _named(self, what: str) -> dict[str, Any]:
        return dict(getattr(self._model.policy, f"named_{what}", lambda _: ())("policy"))

    def _torch_objects(self, which: int) -> dict[str, Any]:
        """The model's objects that have a state_dict() if `which` is 0, and its lone tensors if it is 1."""
        names = self._model._get_torch_save_params()[which]
        return {name: functools.reduce(getattr, name.split("."), self._model) for name in names}

    def _hooks(self) -> dict[tuple[str, str], Any]:
        """The hooks on the gradients of the policy's weights."""
        each = ((name, one, kind) for name, one in self._named("parameters").items() for kind in _HOOKS)
        return {(name, kind): getattr(one, kind) for name, one, kind in each if getattr(one, kind) is not None}

    def _optimizers(self) -> dict[str, Any]:
        return {name: one for name, one in self._torch_objects(0).items() if isinstance(one, torch.optim.Optimizer)}

    def save(self) -> dict[str, Any]:
        """Its part of the extras of the trainer's graph."""
        for name in (name for name, (module, cls) in self._classes.items() if type(module) is not cls):
            raise errors.Error(f"{name} has got another class, as from a parametrization. Apply that before learn().")
        # Gradients that no optimiser clears still count when gradients are clipped, so they are saved.
        gradients = {name: (one.requires_grad, one.grad) for name, one in self._named("parameters").items()}
        first = {name: one.detach() for name, one in self._tensors.items()}  # torch.save() writes shared memory once
        torch.save((self._model.get_parameters(), self._torch_objects(1), gradients, first), file := io.BytesIO())
        hooks = {place: own for place, own in self._hooks().items() if set(own) != self._first_hooks.get(place)}
        return {
            "tensors": file.getvalue(),
            "groups": {name: [own["params"] for own in one.param_groups] for name, one in self._optimizers().items()},
            "gradients' hooks": hooks,
            "hooks": RemovableHandle.next_id,
        }

    def load(self, extras: dict[str, Any]) -> None:
        parameters, lone, gradients, *first = torch.load(io.BytesIO(extras["tensors"]), "cpu", weights_only=False)
        for name, groups in extras.get("groups", {}).items():  # a callback may have added one
            self._optimizers()[name].param_groups[:] = [{"params": weights} for weights in groups]
        for (name, kind), hooks in extras.get("gradients' hooks", {}).items():
            setattr(self._named("parameters")[name], kind, hooks)
        RemovableHandle.next_id = max(RemovableHandle.next_id, extras.get("hooks", 0))
        for name, tensor in first[0].items() if first else ():
            self._tensors[name].data = self._tensors[name].data.resize_(tensor.shape).copy_(tensor)
        self._model.set_parameters(parameters)
        for name, tensor in self._torch_objects(1).items():
            tensor.data.copy_(lone[name])
        for name, weights in self._named("parameters").items():
            weights.requires_grad, gradient = gradients[name]
            weights.grad = None if gradient is None else gradient.to(weights.device)
