"""The networks by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from ..._base import _checks
from ...cubes import _grids
from . import (
    awan,
    edsr,
    hdnet,
    hinet,
    hrnet,
    hscnn_plus,
    mirnet,
    mprnet,
    mst_l,
    mst_plus_plus,
    restormer,
    stiebel_unet,
    wiener_plus,
)
from .naming import PublishedKeys


@dataclass(frozen=True)
class Architecture:
    """What there is to know about a network before it is built."""

    title: str
    build: Callable[..., nn.Module]
    """Takes the numbers of channels and bands, and the network's options as keywords."""
    learning_rate: float
    """The published one, for Adam."""
    reach: int | None = None
    """The halo in pixels that makes a tile exact; None if every output depends on the whole image.

    It holds for the default options. Where there is one, the built network's own `reach` holds for its options.
    """
    keys: PublishedKeys | None = None
    """How the authors' checkpoints name the weights; None if there are none to read."""


DEFAULT = "wiener_plus"
NETWORKS: dict[str, Architecture] = {
    DEFAULT: Architecture("Wiener+", wiener_plus.WienerPlus, 2e-3, wiener_plus.WienerPlus.reach),
    "mst_plus_plus": Architecture("MST++", mst_plus_plus.MSTPlusPlus, 4e-4, keys=mst_plus_plus.KEYS),
    "mst_l": Architecture("MST-L", mst_l.MSTL, 4e-4, keys=mst_l.KEYS),
    "mprnet": Architecture("MPRNet", mprnet.MPRNet, 2e-4, keys=mprnet.KEYS),
    "restormer": Architecture("Restormer", restormer.Restormer, 2e-4, keys=restormer.KEYS),
    "mirnet": Architecture("MIRNet", mirnet.MIRNet, 4e-4, keys=mirnet.KEYS),
    "hinet": Architecture("HINet", hinet.HINet, 2e-4, keys=hinet.KEYS),
    "hdnet": Architecture("HDNet", hdnet.HDNet, 4e-4, keys=hdnet.KEYS),
    "awan": Architecture("AWAN", awan.AWAN, 1e-4, keys=awan.KEYS),
    "edsr": Architecture("EDSR", edsr.EDSR, 1e-4, edsr.EDSR.reach, keys=edsr.KEYS),
    "hrnet": Architecture("HRNet", hrnet.HRNet, 1e-4, hrnet.HRNet.reach, keys=hrnet.KEYS),
    "hscnn_plus": Architecture("HSCNN+", hscnn_plus.HSCNNPlus, 2e-4, hscnn_plus.HSCNNPlus.reach, keys=hscnn_plus.KEYS),
    "stiebel_unet": Architecture(
        "Stiebel U-Net", stiebel_unet.StiebelUNet, 1e-4, stiebel_unet.StiebelUNet.reach, keys=stiebel_unet.KEYS
    ),
}


def create(name: str = DEFAULT, *, channels: int = 3, bands: int = 31, **options: Any) -> nn.Module:
    """Return an untrained network, initialised as its authors do.

    Parameters
    ----------
    name
        "wiener_plus", "mst_plus_plus", "mst_l", "mprnet", "restormer", "mirnet", "hinet", "hdnet", "awan", "edsr",
        "hrnet", "hscnn_plus" or "stiebel_unet".
    channels, bands
        The numbers of channels in the image and of bands in the cube. MST++, MST-L, MPRNet, MIRNet and HINet keep
        their 31 features for any other number of bands, and end in a linear map from those to the bands.
    **options
        The network's own: `width` for Wiener+; `shared_gate` for MST-L; `depth`, `width`, `widest`, `prefilter`,
        `bias` and `selu` for the Stiebel U-Net.

    Returns
    -------
    torch.nn.Module
        It maps (batch, channels, height, width) to (batch, bands, height, width), at any size. Its `recipe` holds the
        arguments, so ``create(**network.recipe)`` builds another like it.

    Examples
    --------
    >>> import spectra, torch
    >>> network = spectra.nn.create("mst_plus_plus", channels=4, bands=8)
    >>> network(torch.rand(2, 4, 5, 7)).shape
    torch.Size([2, 8, 5, 7])
    >>> network.recipe
    {'name': 'mst_plus_plus', 'channels': 4, 'bands': 8}
    """
    _checks.one_of(name, NETWORKS, "name")
    _checks.number(channels, "channels", 1, _grids.MOST_BANDS, whole=True)
    _checks.number(bands, "bands", 1, _grids.MOST_BANDS, whole=True)
    architecture = NETWORKS[name]
    signature = inspect.signature(architecture.build)
    try:
        signature.bind(channels, bands, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[2:]) or "none"
        raise ValueError(f"{architecture.title} {error}; its options are: {known}") from None
    network = architecture.build(int(channels), int(bands), **options)
    network.recipe = {"name": name, "channels": int(channels), "bands": int(bands), **options}
    return network


def as_tested(network: nn.Module, protocol: str | None) -> nn.Module:
    """Return a network as the script behind a scoring protocol runs it on whole images: nearly always, itself."""
    return awan.Cropped(network) if protocol == "mst++" and isinstance(network, awan.AWAN) else network
