"""What a module may return: its cubes, or those and their standard deviations."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


def cubes_in(output: Any) -> list[Any]:
    """Return the mean and any standard deviation, from a tensor, a pair, or a mapping of ``mean`` and ``std``."""
    if isinstance(output, Mapping) and output.keys() == {"mean", "std"}:
        return [output["mean"], output["std"]]
    return list(output) if isinstance(output, tuple | list) and len(output) == 2 else [output]


def checked_cubes(output: Any, shape: tuple[int, ...], name: str) -> list[Tensor]:
    """Return what `cubes_in` does, unless it is not of this shape."""
    for cubes in (parts := cubes_in(output)):
        if not isinstance(cubes, Tensor) or cubes.shape != shape:
            found = f"shape {tuple(cubes.shape)}" if isinstance(cubes, Tensor) else f"a {type(cubes).__name__}"
            raise ValueError(
                f"{name} returned {found}; it must return a tensor of (batch, bands, y, x) = {tuple(shape)}, "
                "or two of them: the mean and the standard deviation"
            )
    return parts
