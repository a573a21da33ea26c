"""What a torch module does not say of itself, and must keep wherever it is passed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, nn

Scaling = Literal["none", "min-max", "8 bits to 12"]

_ATTRIBUTE = "spectra_spec"  # a user's module may well have a layer named `spec`


@dataclasses.dataclass(frozen=True)
class Spec:
    """How a module was built, and what its weights expect."""

    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of `create`, and ``decoder`` for a network in a `Decoder`. A user's own module has no ``name``."""
    scaling: Scaling = "none"


def spec_of(module: nn.Module) -> Spec:
    """Return a module's spec, which is empty for a user's own."""
    return getattr(module, _ATTRIBUTE, Spec())


def update_spec(module: nn.Module, **changes: Any) -> None:
    """Change some fields of a module's spec."""
    setattr(module, _ATTRIBUTE, dataclasses.replace(spec_of(module), **changes))


class NamedNetwork(nn.Module):
    """A network that `create` builds by name."""

    reach: int | None = None
    """The halo in pixels that makes a tile exact; None if every output depends on the whole image."""

    @property
    def recipe(self) -> dict[str, Any]:
        """The arguments with which `create` builds another like it."""
        return dict(spec_of(self).arguments)


class SurveyingNetwork(NamedNetwork):
    """A network that needs only some sums of the whole image, so that its tiles are exact.

    Its ``forward`` takes those (batch, terms) sums after the images, and without them works them out itself. Apart from
    them, no output depends on pixels that are more than 32 away.
    """

    surveys: tuple[int, ...]
    """The number of terms in each sum. Each takes a pass over the image."""

    def survey(self, images: Tensor, sums: Sequence[Tensor]) -> tuple[Tensor, int]:
        """Return the (batch, terms, y, x) terms of the next sum after `sums`, and their spacing in pixels."""
        raise NotImplementedError
