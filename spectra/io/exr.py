"""Spectral OpenEXR: Fichet et al.'s layout, and that of the KAIST set."""

import re
from pathlib import Path

import numpy as np

from .._base._checks import MissingOptionError
from .._base.messages import option
from .bands import LIGHT_SPEED, band_axis, take_wavelengths
from .files import reading, require_plausible
from .stored import Request, Stored

_BAND = re.compile(
    r"(?P<layer>(?:.*\.)?S[0-3](?=\.)|.*?)\.?(?P<number>(?:\d+(?:[.,]\d*)?|,\d+)(?:[Ee][-+]?\d{1,3})?)"
    r"(?P<prefix>da|[YZEPTGMkhdcmunpfazy]?)(?P<unit>m|Hz)"
)
_POWERS = dict(zip("yzafpnum kMGTPEZY", range(-24, 25, 3), strict=True)) | {"c": -2, "d": -1, "": 0, "da": 1, "h": 2}
_KAIST = np.arange(420.0, 721.0, 10.0)
_QUANTITIES = {"T": "reflectance", "S0": "radiance"}


def _wavelength(channel: re.Match[str]) -> float:
    """Return the wavelength in nm of a channel that is named after a length or a frequency, with any SI prefix."""
    value = float(channel["number"].replace(",", ".")) * 10.0 ** _POWERS[channel["prefix"]]
    return round(value * 1e9 if channel["unit"] == "m" or not value else LIGHT_SPEED / value, 4)


def read_exr(path: Path, request: Request) -> Stored:
    """Return the cube. `variable` names the layer, such as ``"T"``, where there are several."""
    import OpenEXR

    with reading(path, "an OpenEXR file"):
        with OpenEXR.File(str(path), header_only=True) as file:
            (low, high), names = file.header()["dataWindow"], [channel.name for channel in file.header()["channels"]]
        require_plausible(int(np.prod(high - low + 1, dtype=object)) * len(names) * 2, path.stat().st_size)
    layers: dict[str, dict[float, str]] = {}
    for match in filter(None, map(_BAND.fullmatch, names)):
        layers.setdefault(match["layer"], {})[_wavelength(match)] = match[0]
    if not layers:
        raise ValueError(
            f"{path} has the channels {names[:8]}, and none is named after a wavelength; it is not a spectral image"
        )
    layer = request.variable or (next(iter(layers)) if len(layers) == 1 else None)
    if layer not in layers:
        raise MissingOptionError(f"{path} has the spectral layers {list(layers)}; name one with " + option("variable"))
    wavelengths, channels = zip(*sorted(layers[layer].items()), strict=True)
    missing = set(_KAIST) - set(wavelengths)
    is_kaist = layer == "w" and (re.fullmatch(r"scene\d\d_reflectance", path.stem) or wavelengths == tuple(_KAIST))
    if is_kaist and missing:
        raise ValueError(f"{path} lacks the band at {min(missing):g} nm; fetch it again")
    with reading(path, "an OpenEXR file"), OpenEXR.File(str(path), separate_channels=True) as file:
        values = np.stack([file.channels()[name].pixels for name in channels])
    _, grid = band_axis(
        values.shape, path, take_wavelengths({"nm": np.array(wavelengths)}, path, request.wavelengths), 0
    )
    quantity = "reflectance" if is_kaist else _QUANTITIES.get(layer)
    return Stored(values, (1, 2, 0), grid, attrs={"quantity": quantity} if quantity else {})
