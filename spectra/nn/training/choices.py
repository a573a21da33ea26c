"""Settling a run's network and recipe: from the call, then from a run in its folder, then from the network's own."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from torch import nn

from ..._base import _checks
from ...io.files import PathLike, reading
from ..factories import NetworkSource, factory_of
from ..model import Network
from ..networks.registry import DEFAULT, architecture_of
from ..networks.spec import spec_of
from ..storage import BEST, KIND, LAST, read_checkpoint
from .recipes import PRESETS, LossName, Metamers, OptimiserName, Preset, Recipe, changed


def _stored(out: PathLike | None) -> tuple[Any, dict[str, Any]]:
    """Return the network's name and the settings of any run in a folder. A user's own code is not among them."""
    paths = [Path(out).expanduser() / name for name in (LAST, BEST)] if out is not None else []
    if (path := next(filter(Path.exists, paths), None)) is None:
        return None, {}
    header = read_checkpoint(path)[0]
    with reading(path, KIND):
        settings = dict(header["training"].get("recipe", {}))
        settings["metamers"] = settings.get("metamers") and Metamers(**settings["metamers"])
        for name, known in {"loss": LossName, "optimiser": OptimiserName}.items():
            if settings.get(name) not in get_args(known):
                settings.pop(name, None)
        changed(Recipe(), settings)  # so that a damaged header is blamed on its file
        return (header["network"] or {}).get("name"), settings if path.name == LAST else {}


@dataclasses.dataclass(frozen=True)
class Choices:
    """What is to be trained, and how."""

    network: NetworkSource
    preset: Preset | None
    given: Mapping[str, Any]
    stored: Mapping[str, Any]

    def recipe(self, module: nn.Module | None = None) -> Recipe:
        """Return the recipe for the network's module. Before that is made, this serves to read the scenes."""
        base = self.stored
        if module is not None and not base and self.preset != "paper":
            base = architecture_of(module).recipe(self.recipe().metamers is not None)
        rate = {"learning_rate": self.stored.get("learning_rate")}  # which naming an optimiser would forget
        return functools.reduce(changed, [base, PRESETS[self.preset], rate | dict(self.given)], Recipe())


def chosen(
    network: NetworkSource | None, preset: Preset | None, settings: Mapping[str, Any], out: PathLike | None
) -> Choices:
    """Gather the choices of a call."""
    _checks.one_of(preset, (None, *get_args(Preset)), "preset")
    name, stored = _stored(out)
    network = (name or DEFAULT) if network is None else network
    factory_of(network)  # which refuses anything else before a folder is made
    expected = spec_of(network).scaling if isinstance(network, nn.Module) else "none"
    expected = network.scaling if isinstance(network, Network) else expected
    given = {name: value for name, value in settings.items() if value is not None}
    given |= {"metamers": "none"} if settings.get("metamers", "") is None else {}  # which is no setting left out
    return Choices(network, preset, given if expected == "none" else {"scaling": expected} | given, stored)
