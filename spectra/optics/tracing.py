"""Spots and point spread functions of a lens."""

import cmath
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._base.messages import option
from .._base.progress import progress_bar
from .._dispatch.threads import in_spans
from ..camera.psfs import FIELD
from ..cubes import _grids
from . import stacks
from .beams import Beam, trace_beam
from .lens import Lens, Surface
from .rays import require_indices

_USUAL_RAYS, _USUAL_WAVES = 0.9999, 0.99
_FADING = 2.0, 3.0
"""Between these RMS radii of the rays, in Airy radii, a band passes from waves to rays."""
_FARTHEST_IMAGE = 1e9  # mm


def _nearest_image(lens: Lens) -> float:
    """Return the least image distance, which is negative if the focus may lie before plates or dummies at the end."""
    flats = itertools.takewhile(lambda surface: not (surface.curvature or surface.series), reversed(lens.surfaces))
    before = lens.surfaces[-1 - len(list(flats)) : -1]
    return min(0.0, -sum(surface.thickness for surface in before))


class _Bench:
    """A lens that is stopped down and focused, with the beams that have been traced through it."""

    def __init__(self, lens: Lens, grid: np.ndarray, focus: float, distance: float | None, f_number: float | None):
        if not isinstance(lens, Lens):
            raise TypeError(f"lens is a {type(lens).__name__}; pass spectra.optics.open_lens(path), or a Lens")
        _checks.number(focus, "focus", 100)
        if f_number is not None:
            _checks.number(f_number, f"f_number for {lens.name}", math.floor(lens.f_number * 99) / 100, 1000)
        self.lens = lens if f_number is None else lens.stopped_to(f_number)
        self.wavelengths = np.append(grid, focus)
        require_indices(lens, self.wavelengths)
        nominal, nearest = lens.surfaces[-1].thickness, _nearest_image(lens)
        if distance is None:
            distance = nominal + float(trace_beam(self.lens, 0, self.wavelengths[-1:]).best_focus[0])
            if not nearest <= distance < _FARTHEST_IMAGE:
                raise ValueError(f"{lens.name} forms no real image behind it; give it another object_distance")
        _checks.number(distance, "image_distance", nearest)
        self._shift = distance - nominal
        self.attrs = {"f_number": self.lens.f_number, "image_distance": float(distance)}
        self.beam = functools.cache(self._beam)
        self.angle_at = functools.cache(self._angle_at)

    def _on_sensor(self, angle: float, wavelengths: np.ndarray) -> Beam:
        """Return a beam on the plane in which the last wavelength meets the sensor."""
        beam = met = trace_beam(self.lens, angle, wavelengths).moved(self._shift)
        sensor = Surface(self.lens.image_radius, 0)
        for _ in range(8 if sensor.curvature else 0):
            met = beam.moved(float(sensor.sag(abs(met.centroids[-1]))))
        return met

    def _beam(self, angle: float) -> Beam:
        """Return the beam of all bands, followed by the focus wavelength."""
        return self._on_sensor(angle, self.wavelengths)

    def _angle_at(self, height: float) -> float:
        """Return the field angle whose image is `height` mm from the axis, distortion and all."""
        heights, slope = self.lens.paraxial(-self.lens.entrance_pupil[0], 1)
        tangent = height / abs(heights[-1] + slope * self.attrs["image_distance"])
        for _ in range(3 if height else 0):
            beam = self._on_sensor(math.atan(tangent), self.wavelengths[-1:])
            tangent *= height / abs(beam.centroids[0])
        return math.atan(tangent)


def _polar(field: Any) -> tuple[float, complex]:
    """Return a field point's angle from the axis in radians, and the turn that takes +y to its direction."""
    if np.shape(field) not in ((), (2,)):
        raise ValueError(f"field is {field!r}; pass one angle in degrees, or one along y and one along x")
    down, across = field if np.ndim(field) else (field, 0)
    for angle in (down, across):
        _checks.number(angle, "field", -85, 85)
    point = complex(math.tan(math.radians(down)), -math.tan(math.radians(across)))
    return math.atan(abs(point)), cmath.exp(1j * cmath.phase(point))


def _kernels(
    bench: _Bench, angle: float, turn: complex, pitch: float, energy: float | None, diffraction: bool | str
) -> list[np.ndarray]:
    """Return each band's kernel about the centroid of the focus wavelength, no larger than it need be."""
    beam, pixel = bench.beam(angle), pitch / 1000
    centre, lengths, apertures = beam.centroids[-1], bench.wavelengths * 1e-6 / pixel, beam.apertures
    in_airy_radii = beam.radii / pixel / (0.61 * lengths / apertures)
    shares = np.interp(in_airy_radii, _FADING, (1, 0)) if diffraction == "auto" else 0 * lengths + bool(diffraction)

    def of_rays(band: int) -> np.ndarray:
        points, weights = beam.spot(band)
        return stacks.binned((points - centre) * (turn / pixel), weights)

    def of_waves(band: int) -> np.ndarray:
        if energy is not None and energy > 0.999:
            raise ValueError(
                f"energy is {energy}, but a diffraction pattern extends without end; pass at most 0.999, or "
                + option("diffraction", False)
            )
        widest = 1.05 * np.abs(beam.rays.direction[band] - beam.mean(beam.rays.direction)[band]).max()
        reach = np.abs(beam.rays.position[band] - centre).max() / pixel
        reach += stacks.airy_reach(lengths[band], apertures[band], energy or _USUAL_WAVES)
        return stacks.diffracted(
            lambda directions: beam.wavefront(band, centre, directions / turn) / pixel, lengths[band], widest, reach
        )

    def kernel(band: int, _last: int) -> np.ndarray:
        parts = [share * make(band) for share, make in ((1 - shares[band], of_rays), (shares[band], of_waves)) if share]
        whole = np.sum([stacks.resized(part, max(map(len, parts)) // 2) for part in parts], axis=0)
        reach = stacks.reach_holding(whole, energy or (_USUAL_WAVES if shares[band] else _USUAL_RAYS))
        return stacks.resized(whole, reach)

    return in_spans(kernel, len(lengths) - 1, 1)


def _places_on(sensor: Any, samples: Any, pitch: float) -> list[np.ndarray]:
    """Return the field's rows and columns, in mm from the sensor's centre."""
    if np.shape(sensor) != (2,) or np.shape(samples) not in ((), (2,)):
        raise ValueError(f"sensor is {sensor!r} and samples is {samples!r}; pass each as (rows, columns)")
    places = []
    for size, count in zip(sensor, np.broadcast_to(samples, 2).tolist(), strict=True):
        _checks.number(size, "a side of sensor", 2, 1e6, whole=True)
        _checks.number(count, "samples", 1, 33, whole=True)
        places.append(np.linspace(-1, 1, int(count)) * (count > 1) * (size - 1) / 2 * pitch / 1000)
    return places


def trace_psf(
    lens: Lens,
    wavelengths: Any,
    *,
    pixel_pitch: float = stacks.USUAL_PITCH,
    field: float | Sequence[float] = 0.0,
    sensor: Sequence[int] | None = None,
    samples: int | Sequence[int] = 5,
    focus: float = 550.0,
    image_distance: float | None = None,
    f_number: float | None = None,
    energy: float | None = None,
    diffraction: bool | str = "auto",
    progress: bool | None = None,
) -> xr.DataArray:
    """Trace rays through a lens to find its point spread function (PSF) in each band, summed into pixels.

    All bands are centred on the spot of the `focus` wavelength, so the sideways shift between colours is kept.

    Parameters
    ----------
    lens : Lens
    wavelengths : sequence of float or str
        Band centres in nm.
    pixel_pitch : float
        The width of a pixel, in µm.
    field : float or (float, float)
        The point's angle from the axis in degrees, towards the higher rows; or its angles along y and x.
    sensor : (int, int), optional
        The sensor's rows and columns of pixels. A grid of PSFs is then traced from corner to corner, and the result
        also has the axes ``field_y`` and ``field_x``, in mm.
    samples : int or (int, int)
        How many PSFs that grid has along each side of the sensor.
    focus : float
        The wavelength in nm to focus on. Its spot on the axis gets the smallest root mean square (RMS) radius.
    image_distance : float, optional
        The distance from the last surface to the sensor in mm, if the lens is not to be focused for you.
    f_number : float, optional
        Narrow the aperture to this f-number.
    energy : float, optional
        The PSF is made wide enough to hold at least this fraction of each band's light. By default that is 0.9999 for
        a band that is computed from rays, and 0.99 for one computed from waves, whose rings never end.
    diffraction : {"auto", True, False}
        True computes every band from waves, and False from rays. By default, waves are used if the rays' RMS radius is
        under 2 Airy radii, rays if it is over 3, and a blend in between.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band is scaled to sum to 1. ``attrs["energy"]`` is the smallest
        share of its light that any band held before that.

    Examples
    --------
    >>> import spectra
    >>> psf = spectra.optics.trace_psf(spectra.optics.double_gauss_lens(), [450, 550, 650], field=10)
    >>> psf.dims, round(psf.image_distance, 2)
    (('wavelength', 'y', 'x'), 25.6)
    """
    grid, (angle, turn) = stacks.checked_sampling(wavelengths, pixel_pitch), _polar(field)
    _checks.one_of(diffraction, ("auto", True, False), "diffraction")
    if energy is not None:
        _checks.number(energy, "energy", 0.5, 1)
    if sensor is not None and angle:
        raise ValueError(f"field is {field} and sensor is {sensor}; the sensor sets the field, so drop one")
    places = [] if sensor is None else _places_on(sensor, samples, pixel_pitch)
    bench, kernels = _Bench(lens, grid, focus, image_distance, f_number), list[np.ndarray]()
    points = (places[0][:, None] - 1j * places[1]).ravel().tolist() if places else [None]
    with progress_bar("Tracing", len(points), progress if places else False) as advance:
        for point in points:
            if point is not None:
                angle, turn = bench.angle_at(round(abs(point), 9)), cmath.exp(1j * cmath.phase(point))
            kernels += _kernels(bench, angle, turn, pixel_pitch, energy, diffraction)
            stacks.require_room(len(points) * grid.size, reach := max(map(len, kernels)) // 2)
            advance()
    psf = stacks.stack(kernels, np.tile(grid, len(points)), reach, lens.name, pixel_pitch=pixel_pitch, **bench.attrs)
    if not places:
        return psf
    coords = {dim: (dim, values, {"units": "mm"}) for dim, values in zip(FIELD, places, strict=True)}
    values = psf.values.reshape(*map(len, places), grid.size, *psf.shape[1:])
    return xr.DataArray(values, coords | {"wavelength": grid}, (*FIELD, *psf.dims), psf.name, psf.attrs)


def trace_spots(
    lens: Lens,
    wavelengths: Any,
    *,
    field: float | Sequence[float] = 0.0,
    focus: float = 550.0,
    image_distance: float | None = None,
    f_number: float | None = None,
) -> xr.Dataset:
    """Measure a lens's spots from its rays, with no pixels and no diffraction.

    Parameters
    ----------
    lens, wavelengths, focus, image_distance, f_number
        As for `trace_psf`.
    field : float or sequence of float
        One or more angles from the axis, in degrees.

    Returns
    -------
    Dataset
        Over ``wavelength``, and over ``field`` if there are several, in µm. ``rms_radius`` is the root mean square
        radius of each band's spot about its own centre. ``lateral_colour`` is how far outwards that centre lies from
        the focus wavelength's. ``airy_radius`` is the radius of the smallest spot that diffraction allows.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.trace_spots(spectra.optics.double_gauss_lens(), [400, 550]).rms_radius.values.round()
    array([72.,  5.])
    """
    grid = _grids.as_grid(wavelengths)
    bench, angles = _Bench(lens, grid, focus, image_distance, f_number), np.ravel(field).tolist()
    beams = [bench.beam(_polar(angle)[0]) for angle in angles]
    columns = {
        "rms_radius": [1000 * beam.radii for beam in beams],
        "lateral_colour": [1000 * (beam.centroids - beam.centroids[-1]).imag for beam in beams],
        "airy_radius": [0.61e-3 * bench.wavelengths / beam.apertures for beam in beams],
    }
    variables = {
        name: (("field", "wavelength"), np.array(rows)[:, :-1], {"units": "µm"}) for name, rows in columns.items()
    }
    spots = xr.Dataset(variables, {"field": angles, "wavelength": grid}, bench.attrs | {"lens": lens.name})
    return spots if np.ndim(field) else spots.isel(field=0)
