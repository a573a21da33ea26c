"""All that the rest of the package may know of a particular network."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ...camera.camera import Camera
from .gauge import Gauge
from .spec import NamedNetwork, Scaling


@dataclass(frozen=True, eq=False)
class PublishedKeys:
    """The translation between a network's state dict and its authors'."""

    names: Mapping[str, str]
    """Our name and theirs for parts of a key, read from the left and longest first. Other parts are the same."""
    sizes: Mapping[str, tuple[str, int]]
    """For an argument of the network, the published key and the axis whose length it is."""
    unused: str | None = None
    """A pattern that finds the published keys on which no output depends."""
    absent: frozenset[str] = frozenset()
    """Our keys that their checkpoints lack."""

    def translate(self, key: str) -> str:
        """Return the authors' key for one of ours."""
        parts = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        return re.sub(rf"\b(?:{parts})\b", lambda match: self.names[match[0]], key)

    def ignores(self, key: str) -> bool:
        """Return whether a published key has no counterpart here."""
        return self.unused is not None and re.search(self.unused, key) is not None


@dataclass(frozen=True)
class Published:
    """A checkpoint that a network's authors wrote, and what the user says of it."""

    file: Path
    title: str
    state: Mapping[str, Tensor]
    is_usual: bool
    """Whether the weights lie where the MST++ scripts put them."""
    channel_order: str | None
    trained_with: str | None
    build: Callable[..., nn.Module]
    """Returns the network with these weights, given any options that their shapes do not show."""


def read_rgb(published: Published) -> nn.Module:
    """Return a published network that has no options, and takes RGB."""
    if published.channel_order is not None:
        raise ValueError(
            f"channel_order is {published.channel_order!r}, but {published.file} holds {published.title}, "
            "which takes RGB; leave it out"
        )
    return published.build()


@dataclass(frozen=True)
class Architecture:
    """A kind of network. Whatever is particular to one is a hook here, written in that network's file."""

    title: str
    build: type[NamedNetwork]
    """Takes the numbers of channels and bands, and the network's options as keywords."""
    learning_rate: float
    """The published one, for Adam."""
    keys: PublishedKeys | None = None
    """How the authors' checkpoints name the weights; None if there are none to read."""
    read_published: Callable[[Published], nn.Module] = read_rgb
    published_scaling: Scaling = "min-max"
    """What the authors' weights expect."""
    under_protocol: Callable[[nn.Module, str | None], nn.Module] = lambda network, _: network
    """Returns the network as the script behind a scoring protocol runs it on whole images."""
    wiener_matrix: Callable[[nn.Module], Tensor | None] = lambda _: None
    """Returns the (channels, bands) weights, if there are any, that training starts as the Wiener estimate."""
    gauge: Callable[[nn.Module], Gauge | None] = lambda _: None
    """Returns any part that training fits to the scenes' gains. The network is then told each patch's as ``gain``."""
    response_matrix: Callable[[nn.Module], Tensor | None] = lambda _: None
    """Returns any (channels, bands) buffer that training fills with the response, which is also a second input."""
    completed_by: Callable[[nn.Module, Camera, np.ndarray], nn.Module] = lambda network, *_: network
    """Returns the network, or a copy with what its authors' checkpoint lacks of a camera on some wavelengths."""

    std_keywords: Callable[[nn.Module], Mapping[str, Any]] = lambda _: {}
    """Returns any keywords under which the network gives a standard deviation too."""
    recipe: Callable[[bool], Mapping[str, Any]] = lambda _: {}
    """Returns the settings of `Recipe` that go with the network, given whether it is trained on metamers."""
    suits_bfloat16: bool = False
    """Whether it trains in bfloat16 on a CPU that has it, unless told otherwise."""

    @property
    def reach(self) -> int | None:
        """That of the network with its default options."""
        return self.build.reach
