"""A lens as a list of surfaces, and its first-order figures."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._base import _checks
from .glasses import D_LINE, Glass, checked_glass, index_at

MOST_SURFACES = 200
NEAREST_OBJECT = 1e-6  # mm
_NO_POWER = 1e-12  # per mm


def _checked_radius(radius: Any, name: str) -> float:
    if radius in (None, 0, math.inf, -math.inf):
        return math.inf
    _checks.number(radius, name)
    return radius


@dataclasses.dataclass(frozen=True)
class Surface:
    """One surface of a lens, as in a row of the lens's table (its prescription). Lengths are in mm.

    The sag is how far the surface lies behind its centre point, at the distance ``r`` from the axis. It is
    ``c r² / (1 + √(1 − (1 + k) c² r²)) + A2 r² + A3 r³ + A4 r⁴ + …``, with ``c = 1 / radius``.

    Parameters
    ----------
    radius : float
        Positive if the centre of curvature lies towards the image. Flat is ``inf``, None or 0.
    thickness : float
        The distance to the next surface, or from the last one to the image.
    glass : str or (nd, vd), optional
        What follows the surface, if not air: a name such as ``"N-BK7"`` or ``"schott:F2"``, or a refractive index and
        an Abbe number. The anomalous dispersion ΔPgF may be a third figure. With a vd of 0, the index is the same at
        all wavelengths.
    semi_diameter : float, optional
        Half the surface's diameter. Rays further from the axis are stopped.
    conic : float
        The conic constant ``k``, which is 0 for a sphere.
    aspheric : sequence of float
        The even coefficients ``A4, A6, …``
    quadratic : float
        The coefficient ``A2``.
    odd : sequence of float
        The odd coefficients ``A3, A5, …``
    stop : bool
        Whether this is the aperture stop, the opening that limits how much light the lens takes in.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.Surface(50, 4, (1.5168, 64.2), 10).curvature
    0.02
    """

    radius: float
    thickness: float
    glass: Glass | None = None
    semi_diameter: float | None = None
    _: dataclasses.KW_ONLY
    conic: float = 0.0
    aspheric: Sequence[float] = ()
    quadratic: float = 0.0
    odd: Sequence[float] = ()
    stop: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", _checked_radius(self.radius, "radius"))
        _checks.number(self.thickness, "thickness", -1e6, 1e6)
        _checks.number(self.conic, "conic")
        if self.semi_diameter is not None:
            _checks.number(self.semi_diameter, "semi_diameter", 1e-9, 1e6)
        for term in (self.quadratic, *self.aspheric, *self.odd):
            _checks.number(term, "an aspheric term")
        for name, terms in (("aspheric", self.aspheric), ("odd", self.odd)):
            object.__setattr__(self, name, tuple(map(float, terms)) if any(terms) else ())
        object.__setattr__(self, "glass", None if self.glass is None else checked_glass(self.glass))

    @property
    def curvature(self) -> float:
        """The inverse of the radius, in 1/mm."""
        return 1 / self.radius

    @property
    def series(self) -> list[float]:
        """The coefficients of r, r², r³, … in the sag, up to the last that is not 0."""
        higher = itertools.chain.from_iterable(itertools.zip_longest(self.odd, self.aspheric, fillvalue=0.0))
        return list(np.trim_zeros([0.0, self.quadratic, *higher], "b"))

    def sag(self, heights: np.ndarray) -> np.ndarray:
        """Return how far the surface lies behind its vertex, at distances from the axis."""
        root = np.sqrt((1 - (1 + self.conic) * (self.curvature * heights) ** 2).clip(0))
        return self.curvature * heights**2 / (1 + root) + np.polynomial.Polynomial([0, *self.series])(abs(heights))


def _surface(row: Any) -> Surface:
    if not isinstance(row, Mapping):
        return row if isinstance(row, Surface) else Surface(*row)
    cells = {str(key).strip().casefold(): value for key, value in row.items() if value == value}  # NaN is an empty cell
    if "nd" in cells or "vd" in cells:
        cells["glass"] = cells.pop("nd", None), cells.pop("vd", None)
        cells["glass"] += (cells.pop("dpgf"),) if "dpgf" in cells else ()
    known = [field.name for field in dataclasses.fields(Surface)]
    for column in cells:
        _checks.one_of(column, [*known, "nd", "vd", "dpgf"], "a column")
    return Surface(**{"radius": None} | cells)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, repr=False)
class Lens:
    """A lens of refracting surfaces about one axis, in air. It cannot be changed; `replace` returns a changed copy.

    Parameters
    ----------
    surfaces : table
        The surfaces, in the order in which light meets them. Each row is a `Surface`, a tuple of its arguments or a
        dict of them, in which ``nd``, ``vd`` and perhaps ``dpgf`` may stand for the glass. A pandas DataFrame also
        works. One row must be the stop, and have a semi-diameter.
    name : str
    object_distance : float
        From the scene to the first surface, in mm.
    image_radius : float
        The radius of curvature of a sensor that is not flat, in mm, with the same sign rule as `Surface`.
    may_diverge : bool
        Accept a lens that has no positive power and forms no real image, which in a typed table is usually a mistake.

    Examples
    --------
    >>> import spectra
    >>> front = {"radius": 50, "thickness": 4, "nd": 1.5, "vd": 60, "semi_diameter": 10, "stop": True}
    >>> spectra.optics.Lens([front, (None, 97.3)], "singlet")
    <Lens 'singlet': 100 mm, F/5, 2 surfaces>
    """

    surfaces: Sequence[Surface]
    name: str = "lens"
    object_distance: float = math.inf
    _: dataclasses.KW_ONLY
    image_radius: float = math.inf
    may_diverge: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        table: Any = self.surfaces
        rows: Iterable[Any] = table.to_dict("records") if hasattr(table, "to_dict") else table
        surfaces = []
        for number, row in enumerate(rows, 1):
            _checks.number(number, "the number of surfaces", 1, MOST_SURFACES)
            try:
                surfaces.append(_surface(row))
            except (TypeError, ValueError) as error:
                raise ValueError(f"surface {number}: " + str(error)) from None
        object.__setattr__(self, "surfaces", tuple(surfaces))
        stops = [number for number, surface in enumerate(surfaces, 1) if surface.stop]
        if len(stops) != 1 or surfaces[self.stop].semi_diameter is None:
            raise ValueError(
                f"the surfaces marked as the stop are {stops}; give just one stop=True and a semi_diameter"
            )
        if surfaces[-1].glass is not None:
            raise ValueError(f"surface {len(surfaces)} is the last, but glass follows it; add the glass's back surface")
        if self.object_distance != math.inf:
            _checks.number(self.object_distance, "object_distance", NEAREST_OBJECT)
        object.__setattr__(self, "image_radius", _checked_radius(self.image_radius, "image_radius"))
        heights, slope = self.paraxial(1, 1 / self.object_distance)
        if not abs(heights[self.stop]) > 0:
            raise ValueError(f"surface {self.stop + 1} is the stop, but lies at a focus; mark another as the stop")
        power = -self.paraxial(1, 0)[1]
        if not (self.may_diverge or power > _NO_POWER or -slope * heights[-1] > _NO_POWER):
            raise ValueError(
                f"the lens has a power of {power:.3g} per mm, so it forms no image; "
                "check the radii's signs, or pass may_diverge=True"
            )

    def paraxial(self, height: float, slope: float, wavelength: float = D_LINE) -> tuple[list[float], float]:
        """Return the height in mm at each surface, and the last slope, of a ray that stays close to the axis.

        The ray meets the first surface with the given `height` and `slope`.
        """
        index, heights = 1.0, []
        for surface in self.surfaces:
            heights.append(height)
            after = index_at(surface.glass, wavelength)
            power = (surface.curvature + 2 * surface.quadratic) * (after - index)
            slope, index = (index * slope - height * power) / after, after
            height += slope * surface.thickness
        return heights, slope

    @property
    def marginal_heights(self) -> list[float]:
        """Where the paraxial ray from the object's centre to the stop's rim meets each surface, in mm."""
        heights = self.paraxial(1, 1 / self.object_distance)[0]
        return [height / heights[self.stop] * (self.surfaces[self.stop].semi_diameter or 0) for height in heights]

    @property
    def stop(self) -> int:
        """The stop's index in `surfaces`."""
        return [surface.stop for surface in self.surfaces].index(True)

    @property
    def focal_length(self) -> float:
        """The effective focal length in mm, at 587.6 nm. It is negative if the lens diverges or relays its image."""
        return 1 / power if abs(power := -self.paraxial(1, 0)[1]) > _NO_POWER else math.inf

    @property
    def entrance_pupil(self) -> tuple[float, float]:
        """The distance behind the first surface, and the radius, of the stop's paraxial image, in mm."""
        parallel, tilted = self.paraxial(1, 0)[0][self.stop], self.paraxial(0, 1)[0][self.stop]
        parallel = parallel or _NO_POWER  # the pupil of a telecentric lens is as good as infinitely far
        return tilted / parallel, abs((self.surfaces[self.stop].semi_diameter or 0) / parallel)

    @property
    def f_number(self) -> float:
        """The focal length over the entrance pupil's diameter."""
        return abs(self.focal_length) / (2 * self.entrance_pupil[1])

    def replace(self, **changes: Any) -> Self:
        """Return this lens with another `name`, `surfaces` or `object_distance`."""
        return dataclasses.replace(self, **changes)

    def with_stop(self, semi_diameter: float) -> Self:
        """Return this lens with the stop at another semi-diameter, in mm."""
        surfaces = list(self.surfaces)
        surfaces[self.stop] = dataclasses.replace(surfaces[self.stop], semi_diameter=semi_diameter)
        return self.replace(surfaces=surfaces)

    def stopped_to(self, f_number: float) -> Self:
        """Return this lens with the stop resized to give another F-number."""
        _checks.number(f_number, "f_number", 0.5, 1000)
        return self.with_stop((self.surfaces[self.stop].semi_diameter or 0) * self.f_number / f_number)

    def __repr__(self) -> str:
        return f"<Lens {self.name!r}: {self.focal_length:.5g} mm, F/{self.f_number:.3g}, {len(self.surfaces)} surfaces>"
