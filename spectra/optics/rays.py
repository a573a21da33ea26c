"""Sending rays through a lens with optiland."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import _checks
from . import glasses
from .lens import Lens, Surface


@dataclass(frozen=True)
class Rays:
    """Rays on one plane. Positions and directions are complex: x + iy."""

    position: np.ndarray
    """In mm."""
    direction: np.ndarray
    """The direction cosines."""
    path: np.ndarray
    """The optical path from the object, in mm."""
    passed: np.ndarray

    @property
    def slope(self) -> np.ndarray:
        """The change of position with distance along the axis."""
        return self.direction / np.sqrt(1 - np.abs(self.direction) ** 2)

    def moved(self, distance: float) -> "Rays":
        """Return the rays on a plane further from the lens."""
        path = self.path + distance / np.sqrt(1 - np.abs(self.direction) ** 2)
        return Rays(self.position + distance * self.slope, self.direction, path, self.passed)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide what rays that miss a surface, and the compiling of optiland's loops, give rise to."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@functools.cache
def _clear_glass() -> Any:
    """Return a class of material that absorbs nothing, since optiland's own print what they do not know of that."""
    from optiland.materials import BaseMaterial

    class ClearGlass(BaseMaterial):
        def __init__(self, glass: glasses.Glass) -> None:
            super().__init__()
            self.index_at = glasses.dispersion(glass)

        def _calculate_n(self, wavelength: Any, **_: Any) -> Any:
            return self.index_at(wavelength)

        def _calculate_k(self, wavelength: Any, **_: Any) -> Any:
            return np.zeros(np.shape(wavelength))

    return ClearGlass


def _shape(surface: Surface) -> dict[str, Any]:
    if surface.odd:
        return {"surface_type": "odd_asphere", "coefficients": surface.series}
    return {"surface_type": "even_asphere", "coefficients": surface.series[1::2]} if surface.series else {}


@functools.lru_cache(maxsize=8)
def _optic(lens: Lens) -> Any:
    _checks.require_extra("optiland", "optics", "tracing a lens")
    from optiland.optic import Optic
    from optiland.physical_apertures import RadialAperture

    optic = Optic()
    optic.surfaces.add(index=0, thickness=math.inf)
    for index, surface in enumerate(lens.surfaces, 1):
        optic.surfaces.add(
            index=index,
            radius=surface.radius,
            thickness=surface.thickness,
            conic=surface.conic,
            material="air" if surface.glass is None else _clear_glass()(surface.glass),
            aperture=surface.semi_diameter and RadialAperture(r_max=surface.semi_diameter),
            **_shape(surface),
        )
    optic.surfaces.add(index=len(lens.surfaces) + 1)
    return optic


def require_indices(lens: Lens, wavelengths: np.ndarray) -> None:
    """Refuse wavelengths at which a glass's index would be a guess."""
    for number, surface in enumerate(lens.surfaces, 1):
        low, high = glasses.span(surface.glass) if surface.glass else (0, math.inf)
        for outside in wavelengths[(wavelengths < low - 1e-6) | (wavelengths > high + 1e-6)][:1]:
            raise ValueError(
                f"surface {number}: the index of the glass {surface.glass} is known from {low:g} to {high:g} nm, "
                f"and not at {outside:g}; keep the wavelengths and the focus within that, or use another glass"
            )


def _send(lens: Lens, starts: np.ndarray, angle: float, wavelengths: Any, *, record: bool) -> tuple[Any, Any]:
    starts, wavelengths = (array.ravel() for array in np.broadcast_arrays(starts, wavelengths))
    if lens.object_distance == math.inf:
        direction, path = np.full(starts.size, 1j * math.sin(angle)), starts.imag * math.sin(angle)
    else:
        offsets = starts + 1j * (lens.object_distance + lens.entrance_pupil[0]) * math.tan(angle)
        path = np.hypot(np.abs(offsets), lens.object_distance)
        direction = offsets / path
    with _quietly():
        surfaces = _optic(lens).surfaces
        from optiland.rays import RealRays

        columns = starts.real, starts.imag, 0 * path, direction.real, direction.imag, np.sqrt(1 - abs(direction) ** 2)
        rays = RealRays(*map(np.array, columns), np.ones(starts.size), wavelengths / 1000)
        rays.opd = path
        return surfaces.trace(rays, record=record), surfaces


def trace(lens: Lens, starts: np.ndarray, angle: float, wavelengths: Any) -> Rays:
    """Return, on the prescription's image plane, the rays from a point `angle` radians off the axis towards +y.

    They cross the first surface's vertex plane at `starts`, which broadcast with the wavelengths in nm.
    """
    rays, shape = _send(lens, starts, angle, wavelengths, record=False)[0], np.broadcast(starts, wavelengths).shape
    passed = (rays.i > 0) & np.isfinite(rays.x + rays.y + rays.L + rays.M) & (rays.N > 0)
    position, direction = (np.stack(pair, axis=-1).view(complex) for pair in ((rays.x, rays.y), (rays.L, rays.M)))
    return Rays(*(values.reshape(shape) for values in (position, direction, rays.opd, passed)))


def paths(lens: Lens, heights: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (surface, ray) z and y in mm of rays in the plane of a drawing, from the vertex plane on."""
    surfaces = _send(lens, 1j * heights, angle, glasses.D_LINE, record=True)[1]
    return np.array(surfaces.z), np.array(surfaces.y)
