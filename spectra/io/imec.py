"""The calibration files of imec's mosaic sensors, which XIMEA's cameras have too."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from ..camera.camera import Camera
from ..camera.patterns import LONGEST_SIDE
from ..camera.responses import AVERAGED
from ..cubes import _grids
from .files import PathLike, blaming, existing, reading
from .matlab import read_matlab
from .text import decoded_text

_ROOT = "sensor_calibration"
_KIND = "an imec or XIMEA calibration"
_MODEL = re.compile(r"SSM(\d)x(\d)-(\d{3})_(\d{3,4})", re.IGNORECASE)
"""In a file's name: the pattern's columns and rows, and the range of its bands in nm."""
_MEASURED_AT = "400:1:1000"  # nm, in all of imec's calibrations
_BEYOND_THE_BANDS = 10  # nm, by which a camera's band-pass filter is wider on each side


class Calibration(NamedTuple):
    """What a file says of a camera."""

    response: xr.DataArray
    pattern: np.ndarray
    bits: int | None = None
    full_well: float | None = None
    """In electrons."""


def _response(values: np.ndarray, grid: np.ndarray, path: Path) -> xr.DataArray:
    """Label the curves. Their peaks are about as narrow as a cube's bands, so a point of each band would mislead."""
    return xr.DataArray(values, {"wavelength": np.array(grid)}, ("wavelength", "channel"), path.stem, dict(AVERAGED))


def _child(parent: ElementTree.Element, name: str) -> ElementTree.Element:
    if (found := parent.find(name)) is None:
        raise ValueError(f"its {parent.tag} has no {name}")
    return found


def _numbers(parent: ElementTree.Element, name: str) -> np.ndarray:
    """Return a list of numbers, which newer files hold in an attribute and older ones as text with commas."""
    element = _child(parent, name)
    values = np.array(element.get("values", element.text or "").replace(",", " ").split(), float)
    if values.size != int(element.get("nr_elements", values.size)) or not np.isfinite(values).all():
        raise ValueError(f"a {name} does not hold {element.get('nr_elements', 'only')} finite numbers")
    return values


def _curve(parent: ElementTree.Element, grid: np.ndarray) -> np.ndarray:
    if (values := _numbers(parent, "response")).size != grid.size:
        raise ValueError(f"a {parent.tag} has {values.size} values for {grid.size} wavelengths")
    return values


def _sample_points(parent: ElementTree.Element) -> np.ndarray:
    grid = _grids.as_grid(_numbers(parent, "sample_points_nm"), "its sample_points_nm")
    if (np.diff(grid) <= 0).any():
        raise ValueError("its sample_points_nm do not ascend")
    return grid


def _pattern(zone: ElementTree.Element) -> np.ndarray:
    """Return the channels from the sensor's corner, where the filters may begin a few pixels further in."""
    shape, cell = (
        [int(zone.findtext(f"{part}_{side}", "1")) for side in ("height", "width")] for part in ("pattern", "filter")
    )
    if min(*shape, *cell) < 1 or max(shape[0] * cell[0], shape[1] * cell[1]) > LONGEST_SIDE:
        raise ValueError(f"its pattern has {shape} filters of {cell} pixels, and the limit is {LONGEST_SIDE} a side")
    pattern = np.arange(shape[0] * shape[1]).reshape(shape).repeat(cell[0], 0).repeat(cell[1], 1)
    return np.roll(pattern, [int(zone.findtext(f"filter_area/offset_{axis}", "0")) for axis in "yx"], (0, 1))


def read_xml(path: Path) -> Calibration:
    """Read a calibration, with each band's response multiplied by those of the filters in front of the sensor."""
    text = decoded_text(path)
    with reading(path, _KIND):
        if "<!DOCTYPE" in text or "\0" in text:  # entities can only be declared there, and could fill the memory
            raise ValueError("it has a DOCTYPE or a null byte, which no calibration has")
        if (root := ElementTree.fromstring(text.strip())).tag != _ROOT:
            raise ValueError(f"it holds a {root.tag}, not a {_ROOT}")
        zones = root.findall("filter_info/filter_zones/filter_zone")
        if (layouts := [zone.get("layout", "").upper() for zone in zones]) != ["MOSAIC"]:
            raise ValueError(f"its filters are laid out as {layouts}, and not as one MOSAIC")
        grid, pattern = _sample_points(_child(root, "filter_info/calibration_info")), _pattern(zones[0])
        bands = sorted(zones[0].findall("bands/band"), key=lambda band: int(band.get("index", -1)))
        if [int(band.get("index", -1)) for band in bands] != list(range(pattern.max() + 1)):
            raise ValueError(f"its {len(bands)} bands are not numbered 0 to {pattern.max()}, as its pattern needs")
        values = np.stack([_curve(band, grid) for band in bands], axis=1)
        for part in root.findall("system_info/optical_components/optical_component"):
            values *= np.interp(grid, points := _sample_points(part), _curve(part, points))[:, None]
        bits, full_well = (root.findtext(f"sensor_info/{name}") for name in ("bit_depth", "full_well_capacity_e"))
        return Calibration(
            _response(values, grid, path), pattern, int(bits or 0) or None, float(full_well or 0) or None
        )


def _from_matlab(path: Path) -> Calibration:
    """Read the bare sensor's responses, and take the rest from the sensor's name."""
    if not (model := _MODEL.search(path.name)):
        raise ValueError(
            f"{path} is not named after its sensor, as CMV2K-SSM4x4-470_620-9.4.6.8.mat is, so its mosaic is unknown; "
            "rename it, or use Camera(open_response(path), mosaic=...)"
        )
    (columns, rows, first, last), grid = map(int, model.groups()), _grids.as_grid(_MEASURED_AT)
    arrays = [each for each in read_matlab(path).values() if isinstance(each, np.ndarray) and each.dtype.kind == "f"]
    tables = [table for each in arrays for table in (each, each.T) if table.shape == (grid.size, rows * columns)]
    if len(tables) != 1:
        raise ValueError(
            f"{path} has {len(tables)} arrays of {rows * columns} responses on {_MEASURED_AT} nm; "
            "choose one with Camera(open_response(path, variable=..., wavelengths=...), mosaic=...)"
        )
    first, last = first - _BEYOND_THE_BANDS, last + _BEYOND_THE_BANDS
    message = (
        f"{path} lacks the camera's band-pass filter, so one from {first} to {last} nm is assumed; open the camera's "
        "XML calibration to use the real filter"
    )
    warnings.warn(message, stacklevel=3)
    passed = tables[0] * ((first <= grid) & (grid <= last))[:, None]
    return Calibration(_response(passed, grid, path), np.arange(rows * columns).reshape(rows, columns))


def is_calibration_xml(path: Path) -> bool:
    """Tell a calibration from the other XML that holds curves, a lamp's."""
    return path.suffix.casefold() == ".xml" and path.is_file() and "<IESTM2714" not in decoded_text(path)


def is_calibration(path: Path) -> bool:
    """Tell whether a file describes a camera with its mosaic, and not only a response."""
    return is_calibration_xml(path) or (path.suffix.casefold() == ".mat" and bool(_MODEL.search(path.name)))


def open_camera(path: PathLike) -> Camera:
    """Open the calibration of an imec or XIMEA mosaic camera.

    Parameters
    ----------
    path : path
        The maker's XML file, or a .mat file of its responses that is named after the sensor. A .mat file lacks the
        camera's band-pass filter, so an ideal one is assumed, 10 nm wider on each side than the range in its name.

    Returns
    -------
    Camera
        Its channels are numbered as the file's bands, and its `mosaic` begins at the corner of the whole sensor. If
        the file gives them, it has the sensor's `bits`, and an `npe` at which white just fills a pixel.

    Examples
    --------
    >>> import numpy as np, spectra, pathlib
    >>> _ = pathlib.Path("two.xml").write_text('''<sensor_calibration><filter_info>
    ...   <calibration_info><sample_points_nm values="500 550 600"/></calibration_info>
    ...   <filter_zones><filter_zone layout="MOSAIC"><pattern_width>2</pattern_width><bands>
    ...     <band index="0"><response values="0.3 0.1 0"/></band>
    ...     <band index="1"><response values="0 0.1 0.3"/></band>
    ...   </bands></filter_zone></filter_zones></filter_info></sensor_calibration>''')
    >>> spectra.open_camera("two.xml").pattern
    array([[0, 1]])
    """
    path = existing(path)
    found = _from_matlab(path) if path.suffix.casefold() == ".mat" else read_xml(path)
    with blaming(path):
        camera = Camera(found.response, mosaic=found.pattern, bits=found.bits)
        if found.full_well is None:
            return camera
        return camera.replace(npe=round(found.full_well / camera.replace(npe=1).electrons_at_white(), 0))
