"""The networks by name."""

import inspect
from typing import Any, Literal, get_args

from torch import nn

from ..._base import _checks
from ...cubes import _grids
from . import (
    awan,
    edsr,
    gmsr,
    hdnet,
    hinet,
    hprn,
    hrnet,
    hscnn_plus,
    hysat,
    mirnet,
    mprnet,
    msfn,
    mst_l,
    mst_plus_plus,
    restormer,
    spectra_net,
    ssrnet,
    ssthyper,
    stiebel_unet,
    wiener_plus,
)
from .architecture import Architecture
from .spec import NamedNetwork, spec_of, update_spec

Name = Literal[
    "spectra_net",
    "wiener_plus",
    "mst_plus_plus",
    "mst_l",
    "mprnet",
    "restormer",
    "mirnet",
    "hinet",
    "hdnet",
    "awan",
    "edsr",
    "hrnet",
    "hscnn_plus",
    "stiebel_unet",
    "hprn",
    "hysat",
    "ssrnet",
    "ssthyper",
    "gmsr",
    "msfn",
]
DEFAULT: Name = "spectra_net"
NETWORKS: dict[Name, Architecture] = {
    DEFAULT: spectra_net.ARCHITECTURE,
    "wiener_plus": Architecture("Wiener+", wiener_plus.WienerPlus, 2e-3, wiener_matrix=wiener_plus.wiener_matrix),
    "mst_plus_plus": Architecture("MST++", mst_plus_plus.MSTPlusPlus, 4e-4, mst_plus_plus.KEYS),
    "mst_l": Architecture("MST-L", mst_l.MSTL, 4e-4, mst_l.KEYS),
    "mprnet": Architecture("MPRNet", mprnet.MPRNet, 2e-4, mprnet.KEYS),
    "restormer": Architecture("Restormer", restormer.Restormer, 2e-4, restormer.KEYS),
    "mirnet": Architecture("MIRNet", mirnet.MIRNet, 4e-4, mirnet.KEYS),
    "hinet": Architecture("HINet", hinet.HINet, 2e-4, hinet.KEYS),
    "hdnet": Architecture("HDNet", hdnet.HDNet, 4e-4, hdnet.KEYS),
    "awan": Architecture("AWAN", awan.AWAN, 1e-4, awan.KEYS, under_protocol=awan.under_protocol),
    "edsr": Architecture("EDSR", edsr.EDSR, 1e-4, edsr.KEYS),
    "hrnet": Architecture("HRNet", hrnet.HRNet, 1e-4, hrnet.KEYS, hrnet.read_published),
    "hscnn_plus": Architecture("HSCNN+", hscnn_plus.HSCNNPlus, 2e-4, hscnn_plus.KEYS),
    "stiebel_unet": Architecture(
        "Stiebel U-Net", stiebel_unet.StiebelUNet, 1e-4, stiebel_unet.KEYS, stiebel_unet.read_published, "8 bits to 12"
    ),
    "hprn": Architecture("HPRN", hprn.HPRN, 1.2e-4, hprn.KEYS),
    "hysat": Architecture("HySAT", hysat.HySAT, 4e-4, hysat.KEYS),
    "ssrnet": ssrnet.ARCHITECTURE,
    "ssthyper": Architecture("SSTHyper", ssthyper.SSTHyper, 4e-4, ssthyper.KEYS),
    "gmsr": Architecture("GMSR", gmsr.GMSR, 1e-4, gmsr.KEYS),
    "msfn": Architecture("MSFN", msfn.MSFN, 4e-4, msfn.KEYS),
}
_USUAL_RATE = 4e-4


def create(name: Name = DEFAULT, *, channels: int = 3, bands: int = 31, **options: Any) -> NamedNetwork:
    """Return an untrained network, initialised as its authors do.

    Parameters
    ----------
    name
        "spectra_net", "wiener_plus", "mst_plus_plus", "mst_l", "mprnet", "restormer", "mirnet", "hinet", "hdnet",
        "awan", "edsr", "hrnet", "hscnn_plus", "stiebel_unet", "hprn", "hysat", "ssrnet", "ssthyper", "gmsr" or "msfn".
    channels, bands
        The numbers of channels in the image and of bands in the cube. A network that was published with 31 features
        throughout, such as MST++, keeps them for any other number of bands, and ends in a linear map to the bands.
    **options
        The network's own: `width` for SpectraNet and Wiener+; `shared_gate` for MST-L; `depth`, `width`, `widest`,
        `prefilter`, `bias` and `selu` for the Stiebel U-Net; `needs_response` for SSRnet.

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
    _checks.one_of(name, get_args(Name), "name")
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
    update_spec(network, arguments={"name": name, "channels": int(channels), "bands": int(bands), **options})
    return network


def architecture_of(module: nn.Module) -> Architecture:
    """Return a module's architecture. A user's own has its class's name as a title, and no hooks."""
    own = Architecture(type(module).__name__, NamedNetwork, _USUAL_RATE)
    return NETWORKS.get(spec_of(module).arguments.get("name", ""), own)
