"""The light that a lens passes from one point.

Only a coarse polar grid of rays is traced, fitted to the rim of the beam. Aberrations are smooth within it, so the
many rays that a PSF needs are interpolated.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.polynomial import chebyshev, legendre

from .glasses import D_LINE
from .lens import Lens
from .rays import Rays, trace
from .stacks import sunflower

_SPOKES, _RINGS, _FINE_RINGS = 128, 16, 129
_HALVINGS, _PILOT_SIDE, _DENSE_RAYS = 12, 48, 1 << 18

_TURNS = np.exp(2j * np.pi * np.arange(_SPOKES) / _SPOKES)
_NODES, _NODE_WEIGHTS = legendre.leggauss(_RINGS)
_RADII = (_NODES[:, None] + 1) / 2
_REFINEMENT = chebyshev.chebvander(np.linspace(-1, 1, _FINE_RINGS), _RINGS - 1) @ np.linalg.inv(
    chebyshev.chebvander(_NODES, _RINGS - 1)
)


def _interpolation(points: np.ndarray) -> scipy.sparse.csr_array:
    """Return the matrix from values on the fine (ring, spoke) grid to complex points of the unit disc."""
    ring, outwards = np.divmod(np.abs(points).clip(max=1 - 1e-9) * (_FINE_RINGS - 1), 1)
    spoke, around = np.divmod(np.angle(points) / (2 * np.pi) * _SPOKES, 1)
    places = (ring[:, None] + [0, 0, 1, 1]) * _SPOKES + (spoke[:, None] + [0, 1, 0, 1]) % _SPOKES
    weights = np.stack([1 - outwards, outwards], 1)[:, :, None] * np.stack([1 - around, around], 1)[:, None]
    content = weights.ravel(), places.ravel().astype(np.int32), np.arange(0, places.size + 1, 4, dtype=np.int32)
    return scipy.sparse.csr_array(content, (len(points), _FINE_RINGS * _SPOKES))


@functools.cache
def _dense() -> scipy.sparse.csr_array:
    return _interpolation(sunflower(_DENSE_RAYS))


@dataclass(frozen=True)
class Beam:
    """The rays of each band, as (band, ring, spoke)."""

    rays: Rays
    rim: np.ndarray
    """(band, spoke): how far the beam reaches from its middle as it enters, in mm."""

    def moved(self, distance: float) -> "Beam":
        """Return the beam on a plane further from the lens."""
        return Beam(self.rays.moved(distance), self.rim)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each band's mean of a value of its rays, over the beam's area."""
        areas = self.rim[:, None] ** 2 * _RADII * _NODE_WEIGHTS[:, None]
        return np.average(values, axis=(1, 2), weights=areas)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)[:, None, None]

    @property
    def centroids(self) -> np.ndarray:
        """In mm, as x + iy."""
        return self.mean(self.rays.position)

    @property
    def radii(self) -> np.ndarray:
        """The RMS radii about the centroids, in mm."""
        return np.sqrt(self.mean(np.abs(self._centred(self.rays.position)) ** 2))

    @property
    def apertures(self) -> np.ndarray:
        """The numerical apertures of round cones that are as wide."""
        return np.sqrt(2 * self.mean(np.abs(self._centred(self.rays.direction)) ** 2))

    @property
    def best_focus(self) -> np.ndarray:
        """The distances in mm to the planes with the smallest RMS radius."""
        position, slope = self._centred(self.rays.position), self._centred(self.rays.slope)
        return -self.mean((position * slope.conj()).real) / self.mean(np.abs(slope) ** 2)

    def spot(self, band: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and weights of many rays."""
        position = _REFINEMENT @ self.rays.position[band]
        columns = np.stack(np.broadcast_arrays(position.real, position.imag, self.rim[band] ** 2), axis=-1)
        x, y, weights = (_dense() @ columns.reshape(-1, 3)).T
        return x + 1j * y, weights

    def wavefront(self, band: int, centre: complex, directions: np.ndarray) -> np.ndarray:
        """Return the optical path in mm to `centre` of plane waves, and NaN for those outside the beam.

        Their directions are counted from the beam's middle one. In a lens that is good enough for diffraction to
        matter, they are proportional to where the rays enter.
        """
        starts, own = _RADII * self.rim[band] * _TURNS, self.rays.direction[band]
        across, down = (np.polyfit(part(starts).ravel(), part(own).ravel(), 1)[0] for part in (np.real, np.imag))
        wanted = directions.real / across + 1j * directions.imag / down
        wanted /= np.interp(np.angle(wanted), np.angle(_TURNS), self.rim[band], period=2 * np.pi)
        path = self.rays.path[band] - (own.conj() * (self.rays.position[band] - centre)).real
        found, inside = np.full(directions.shape, np.nan), np.abs(wanted) <= 1
        found[inside] = _interpolation(wanted[inside]) @ (_REFINEMENT @ (path - path.mean())).ravel()
        return found


def _locate(lens: Lens, angle: float, wavelength: float) -> tuple[complex, float]:
    """Return the middle of the beam on the vertex plane, and a radius that holds it."""
    distance, radius = lens.entrance_pupil[0], abs(lens.marginal_heights[0])
    side = np.linspace(-1, 1, _PILOT_SIDE)
    # Far off the axis, the real pupil may lie well away from the paraxial one.
    for rows, reach in ((1, 2 * radius), (8, 4 * radius + abs(distance * math.tan(angle)))):
        grid = 2 * radius * side + 1j * reach * np.linspace(-1, 1, rows * _PILOT_SIDE)[:, None]
        starts = grid - 1j * distance * math.tan(angle)
        passed = trace(lens, starts, angle, wavelength).passed
        if passed.sum() > 3 and not passed[[0, -1]].any():
            middle = 1j * starts[passed].imag.mean()
            return middle, 1.25 * np.abs(starts[passed] - middle).max() + 4 * radius / _PILOT_SIDE
    raise ValueError(
        f"{lens.name} passes no beam at {math.degrees(angle):.4g}° from its axis; "
        "choose a smaller field or sensor, or check the semi-diameters"
    )


def trace_beam(lens: Lens, angle: float, wavelengths: np.ndarray) -> Beam:
    """Return the beam from a point `angle` radians towards +y, on the prescription's image plane."""
    middle, step = _locate(lens, angle, float(np.median(wavelengths)))
    rim = np.zeros((wavelengths.size, _SPOKES))
    for _ in range(_HALVINGS):
        step /= 2
        rim += step * trace(lens, middle + (rim + step) * _TURNS, angle, wavelengths[:, None]).passed
    rays = trace(lens, middle + _RADII * rim[:, None] * _TURNS, angle, wavelengths[:, None, None])
    # At a corner of the beam a ray may graze a rim, which does no harm; one that is lost has no position.
    if not (rim.all() and np.isfinite(rays.position + rays.direction).all() and rays.passed.mean() > 0.99):
        raise ValueError(
            f"the beam through {lens.name} at {math.degrees(angle):.4g}° is too thin or has holes; "
            "choose a smaller field, or give the surfaces their semi-diameters"
        )
    return Beam(rays, rim)


def fan(lens: Lens, angle: float, count: int = 5) -> np.ndarray:
    """Return where rays that span the beam, in the plane of a drawing, cross the vertex plane."""
    middle, radius = _locate(lens, angle, D_LINE)
    starts = middle + 1j * np.linspace(-radius, radius, 1001)
    heights = starts[trace(lens, starts, angle, D_LINE).passed].imag
    return np.linspace(heights[0], heights[-1], count)
