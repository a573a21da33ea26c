"""Making a run's optimiser, and keeping its state in tensors and plain values."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..storage import within
from .muon import Muon
from .recipes import OptimiserFactory, Recipe

_NO_SETTINGS = {"params", "fused", "foreach", "capturable"}  # the last three choose between ways to one result


def learnable(module: nn.Module) -> list[nn.Parameter]:
    """Return the parameters that need a gradient."""
    return [weights for weights in module.parameters() if weights.requires_grad]


def _weights_in(optimiser: Optimizer) -> list[Tensor]:
    return [weights for group in optimiser.param_groups for weights in group["params"]]


def made_by(factory: OptimiserFactory, parameters: list[nn.Parameter]) -> Optimizer:
    """Return a user's optimiser, if a run can take steps with it."""
    if not isinstance(optimiser := factory(list(parameters)), Optimizer):
        raise TypeError(f"optimiser returned a {type(optimiser).__name__}; it must return a torch.optim.Optimizer")
    name, closure = type(optimiser).__name__, inspect.signature(optimiser.step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise TypeError(f"{name} needs a closure for each step; choose an optimiser that does not")
    if set(_weights_in(optimiser)) - set(parameters):
        raise ValueError(f"{name} holds other parameters than it was given; use those, since the run trains a copy")
    if any(group.get("lr") is None for group in optimiser.param_groups):
        raise ValueError(f"{name} has a group without an lr, which the schedule needs; give it one")
    return optimiser


def optimiser_for(groups: Mapping[nn.Module, float], recipe: Recipe) -> Optimizer:
    """Return Adam with each module at its rate, or else the recipe's optimiser, which chooses its own groups."""
    if recipe.optimiser is None:
        rated = [{"params": weights, "lr": rate} for part, rate in groups.items() if (weights := learnable(part))]
        return torch.optim.Adam(rated, fused=True)
    factory = Muon if isinstance(recipe.optimiser, str) else recipe.optimiser
    optimiser = made_by(factory, [weights for part in groups for weights in learnable(part)])
    if recipe.learning_rate is not None:
        fastest = max(group["lr"] for group in optimiser.param_groups)
        for group in optimiser.param_groups:
            group["lr"] = recipe.learning_rate * (group["lr"] / fastest if fastest else 1)
    return optimiser


def _is_off(option: Any) -> bool:
    return option is None or (np.isscalar(option) and not option)


def settings_of(optimiser: Optimizer) -> list[Any]:
    """Return what an optimiser says of itself. Options that are off are left out, since torch keeps adding those."""
    groups = [
        {name: value for name, value in sorted(group.items()) if name not in _NO_SETTINGS and not _is_off(value)}
        for group in optimiser.param_groups
    ]
    return [type(optimiser).__name__, *groups]


def packed(state: Any, key: str, tensors: dict[str, Tensor]) -> Any:
    """Return a state as JSON can hold it, and add its tensors to `tensors`, under names that begin with `key`."""
    match state:
        case np.generic() | np.ndarray():
            return {"numpy": state.tolist(), "dtype": state.dtype.name}
        case None | bool() | int() | float() | str():
            return state
        case Tensor():
            tensors[key] = state
            return {"tensor": key}
        case dict():
            return {"dict": [[name, packed(part, f"{key}.{name}", tensors)] for name, part in state.items()]}
        case list() | tuple():
            parts = [packed(part, f"{key}.{index}", tensors) for index, part in enumerate(state)]
            return {"tuple": parts} if isinstance(state, tuple) else parts
    raise TypeError(
        f"{key} is a {type(state).__name__}, which a checkpoint cannot hold without pickle; "
        "let the optimiser's state_dict have only tensors, numbers and strings, in dicts, lists and tuples"
    )


def _unpacked(state: Any, tensors: Mapping[str, Tensor]) -> Any:
    match state:
        case {"tensor": key}:
            return tensors[key]
        case {"numpy": values, "dtype": dtype}:
            return np.array(values, dtype)[()]
        case {"dict": items}:
            return {name: _unpacked(part, tensors) for name, part in items}
        case {"tuple": parts}:
            return tuple(_unpacked(parts, tensors))
        case list():
            return [_unpacked(part, tensors) for part in state]
    return state


def restore(optimiser: Optimizer, stored: Any, tensors: Mapping[str, Tensor]) -> None:
    """Give an optimiser the state that was `packed`, or else the moments of Adam that the first release wrote."""
    parameters = _weights_in(optimiser)
    if stored is None:
        moments = {index: own for index in range(len(parameters)) if (own := within(tensors, f"adam.{index}"))}
        state = optimiser.state_dict() | {"state": moments}
    else:
        state = _unpacked(stored, tensors)
    optimiser.load_state_dict(state)
    # Torch casts each tensor to the type of its weights, and fused steps take it to lie in memory as they do.
    for index, weights in enumerate(parameters):
        for name, part in state["state"].get(index, {}).items():
            if isinstance(part, Tensor):
                loaded = optimiser.state[weights]
                like = weights if part.shape == weights.shape else part
                loaded[name] = torch.empty_like(like, dtype=part.dtype, device=loaded[name].device).copy_(part)
