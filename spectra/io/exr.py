"""Spectral OpenEXR: Fichet et al.'s layout, and that of the KAIST set."""

import re
from pathlib import Path

import numpy as np

from .._checks import MissingOptionError
from .bands import band_axis, take_wavelengths
from .files import reading, require_plausible
from .stored import Request, Stored

_BAND = re.compile(r"(?P<layer>.*?)\.?(?P<number>\d+(?:[.,]\d+)?)(?P<unit>[nu]m)")
_QUANTITIES = {"T": "reflectance", "S0": "radiance", "w": "reflectance"}


def read_exr(path: Path, request: Request) -> Stored:
    """Return the cube. `variable` names the layer, such as ``"T"``, where there are several."""
    import OpenEXR

    with reading(path, "an OpenEXR file"):
        with OpenEXR.File(str(path), header_only=True) as file:
            (low, high), names = file.header()["dataWindow"], [channel.name for channel in file.header()["channels"]]
        require_plausible(int(np.prod(high - low + 1, dtype=object)) * len(names) * 2, path.stat().st_size)
    layers: dict[str, dict[float, str]] = {}
    for match in filter(None, map(_BAND.fullmatch, names)):
        wavelength = float(match["number"].replace(",", ".")) * (1000 if match["unit"] == "um" else 1)
        layers.setdefault(match["layer"], {})[wavelength] = match[0]
    if not layers:
        raise ValueError(
            f"{path} has the channels {names[:8]}, and none is named after a wavelength; it is no spectral image"
        )
    layer = request.variable or (next(iter(layers)) if len(layers) == 1 else None)
    if layer not in layers:
        raise MissingOptionError(f"{path} has the spectral layers {list(layers)}; name one with variable=")
    wavelengths, channels = zip(*sorted(layers[layer].items()), strict=True)
    if layer == "w" and (missing := set(np.arange(wavelengths[0], wavelengths[-1], 10.0)) - set(wavelengths)):
        raise ValueError(f"{path} lacks the band at {min(missing):g} nm; fetch it again")
    with reading(path, "an OpenEXR file"), OpenEXR.File(str(path), separate_channels=True) as file:
        values = np.stack([file.channels()[name].pixels for name in channels])
    _, grid = band_axis(
        values.shape, path, take_wavelengths({"nm": np.array(wavelengths)}, path, request.wavelengths), 0
    )
    return Stored(values, (1, 2, 0), grid, attrs={"quantity": _QUANTITIES[layer]} if layer in _QUANTITIES else {})
