"""A lens as a list of surfaces, and its first-order figures."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .. import _checks
from .glasses import Glass, checked_glass, d_line_index

MOST_SURFACES = 200


@dataclasses.dataclass(frozen=True)
class Surface:
    """One row of a prescription. Lengths are in mm.

    The sag is ``c r² / (1 + √(1 − (1 + k) c² r²)) + A4 r⁴ + A6 r⁶ + …``, with ``c = 1 / radius``.

    Parameters
    ----------
    radius : float
        Positive if the centre of curvature lies towards the image. Flat is ``inf``, None or 0.
    thickness : float
        To the next surface, or to the image.
    glass : str or (nd, vd), optional
        What follows the surface, if not air: an exact name such as ``"N-BK7"`` or ``"schott:F2"``, or a model.
    semi_diameter : float, optional
        Rays further from the axis are stopped.
    conic : float
        ``k``
    aspheric : sequence of float
        ``A4, A6, …``
    stop : bool
        Whether this is the aperture stop.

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
    stop: bool = False

    def __post_init__(self) -> None:
        if self.radius in (None, 0, math.inf, -math.inf):
            object.__setattr__(self, "radius", math.inf)
        else:
            _checks.number(self.radius, "radius")
        _checks.number(self.thickness, "thickness", -1e6, 1e6)
        _checks.number(self.conic, "conic")
        if self.semi_diameter is not None:
            _checks.number(self.semi_diameter, "semi_diameter", 1e-4, 1e6)
        for term in self.aspheric:
            _checks.number(term, "an aspheric term")
        object.__setattr__(self, "aspheric", tuple(map(float, self.aspheric)) if any(self.aspheric) else ())
        object.__setattr__(self, "glass", None if self.glass is None else checked_glass(self.glass))

    @property
    def curvature(self) -> float:
        """In 1/mm."""
        return 1 / self.radius

    def sag(self, heights: np.ndarray) -> np.ndarray:
        """Return how far the surface lies behind its vertex, at distances from the axis."""
        root = np.sqrt((1 - (1 + self.conic) * (self.curvature * heights) ** 2).clip(0))
        return self.curvature * heights**2 / (1 + root) + np.polynomial.Polynomial([0, 0, *self.aspheric])(heights**2)


def _surface(row: Any) -> Surface:
    if not isinstance(row, Mapping):
        return row if isinstance(row, Surface) else Surface(*row)
    cells = {str(key).strip().casefold(): value for key, value in row.items() if value == value}  # NaN is an empty cell
    if "nd" in cells or "vd" in cells:
        cells["glass"] = cells.pop("nd", None), cells.pop("vd", None)
    known = [field.name for field in dataclasses.fields(Surface)]
    for column in cells:
        _checks.one_of(column, [*known, "nd", "vd"], "a column")
    return Surface(**{"radius": None} | cells)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, repr=False)
class Lens:
    """A lens of refracting surfaces about one axis, in air. It never changes.

    Parameters
    ----------
    surfaces : table
        From the object's side. Each row is a `Surface`, a tuple of its arguments or a dict of them, in which
        ``nd`` and ``vd`` may stand for the glass; a pandas DataFrame serves too. One row is the stop, and has a
        semi-diameter.
    name : str
    object_distance : float
        From the scene to the first surface, in mm.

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

    def __post_init__(self) -> None:
        table: Any = self.surfaces
        rows: Iterable[Any] = table.to_dict("records") if hasattr(table, "to_dict") else table
        surfaces = []
        for number, row in enumerate(rows, 1):
            _checks.number(number, "the number of surfaces", 1, MOST_SURFACES)
            try:
                surfaces.append(_surface(row))
            except (TypeError, ValueError) as error:
                raise ValueError(f"surface {number}: {error}") from None
        object.__setattr__(self, "surfaces", tuple(surfaces))
        stops = [number for number, surface in enumerate(surfaces, 1) if surface.stop]
        if len(stops) != 1 or surfaces[self.stop].semi_diameter is None:
            raise ValueError(
                f"the surfaces marked as the stop are {stops}; give just one stop=True and a semi_diameter"
            )
        if surfaces[-1].glass is not None:
            raise ValueError(f"surface {len(surfaces)} is the last, but glass follows it; add the glass's back surface")
        if self.object_distance != math.inf:
            _checks.number(self.object_distance, "object_distance", 1e-3)
        if not (power := -self._paraxial(1, 0)[1]) > 1e-9:
            raise ValueError(
                f"the lens has a power of {power:.3g} per mm, so it forms no image; check the radii's signs"
            )

    def _paraxial(self, height: float, slope: float) -> tuple[list[float], float]:
        """Return a paraxial ray's height at each surface, and its last slope."""
        index, heights = 1.0, []
        for surface in self.surfaces:
            heights.append(height)
            after = d_line_index(surface.glass)
            slope, index = (index * slope - height * surface.curvature * (after - index)) / after, after
            height += slope * surface.thickness
        return heights, slope

    @property
    def marginal_heights(self) -> list[float]:
        """Where the paraxial ray from the object's centre to the stop's rim meets each surface, in mm."""
        heights = self._paraxial(1, 1 / self.object_distance)[0]
        return [height / heights[self.stop] * (self.surfaces[self.stop].semi_diameter or 0) for height in heights]

    @property
    def stop(self) -> int:
        """The stop's index in `surfaces`."""
        return [surface.stop for surface in self.surfaces].index(True)

    @property
    def focal_length(self) -> float:
        """The effective focal length in mm, at 587.6 nm."""
        return -1 / self._paraxial(1, 0)[1]

    @property
    def entrance_pupil(self) -> tuple[float, float]:
        """The distance behind the first surface, and the radius, of the stop's paraxial image, in mm."""
        parallel, tilted = self._paraxial(1, 0)[0][self.stop], self._paraxial(0, 1)[0][self.stop]
        return tilted / parallel, abs((self.surfaces[self.stop].semi_diameter or 0) / parallel)

    @property
    def f_number(self) -> float:
        """The focal length over the entrance pupil's diameter."""
        return self.focal_length / (2 * self.entrance_pupil[1])

    def replace(self, **changes: Any) -> Self:
        """Return this lens with another `name`, `surfaces` or `object_distance`."""
        return dataclasses.replace(self, **changes)

    def stopped_to(self, f_number: float) -> Self:
        """Return this lens with the stop at another size."""
        _checks.number(f_number, "f_number", 0.5, 1000)
        surfaces, stop = list(self.surfaces), self.surfaces[self.stop]
        radius = (stop.semi_diameter or 0) * self.f_number / f_number
        surfaces[self.stop] = dataclasses.replace(stop, semi_diameter=radius)
        return self.replace(surfaces=surfaces)

    def __repr__(self) -> str:
        return f"<Lens {self.name!r}: {self.focal_length:.5g} mm, F/{self.f_number:.3g}, {len(self.surfaces)} surfaces>"
