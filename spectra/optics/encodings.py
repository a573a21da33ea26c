"""Idealised optics that write the spectrum into the blur. Glass is fused silica."""

import math
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from ..camera.psfs import checked_psf
from ..cubes import _grids
from . import stacks
from .glasses import SILICA_SPAN, fused_silica
from .stacks import USUAL_PITCH


def _checked(wavelengths: Any, pixel_pitch: float, focal_length: float, **designed_for: float) -> np.ndarray:
    grid = stacks.checked_sampling(wavelengths, pixel_pitch)
    _checks.number(focal_length, "focal_length", 0.1, 1e5)
    for name, value in {"a wavelength": grid.min(), "the last wavelength": grid.max(), **designed_for}.items():
        _checks.number(value, name, *SILICA_SPAN)
    return grid


def _points(
    shifts: np.ndarray, weights: np.ndarray, grid: np.ndarray, psf: Any, name: str, pitch: float
) -> xr.DataArray:
    """Return a PSF of (band, point) points along x. Each is shared between two pixels, which keeps its centroid."""
    if not np.abs(shifts).max() <= stacks.FARTHEST:
        raise ValueError(
            f"the {name} moves light by {np.abs(shifts).max():.0f} pixels, and the limit is {stacks.FARTHEST}; "
            "choose a weaker one, a shorter focal_length or a larger pixel_pitch"
        )
    reach = math.ceil(np.abs(shifts).max())
    shares = (1 - np.abs(np.arange(-reach, reach + 1) - shifts[..., None])).clip(0)
    values = np.einsum("bp,bpx->bx", weights, shares)[:, None]
    if psf is not None:
        lens = checked_psf(psf)
        if lens.grid is not None:
            _grids.require_same(grid, "wavelengths", lens.grid, "psf")
        if lens.field or len(lens.kernels) not in (1, grid.size):
            raise ValueError(f"psf has shape {np.shape(psf)}; pass one kernel, or one for each of {grid.size} bands")
        width = lens.kernels.shape[-1]
        padded = np.pad(values[:, 0], ((0, 0), (width - 1, width - 1)))
        shifted = np.lib.stride_tricks.sliding_window_view(padded, width + 2 * reach, axis=1)[:, ::-1]
        values = lens.kernels @ shifted.copy()  # a convolution along x
        values.clip(0, out=values)
    values /= values.sum(axis=(1, 2), keepdims=True)
    return xr.DataArray(values, {"wavelength": grid}, ("wavelength", "y", "x"), name, {"pixel_pitch": pitch})


def airy_psf(
    wavelengths: Any,
    *,
    f_number: float = 8.0,
    focal_length: float = 50.0,
    pixel_pitch: float = USUAL_PITCH,
    focus: float = 550.0,
    defocus: Any = "singlet",
    energy: float = 0.99,
) -> xr.DataArray:
    """Return the point spread function (PSF) of a lens whose only fault is that its focus moves with wavelength.

    ``PSF(r) ∝ |∫₀¹ exp(2πi Δz ρ² / (8 N² λ)) J₀(π r ρ / (λ N)) ρ dρ|²``, which in focus is the Airy pattern.
    Here ``r`` is the distance from the PSF's centre, and ``Δz`` is the distance from the sensor to the band's focus.

    Parameters
    ----------
    wavelengths : sequence of float or str
        Band centres in nm.
    f_number : float
        ``N``, the focal length divided by the aperture's diameter.
    focal_length : float
        ``f``, in mm.
    pixel_pitch : float
        The width of a pixel, in µm.
    focus : float
        The wavelength ``λ₀`` that is sharp, in nm.
    defocus : {"singlet", "diffractive"}, float or array
        ``Δz`` is ``f ((n(λ₀) − 1) / (n(λ) − 1) − 1)`` for a thin lens, and ``f (λ₀ / λ − 1)`` for a diffractive one.
        You may also give ``Δz`` in mm, as one number or as one for each band.
    energy : float
        The PSF is made wide enough to hold at least this fraction of each band's light.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> peaks = spectra.optics.airy_psf([450, 550, 650]).max(("y", "x"))
    >>> float(peaks.idxmax())
    550.0
    """
    grid = _checked(wavelengths, pixel_pitch, focal_length, focus=focus)
    _checks.number(f_number, "f_number", 0.5, 1000)
    _checks.number(energy, "energy", 0.5, 0.999)
    if isinstance(defocus, str):
        powers = {"singlet": (fused_silica(grid) - 1) / (fused_silica(focus) - 1), "diffractive": grid / focus}
        _checks.one_of(defocus, powers, "defocus")
        defocus = focal_length * (1 / powers[defocus] - 1)
    if np.shape(defocus) not in ((), grid.shape) or not np.isfinite(defocus).all():
        raise ValueError(f"defocus is {defocus!r}; pass one finite number, or one for each of {grid.size} bands")
    aperture, kernels = 0.5 / f_number, []
    for length, distance in zip(grid / 1000 / pixel_pitch, (0 * grid + defocus) * 1000 / pixel_pitch, strict=True):

        def wavefront(directions: np.ndarray, distance: float = distance) -> np.ndarray:
            return np.where(np.abs(directions) <= aperture, distance * np.abs(directions) ** 2 / 2, np.nan)

        reach = abs(distance) * aperture + stacks.airy_reach(length, aperture, energy)
        kernel = stacks.diffracted(wavefront, length, aperture, reach)
        kernels.append(stacks.resized(kernel, stacks.reach_holding(kernel, energy)))
    return stacks.stack(kernels, grid, max(map(len, kernels)) // 2, "Airy lens", pixel_pitch=pixel_pitch)


def prism_psf(
    wavelengths: Any,
    *,
    apex: float = 5.0,
    incidence: float = 0.0,
    focal_length: float = 50.0,
    pixel_pitch: float = USUAL_PITCH,
    centre: float = 550.0,
    psf: Any = None,
) -> xr.DataArray:
    """Return the PSF of a prism before a lens: a point that moves along x by ``f tan(δ(λ) − δ(λ₀))``.

    The deviation is ``δ = i − A + asin(sin A √(n² − sin² i) − cos A sin i)``, where ``n`` is the refractive index.

    Parameters
    ----------
    wavelengths, focal_length, pixel_pitch
        As for `airy_psf`.
    apex, incidence : float
        The prism's angle ``A``, and the angle ``i`` at which the light meets it, in degrees.
    centre : float
        The wavelength ``λ₀`` that stays in place, in nm.
    psf : DataArray or array, optional
        The lens's own blur.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.prism_psf([400, 550, 700]).argmax("x").values.ravel()
    array([33, 17, 10])
    """
    grid = _checked(wavelengths, pixel_pitch, focal_length, centre=centre)
    _checks.number(apex, "apex", 0, 90)
    _checks.number(incidence, "incidence", -90, 90)
    index, wedge, entering = fused_silica([*grid, centre]), math.radians(apex), math.sin(math.radians(incidence))
    leaving = math.sin(wedge) * np.sqrt(index**2 - entering**2) - math.cos(wedge) * entering
    if np.abs(leaving).max() >= 1:
        raise ValueError(f"at apex={apex} and incidence={incidence} the light is reflected inside; raise the incidence")
    shifts = np.tan(np.arcsin(leaving[:-1, None]) - np.arcsin(leaving[-1])) * 1000 * focal_length / pixel_pitch
    return _points(shifts, np.ones_like(shifts), grid, psf, "prism", pixel_pitch)


def grating_psf(
    wavelengths: Any,
    *,
    period: float = 1000.0,
    profile: str = "blazed",
    design: float = 550.0,
    open_fraction: float = 0.5,
    orders: int = 3,
    focal_length: float = 50.0,
    pixel_pitch: float = USUAL_PITCH,
    psf: Any = None,
) -> xr.DataArray:
    """Return the PSF of a grating before a lens, which splits a point into several spots, called orders.

    Order ``m`` lies at ``x = f tan(asin(m λ / Λ))``, and gets the share ``η`` of the light.

    Parameters
    ----------
    wavelengths, focal_length, pixel_pitch
        As for `airy_psf`.
    period : float
        The distance ``Λ`` from one groove to the next, in µm.
    profile : {"blazed", "binary", "amplitude"}
        With ``α = λ₀ (n(λ) − 1) / (λ (n(λ₀) − 1))``, a blazed grating has ``η = sinc²(α − m)``. A binary one has
        a step of ``απ``, and ``η = sinc²(m / 2) sin²(απ / 2)``, or ``cos²(απ / 2)`` in order 0. An amplitude grating
        is a row of slits, and has ``η = a² sinc²(m a)``.
    design : float
        The wavelength ``λ₀`` for which the grooves' depth is chosen, in nm.
    open_fraction : float
        The share ``a`` of each period that a slit leaves open.
    orders : int
        The highest order on each side.
    psf : DataArray or array, optional
        The lens's own blur.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1, and the coordinate ``throughput`` has its sum
        of ``η``. To simulate the lost light too, multiply the camera's response by that.

    Examples
    --------
    >>> import spectra
    >>> psf = spectra.optics.grating_psf([550], pixel_pitch=2.75)
    >>> int(psf.argmax("x").item()) - psf.sizes["x"] // 2, float(psf.throughput.round(6).item())
    (10, 1.0)
    """
    grid = _checked(wavelengths, pixel_pitch, focal_length, design=design)
    _checks.number(orders, "orders", 1, 100, whole=True)
    _checks.number(period, f"period, for order {orders},", 1.001 * orders * grid.max() / 1000)
    _checks.number(open_fraction, "open_fraction", 1e-3, 1)
    order = np.arange(-orders, orders + 1)
    depth = (design / grid * (fused_silica(grid) - 1) / (fused_silica(design) - 1))[:, None]
    amplitudes = {
        "blazed": np.sinc(depth - order),
        "binary": np.where(order, np.sinc(order / 2) * np.sin(np.pi * depth / 2), np.cos(np.pi * depth / 2)),
        "amplitude": np.tile(open_fraction * np.sinc(order * open_fraction), (grid.size, 1)),
    }
    _checks.one_of(profile, amplitudes, "profile")
    shifts = np.tan(np.arcsin(order * grid[:, None] / 1000 / period)) * 1000 * focal_length / pixel_pitch
    shares = amplitudes[profile] ** 2
    found = _points(shifts, shares, grid, psf, "grating", pixel_pitch)
    return found.assign_coords(throughput=("wavelength", shares.sum(axis=1)))


def rotating_psf(
    wavelengths: Any,
    *,
    wings: int = 3,
    span: tuple[float, float] = (420.0, 660.0),
    diameter: float = 1.0,
    focal_length: float = 50.0,
    pixel_pitch: float = USUAL_PITCH,
    width: float = 600.0,
) -> xr.DataArray:
    """Return the PSF of the diffracted-rotation element of Jeon et al. (2019), whose lobes turn with the wavelength.

    It is a Fresnel lens of height ``−((√(r² + f²) − f) mod λd) / (n(λd) − 1)``, whose design wavelength ``λd`` runs
    through `span` once in each wing.

    Parameters
    ----------
    wavelengths, focal_length, pixel_pitch
        As for `airy_psf`.
    wings : int
        The number of equal sectors of the element, and so of lobes in the PSF.
    span : (float, float)
        The first and last design wavelength, in nm.
    diameter : float
        The element's diameter, in mm.
    width : float
        The width of the PSF, in µm. ``attrs["energy"]`` is the least share of any band's light that it holds.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.rotating_psf([450, 550], pixel_pitch=6).shape
    (2, 101, 101)
    """
    grid = _checked(wavelengths, pixel_pitch, focal_length, **{"span's start": span[0], "span's end": span[1]})
    _checks.number(wings, "wings", 1, 12, whole=True)
    _checks.number(diameter, "diameter", 1e-3, focal_length / 10)
    _checks.number(width, "width", pixel_pitch)
    aperture, reach, kernels = diameter / 2 / focal_length, round(width / 2 / pixel_pitch), []
    zones = focal_length * 1e6 * aperture**2 / 2 / min(span)
    for wavelength in grid:

        def wavefront(directions: np.ndarray, wavelength: float = wavelength) -> np.ndarray:
            sines, design = np.abs(directions), np.interp(wings * np.angle(directions) / (2 * np.pi) % 1, (0, 1), span)
            heights = -(focal_length * 1e6 * (np.hypot(sines, 1) - 1) % design) / (fused_silica(design) - 1)
            paths = (fused_silica(wavelength) - 1) * heights + focal_length * 1e6 * sines**2 / 2
            return np.where(sines <= aperture, paths / 1000 / pixel_pitch, np.nan)

        length = wavelength / 1000 / pixel_pitch
        kernels.append(stacks.diffracted(wavefront, length, aperture, reach, least=math.ceil(48 * zones)))
    return stacks.stack(kernels, grid, reach, "diffracted rotation", pixel_pitch=pixel_pitch)


def chromatic_psf(wavelengths: Any, *, focus: float = 550.0, blur: float = 12.0) -> xr.DataArray:
    """Return the PSF of an idealised lens that is sharp at one wavelength, and blurs the others into discs.

    The refractive index of glass changes nearly as ``1 / λ²``, so a disc's radius is
    ``r(λ) = ½ + k · |1/λ² − 1/focus²|`` pixels.

    Parameters
    ----------
    wavelengths : sequence of float or str
        Band centres in nm.
    focus : float
        The wavelength that is sharp, in nm.
    blur : float
        Sets ``k``: the pixels of radius that are added at 400 nm when the focus is at 550 nm.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> psf = spectra.optics.chromatic_psf("400:10:700")
    >>> psf.shape, float(psf.sel(wavelength=550).max())
    ((31, 25, 25), 1.0)
    """
    grid = _grids.as_grid(wavelengths)
    _checks.number(focus, "focus", 100)
    _checks.number(blur, "blur", 0, 200)
    defocus = np.abs(np.maximum(grid, 200) ** -2.0 - focus**-2.0) / (400.0**-2 - 550.0**-2)
    radii = 0.5 + blur * defocus
    reach = int(np.ceil(radii.max() - 0.5 - 1e-9))
    if reach > stacks.FARTHEST:
        raise ValueError(
            f"the disc's radius is up to {reach} pixels, and the limit is {stacks.FARTHEST}; "
            "choose a smaller blur, or a focus nearer to the wavelengths"
        )
    stacks.require_room(grid.size, reach)
    distance = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1])
    discs = np.clip(radii[:, None, None] + 0.5 - distance, 0, 1)  # an edge one pixel wide
    discs /= discs.sum(axis=(1, 2), keepdims=True)
    return xr.DataArray(discs, {"wavelength": grid}, ("wavelength", "y", "x"), name="idealised chromatic lens")
