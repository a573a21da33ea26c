"""The page of one photograph: its picture, a map of uncertainty, and spectra where the reader clicks."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from PIL import Image

from .._dispatch.arrays import to_host
from ..cubes import _grids
from ..cubes.colorimetry import to_srgb
from ..cubes.light import is_radiance
from .pages import write_page

_PICTURE_SAMPLES = 20_000_000  # pixels times bands
_PICTURE_PIXELS = 700_000
_SPECTRA_BYTES = 1_800_000
_MAP_RANGE = 0.05, 2  # of the interval's half width over the spectrum, the same on every page
_MAP_TICKS = 0.05, 0.1, 0.2, 0.5, 1, 2
_INTERVAL = 1.645  # standard deviations on each side hold 90 %
_RECORD = {"camera": "Camera", "light": "Light", "model": "Model"}


def is_reconstruction(results: Any) -> bool:
    """Tell the spectra of an image from the tables of an audit or a study."""
    return isinstance(results, xr.Dataset) and "mean" in results and "wavelength" in results["mean"].dims


def _thinning(height: int, width: int, most: int) -> tuple[slice, slice]:
    """Return evenly spaced rows and columns, of which there are not too many."""
    step = math.ceil(math.sqrt(height * width / most))
    while math.ceil(height / step) * math.ceil(width / step) > most:  # as in a long strip
        step += 1
    return slice(min(step, height) // 2, None, step), slice(min(step, width) // 2, None, step)


def _base64(content: Any) -> str:
    return base64.b64encode(content).decode()


def _jpeg(colours: np.ndarray, quality: int) -> str:
    Image.fromarray(np.rint(255 * np.nan_to_num(colours)).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    return "data:image/jpeg;base64," + _base64(file.getbuffer())


def _picture(mean: xr.DataArray) -> str:
    """Return the colours of the spectra, well exposed if their scale means nothing."""
    bright = np.quantile(np.nan_to_num(mean.values[::4, ::4].mean(axis=-1)), 0.99)
    gain = 0.8 / bright if bright > 0 and mean.attrs.get("scale") != "absolute" else 1
    shown = mean.copy(data=mean.values * np.float32(gain))
    try:
        return _jpeg(to_srgb(shown).values, 88)
    except ValueError:  # bands that no eye sees
        return _jpeg(shown.values.mean(axis=-1).clip(0, 1) ** (1 / 2.2), 88)


def _on_map(shares: Any) -> Any:
    low, high = _MAP_RANGE
    return np.log(np.clip(shares, low, high) / low) / np.log(high / low)


def _uncertainty(mean: np.ndarray, std: np.ndarray) -> dict[str, Any]:
    shares = _INTERVAL * std.mean(axis=-1) / mean.mean(axis=-1).clip(1e-12)
    colours, known = colormaps["viridis"], shares[np.isfinite(shares)]
    return {
        "map": _jpeg(colours(_on_map(shares))[..., :3], 80),
        "colours": ", ".join("#" + bytes(colour[:3]).hex() for colour in colours(np.linspace(0, 1, 9), bytes=True)),
        "ticks": [(f"{100 * _on_map(tick):.1f}%", f"{tick:.0%}") for tick in _MAP_TICKS],
        "typical": f"{np.median(known):.0%}" if known.size else None,
    }


def _packed(values: np.ndarray) -> dict[str, str]:
    """Return spectra as one byte for each sample, between each spectrum's own least and greatest value."""
    low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        codes = np.nan_to_num(np.rint(255 * (values - low) / (high - low))).astype(np.uint8)
    return {"codes": _base64(codes.tobytes()), "ranges": _base64(np.dstack([low, high]).astype("<f4").tobytes())}


def write_photograph_page(results: xr.Dataset, path: Path) -> Path:
    """Write the page for what `reconstruct` or a model's ``predict`` returned. Only some pixels are read."""
    if set(results["mean"].dims) != {"y", "x", "wavelength"}:
        raise ValueError(f"results has dimensions {results['mean'].dims}; a page shows one (y, x, wavelength) cube")
    cubes = results[[name for name in ("mean", "std") if name in results]]
    height, width, bands = (cubes.sizes[dim] for dim in ("y", "x", "wavelength"))
    rows, columns = _thinning(height, width, min(_PICTURE_PIXELS, _PICTURE_SAMPLES // bands))
    cubes = cubes.isel(y=rows, x=columns).compute().transpose("y", "x", "wavelength").sortby("wavelength")
    values = {name: to_host(cube.data) for name, cube in cubes.items()}
    kept = _thinning(cubes.sizes["y"], cubes.sizes["x"], _SPECTRA_BYTES // (2 * (bands + 8)))
    record, grid = results["mean"].attrs | results.attrs, _grids.as_grid(cubes.wavelength)
    is_light = is_radiance(record) or record.get("light") == "none"
    return write_page(
        "photograph.html",
        path,
        title=record.get("source", "a photograph"),
        record={label: record[key] for key, label in _RECORD.items() if key in record},
        size=f"{width} × {height} pixels, with {bands} bands from {grid[0]:g} to {grid[-1]:g} nm",
        scale=record.get("scale"),
        assumptions=str(record.get("assumptions", "")).splitlines(),
        picture=_picture(cubes["mean"].copy(data=values["mean"]).assign_attrs(record)),
        uncertainty=_uncertainty(values["mean"], values["std"]) if "std" in values else None,
        spacing=rows.step * kept[0].step,
        points={
            "width": width,
            "height": height,
            "ys": list(range(height)[rows][kept[0]]),
            "xs": list(range(width)[columns][kept[1]]),
            "wavelengths": grid.tolist(),
            "interval": _INTERVAL,
            "quantity": ("Radiance" if is_light else "Reflectance")
            + " (relative)" * (record.get("scale") == "relative"),
            **{name: _packed(cube[kept]) for name, cube in values.items()},
        },
    )
