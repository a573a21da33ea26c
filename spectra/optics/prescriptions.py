"""Reading Zemax's .zmx prescriptions.

optiland's reader is not used: it puts other glasses in the place of those it lacks, doubles the F-number of a
floating stop, and takes inches for millimetres.
"""

import dataclasses
import math
from collections.abc import Mapping

from .. import _checks
from ..io.files import PathLike, blaming, existing
from ..io.text_tables import read_text
from .glasses import Glass, full_name
from .lens import MOST_SURFACES, Lens, Surface

_Records = dict[str, list[str]]

_MILLIMETRES = {"MM": 1.0, "CM": 10.0, "IN": 25.4, "METER": 1000.0, "M": 1000.0}
_NARROWEST_RIM = 0.85  # of a paraxial ray's height; real rays run lower
_FAR = 1e10  # Zemax's own infinity
_UNSUPPORTED = {
    **dict.fromkeys(("OBSC", "SQOB", "ELOB", "SPID"), "an obscuration"),
    **dict.fromkeys(("SQAP", "ELAP", "USAP", "UDAD"), "an aperture that is not round"),
    **dict.fromkeys(("SCBD", "OBDC"), "a tilt or a shift"),
}


def _records(text: str) -> tuple[_Records, list[_Records]]:
    """Return the words after each keyword: of the header, and of each surface."""
    parts: list[_Records] = [{}]
    for keyword, *words in filter(None, map(str.split, text.upper().splitlines())):
        if keyword == "SURF":
            if words[:1] != [str(len(parts) - 1)] or len(parts) > MOST_SURFACES + 2:
                raise ValueError(
                    f"SURF {' '.join(words)} stands where surface {len(parts) - 1} should; "
                    f"number the surfaces in order, from 0 to at most {MOST_SURFACES + 1}"
                )
            parts.append({})
        elif keyword == "PARM" and words:
            parts[-1][f"PARM {words[0]}"] = words[1:]
        else:
            parts[-1][keyword] = words
    return parts[0], parts[1:]


def _number(records: _Records, keyword: str, place: int = 0, default: float | None = None) -> float:
    if keyword not in records and default is not None:
        return default
    try:
        return float(records[keyword][place].replace(",", "."))
    except (KeyError, IndexError, ValueError):
        found = f"is {' '.join(records[keyword])!r}" if keyword in records else "is missing"
        raise ValueError(f"its {keyword} {found}; check that the file is whole") from None


def _glass(records: _Records, makers: list[str], replacements: Mapping[str, Glass]) -> Glass | None:
    name, mode, *_ = [*records.get("GLAS", []), "", ""]
    if not name or name in replacements:
        return replacements.get(name)
    if name == "MIRROR":
        raise ValueError("it is a mirror; only lenses that refract can be traced")
    if name == "___BLANK" or mode == "1":
        return _number(records, "GLAS", 3), _number(records, "GLAS", 4)
    try:
        if mode == "4":
            raise ValueError(f"the glass {name} has an offset to its index")
        return full_name(name, makers)
    except ValueError as error:
        raise ValueError(f"{error}; say what to use, as with glasses={{{name!r}: (nd, vd)}}") from None


def _surface(records: _Records, glass: Glass | None, bounds_glass: bool, unit: float) -> Surface:
    kind = " ".join(records.get("TYPE", ["STANDARD"])[:1])
    _checks.one_of(kind, ("STANDARD", "EVENASPH"), "its type")
    terms = [_number(records, f"PARM {order}", default=0) / unit ** (2 * order - 1) for order in range(1, 9)]
    faults = [what for keyword, what in _UNSUPPORTED.items() if keyword in records]
    faults += ["an obscuration"] * bool(_number(records, "CLAP", default=0))
    faults += ["an aspheric term in r²"] * bool(kind == "EVENASPH" and terms[0])
    if faults:
        raise ValueError(f"it has {faults[0]}, which cannot be traced; remove that, or export a PSF for open_psf")
    aperture = _number(records, "CLAP", 1, 0) or _number(records, "FLAP", 1, 0)
    # A semi-diameter that Zemax worked out is a real rim on glass, and nothing on a surface in the air.
    is_rim = bounds_glass or "STOP" in records or records.get("DIAM", [])[1:2] != ["0"]
    semi_diameter = aperture or is_rim * _number(records, "DIAM", default=0)
    curvature = _number(records, "CURV") / unit
    return Surface(
        1 / curvature if curvature else math.inf,
        _number(records, "DISZ") * unit,
        glass,
        semi_diameter * unit or None,
        conic=_number(records, "CONI", default=0),
        aspheric=terms[1:] if kind == "EVENASPH" else (),
        stop="STOP" in records,
    )


def _stated_f_number(header: _Records, lens: Lens, unit: float) -> float:
    if "FNUM" in header:
        if header["FNUM"][1:2] == ["1"] and lens.object_distance < math.inf:
            raise ValueError("its aperture is a working F-number; set it to float by stop size, and save it again")
        return _number(header, "FNUM")
    if "ENPD" in header:
        diameter = _number(header, "ENPD") * unit
    else:
        value, in_degrees = _number(header, "OBNA"), header["OBNA"][1:2] == ["1"]
        _checks.number(value, "its OBNA", 0, 89 if in_degrees else 0.999)
        angle = math.radians(value) if in_degrees else math.asin(value)
        diameter = 2 * math.tan(angle) * abs(lens.object_distance + lens.entrance_pupil[0])
    _checks.number(diameter, "its entrance pupil's diameter", 1e-3)
    return lens.focal_length / diameter


def _lens(header: _Records, rows: list[_Records], name: str, replacements: Mapping[str, Glass]) -> Lens:
    if len(rows) < 3 or header.get("MODE", ["SEQ"]) != ["SEQ"]:
        raise ValueError("it is no sequential prescription; save the lens from Zemax as a .zmx text file")
    _checks.one_of(unit_name := " ".join(header.get("UNIT", ["MM"])[:1]), _MILLIMETRES, "its unit")
    unit, surfaces = _MILLIMETRES[unit_name], list[Surface]()
    for number, records in enumerate(rows):
        with blaming(f"surface {number}"):
            if 0 < number < len(rows) - 1:
                glass = _glass(records, header.get("GCAT", []), replacements)
                surfaces.append(_surface(records, glass, bool(glass or (surfaces and surfaces[-1].glass)), unit))
            elif (
                _number(records, "CURV", default=0)
                or records.get("GLAS")
                or (number and _number(records, "DISZ", 0, 0))
            ):
                raise ValueError("the object and the image must be flat, in air, and at the two ends of a whole file")
    with blaming("surface 0"):
        distance = _number(rows[0], "DISZ") * unit
    distance = distance if distance < _FAR else math.inf
    if not header.keys() & {"FNUM", "ENPD", "OBNA"}:
        return Lens(surfaces, name, distance)
    # The header sets the stop's size, so any will do until then.
    surfaces = [dataclasses.replace(surface, semi_diameter=1.0) if surface.stop else surface for surface in surfaces]
    lens = Lens(surfaces, name, distance)
    lens = lens.stopped_to(_stated_f_number(header, lens, unit))
    for number, (surface, height) in enumerate(zip(lens.surfaces, lens.marginal_heights, strict=True), 1):
        if (rim := surface.semi_diameter or math.inf) < _NARROWEST_RIM * abs(height):
            raise ValueError(
                f"surface {number}: its semi-diameter is {rim:.4g} mm, and the file's F/{lens.f_number:.3g} needs "
                f"{abs(height):.4g} mm; make the two agree"
            )
    return lens


def open_lens(path: PathLike, *, glasses: Mapping[str, Glass] | None = None) -> Lens:
    """Open a Zemax .zmx file of spheres, conics and even aspheres.

    Parameters
    ----------
    path : path
    glasses : Mapping, optional
        For a glass in the file that no catalogue has, another's name, or (nd, vd). None is ever replaced unasked.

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
    text = read_text(path)
    with blaming(path):
        return _lens(*_records(text), path.stem, {name.upper(): glass for name, glass in (glasses or {}).items()})
