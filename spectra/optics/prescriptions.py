"""Reading Zemax's .zmx prescriptions.

optiland's reader is not used: it puts other glasses in the place of those it lacks, doubles the F-number of a
floating stop, and takes inches for millimetres.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from .._base import _checks
from ..io.files import PathLike, blaming, existing
from ..io.text import decoded_text
from .glasses import D_LINE, Glass
from .lens import NEAREST_OBJECT, Lens, Surface
from .rays import Rays, trace
from .zmx import media, shapes
from .zmx.records import Records, is_automatic, number, split_records, word

_MILLIMETRES = {"MM": 1.0, "CM": 10.0, "IN": 25.4, "METER": 1000.0, "M": 1000.0}
_NARROWEST_RIM = 0.85  # of the stated aperture
_FAR = 1e10  # Zemax's own infinity
_ENDS = "the object and the image must be flat (the image may be a sphere), and at the two ends of a whole file"


def _object_distance(records: Records, unit: float) -> float:
    if word(records, "GLAS") not in ("", "AIR"):
        raise ValueError(f"the object lies in {word(records, 'GLAS')}; only lenses in air can be traced")
    if abs(distance := number(records, "DISZ") * unit) >= _FAR:
        return math.inf
    if distance < 0:
        raise ValueError(f"the object is virtual, as its thickness is {distance:g} mm; put it before the lens")
    if number(records, "CURV", default=0):
        raise ValueError(_ENDS)
    return max(distance, NEAREST_OBJECT)


def _image_radius(records: Records, unit: float) -> float:
    radius = shapes.radius_of(records, unit, default=0)
    is_aspheric = radius != math.inf and (
        number(records, "CONI", 0, 0) or word(records, "TYPE") not in ("", "STANDARD")
    )
    # A thickness on the last surface shows that the file was cut short, unless the lines that end one follow it.
    goes_on = number(records, "DISZ", default=0) and not records.keys() & {"MNUM", "TOL", "BLNK"}
    if is_aspheric or goes_on:
        raise ValueError(_ENDS)
    return radius


def _primary_wavelength(header: Records) -> float:
    """Return it in nm."""
    place = int(number(header, "PWAV", default=1))
    found = 1000 * number(header, f"WAVM {place}", default=number(header, "WAVL", place - 1, D_LINE / 1000))
    _checks.number(found, "its primary wavelength in nm", 10, 1e6)
    return found


def _marginal_heights(header: Records, lens: Lens, unit: float) -> list[float]:
    """Return where the paraxial ray to the rim of the aperture that the header states meets each surface."""
    wavelength, distance = _primary_wavelength(header), lens.object_distance
    # In the visible the d line stands for it, so that `Lens.f_number` is exactly the file's.
    paraxial = functools.partial(lens.paraxial, wavelength=D_LINE if 400 <= wavelength <= 700 else wavelength)
    (heights, slope), (parallel, slope_of_parallel) = paraxial(1, 1 / distance), paraxial(1, 0)
    per_pupil_radius = parallel[lens.stop] / (heights[lens.stop] or math.nan)
    if "OBNA" in header:
        value, in_degrees = number(header, "OBNA"), word(header, "OBNA", 1) == "1"
        _checks.number(value, "its OBNA", 0, 89 if in_degrees else 0.999)
        first = math.tan(math.radians(value) if in_degrees else math.asin(value)) * distance
    elif "ENPD" in header:
        first = number(header, "ENPD") * unit / 2 * per_pupil_radius
    elif word(header, "FNUM", 1) == "1":  # the working F-number
        first = 1 / (2 * number(header, "FNUM") * slope or math.nan)
    else:
        first = per_pupil_radius / (2 * number(header, "FNUM") * slope_of_parallel or math.nan)
    _checks.number(abs(first), "the height of the marginal ray that its aperture sets", 1e-9)
    return [abs(first * height) for height in heights]


def _axial_ray(header: Records, lens: Lens, height: float) -> Rays:
    return trace(lens, np.array([1j * height]), 0, _primary_wavelength(header))


def _with_stated_aperture(header: Records, rows: list[Records], lens: Lens, unit: float) -> Lens:
    heights = _marginal_heights(header, lens, unit)
    lens = lens.with_stop(heights[lens.stop])
    for place, (records, surface, needed) in enumerate(zip(rows[1:], lens.surfaces, heights, strict=False), 1):
        rim = surface.semi_diameter or math.inf
        is_narrow = rim < _NARROWEST_RIM * needed and not is_automatic(records)
        # In a fast lens, real rays run far lower than paraxial ones.
        if is_narrow and not _axial_ray(header, lens, _NARROWEST_RIM * heights[0]).passed.all():
            raise ValueError(
                f"surface {place}: its semi-diameter is {rim:.4g} mm, and the file's F/{lens.f_number:.3g} needs "
                f"{needed:.4g} mm; make the two agree"
            )
    return lens


def _misses_its_image(header: Records, image: Records, lens: Lens, unit: float) -> bool:
    """Tell whether the marginal ray lands beyond all of Zemax's own rays, by 1 % of the aperture."""
    if not (is_automatic(image) and (reach := number(image, "DIAM") * unit)):
        return False
    heights = np.abs(lens.marginal_heights)
    return bool(abs(_axial_ray(header, lens, heights[0]).position[0]) > reach + 0.01 * heights.max())


def _require_noted_glasses(header: Records, rows: list[Records], lens: Lens, unit: float) -> None:
    """Refuse figures that Zemax left from an earlier glass beside the name of one that we do not have."""
    for place, (records, surface) in enumerate(zip(rows[1:], lens.surfaces, strict=False), 1):
        if media.is_from_notes(records, surface.glass):
            if _misses_its_image(header, rows[-1], lens, unit):
                name = word(records, "GLAS")
                raise ValueError(
                    f"surface {place}: the glass {name} is in no catalogue that spectra has, and with the figures "
                    f"beside it, {surface.glass}, the lens misses its own image; " + media.remedy(name)
                )
            return


def _lens(header: Records, rows: list[Records], name: str, replacements: Mapping[str, Glass]) -> Lens:
    if len(rows) < 3 or word(header, "MODE", default="SEQ") != "SEQ":
        raise ValueError("it is not a sequential prescription; save the lens from Zemax as a .zmx text file")
    _checks.one_of(unit_name := word(header, "UNIT", default="MM"), _MILLIMETRES, "its unit")
    unit, surfaces, glasses = _MILLIMETRES[unit_name], list[Surface](), list[Glass | None]([None])
    with blaming("surface 0"):
        distance = _object_distance(rows[0], unit)
    for place, records in enumerate(rows[1:-1], 1):
        with blaming(f"surface {place}"):
            glasses.append(media.medium(records, glasses, header.get("GCAT", []), replacements))
            surfaces.append(shapes.surface(records, glasses[-2], glasses[-1], unit))
    with blaming(f"surface {len(rows) - 1}"):
        image_radius = _image_radius(rows[-1], unit)
        if surfaces[-1].glass is not None:
            if image_radius != math.inf or not word(rows[-1], "DISZ"):
                raise ValueError(
                    "glass comes before it, but it is not a flat image surface; add the glass's back, or the "
                    "rest of the file"
                )
            surfaces.append(Surface(math.inf, 0))  # the image lies on the back of a cover glass
    if not any(glasses):
        raise ValueError("none of its surfaces has a glass; check that the file is whole")
    if is_stated := header.keys() & {"FNUM", "ENPD", "OBNA"}:
        surfaces = [dataclasses.replace(each, semi_diameter=1.0) if each.stop else each for each in surfaces]
    lens = Lens(surfaces, name, distance, image_radius=image_radius, may_diverge=True)
    lens = _with_stated_aperture(header, rows, lens, unit) if is_stated else lens
    _require_noted_glasses(header, [{} if word(row, "GLAS") in replacements else row for row in rows], lens, unit)
    return lens


def open_lens(path: PathLike, *, glasses: Mapping[str, Glass] | None = None) -> Lens:
    """Open a lens from a Zemax .zmx file. It must have no mirrors, and be symmetric about one axis.

    Parameters
    ----------
    path : path
    glasses : Mapping, optional
        What to use for glasses in the file, by their names: another name, (nd, vd) or (nd, vd, ΔPgF). It is needed
        only for a glass that no catalogue has and whose figures the file does not give.

    Returns
    -------
    Lens
        In mm, whatever the file's unit.

    Examples
    --------
    >>> import spectra
    >>> from pathlib import Path
    >>> lines = ["UNIT IN", "ENPD 1", "SURF 0", "DISZ INFINITY", "SURF 1", "STOP", "CURV 0.5", "DISZ 0.2"]
    >>> lines += ["GLAS ___BLANK 1 0 1.5 60", "SURF 2", "CURV 0", "DISZ 3.87", "SURF 3"]
    >>> _ = Path("singlet.zmx").write_text(chr(10).join(lines))
    >>> spectra.optics.open_lens("singlet.zmx")
    <Lens 'singlet': 101.6 mm, F/4, 2 surfaces>
    """
    path = existing(path)
    text = decoded_text(path)
    replacements = {name.upper(): glass for name, glass in (glasses or {}).items()}
    with blaming(path):
        return _lens(*split_records(text), path.stem, replacements)
