"""A whole camera, from light to stored numbers."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import xarray as xr

from .._base import _checks
from .._base.fingerprints import identifying_fields
from .._dispatch.arrays import Array, cast, host_constant
from .._dispatch.blocks import clone_graph, map_pixels, sum_images
from .._dispatch.halos import map_neighbourhoods
from .._dispatch.labels import Bare, unlabel
from .._kernels import digitising
from .._kernels.convolution import blur_windows
from .._kernels.linear import mix
from ..cubes import _grids, _tables
from ..cubes.light import band_power, refuse_radiance
from .psfs import BOUNDARIES, Psf, checked_psf, psf_for
from .responses import band_weights, channel_labels, checked_response, shared_grid
from .steps import MOST_ELECTRONS, blurred, noisy

_HIGHEST_EFFICIENCY = 5
TABLES = ("response", "illuminant", "psf")
"""The settings that may be arrays."""
LINEAR_SRGB = "linear sRGB"
"""The name of the response whose values are those of linearised photographs."""


def _frozen_copy(table: Any, name: str) -> Any:
    values = host_constant(table.data if isinstance(table, xr.DataArray) else table, name)
    values.flags.writeable = False
    return table.copy(data=values) if isinstance(table, xr.DataArray) else values


def _digest(*arrays: np.ndarray | None) -> str:
    parts = (repr(array.shape).encode() + array.tobytes() for array in arrays if array is not None)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Camera:
    """A simulated camera. It never changes; `replace` makes another.

    A capture lights the scene, blurs each band, projects, adds noise, applies the gain, clips to [0, 1], rounds
    down and passes through JPEG, in that order.

    Parameters
    ----------
    response : DataArray or array
        The channels' sensitivities, as for `project`. With noise they are quantum efficiencies.
    illuminant : str, DataArray or array, optional
        Light for scenes of reflectance, as for `illuminate`. Without it, scenes are taken as they are.
    psf : DataArray or array, optional
        The lens, as for `blur`.
    boundary : str
        As for `blur`.
    npe : float, optional
        Mean electrons for each unit of the projection, on a 10 nm grid; a grid of half the spacing has twice the
        bands and gets half of it. None and 0 mean no noise.
    read_noise : float
        A standard deviation in electrons.
    exposure : float, optional
        By default the gain is fixed, so that a flat spectrum of 1 just fills the strongest channel. A level such
        as 0.18 instead becomes each image's mean, which loses absolute brightness.
    bits : int, optional
        Values become ``floor(v · (2^bits − 1)) / (2^bits − 1)``.
    jpeg : int, optional
        The quality, from 1 to 100, of a real round trip through an 8-bit JPEG file.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), bits=8)
    >>> camera.capture(spectra.as_cube(np.ones(31), "400:10:700")).values * 255
    array([170., 255., 208.])
    """

    response: Any
    _: dataclasses.KW_ONLY
    illuminant: Any = None
    psf: Any = None
    boundary: str = "symmetric"
    npe: float | None = None
    read_noise: float = 0.0
    exposure: float | None = None
    bits: int | None = None
    jpeg: int | None = None

    def __post_init__(self) -> None:
        peak = checked_response(self.response)[0].max()
        for name in TABLES:
            if not isinstance(getattr(self, name), str | None):
                object.__setattr__(self, name, _frozen_copy(getattr(self, name), name))
        _checks.one_of(self.boundary, BOUNDARIES, "boundary")
        limits = {
            "npe": (0, MOST_ELECTRONS),
            "read_noise": (0, np.inf),
            "exposure": (1e-6, 1),
            "bits": (1, 16),
            "jpeg": (1, 100),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None or name == "read_noise":
                whole = name in ("bits", "jpeg")
                _checks.number(value, name, low, high, whole=whole)
                object.__setattr__(self, name, int(value) if whole else float(value))
        if self.read_noise and self.npe is None:
            raise ValueError(f"read_noise is {self.read_noise:g} electrons but npe is None; set npe to give it a scale")
        if self.npe and not self.has_efficiencies:
            raise ValueError(
                f"response peaks at {peak:g}, so it is in percent or holds a gain, and noise would be far too weak; "
                "scale it to a quantum efficiency, as with response / 100 or response / response.max()"
            )
        if isinstance(self.illuminant, str):
            _tables.illuminant(self.illuminant)
        self._lens  # noqa: B018 - a bad PSF is refused now, not at the first capture

    @functools.cached_property
    def _lens(self) -> Psf | None:
        return None if self.psf is None else checked_psf(self.psf)

    @functools.cached_property
    def _calibrations(self) -> dict[bytes, tuple[np.ndarray, float]]:
        return {}

    @property
    def channels(self) -> int:
        """The number of channels."""
        return self.response.sizes["channel"] if isinstance(self.response, xr.DataArray) else self.response.shape[1]

    @property
    def reach(self) -> tuple[int, int]:
        """The rows and columns on each side of a pixel from which the lens brings it light."""
        return (0, 0) if self._lens is None else self._lens.reach

    @property
    def has_efficiencies(self) -> bool:
        """Whether the response can be a quantum efficiency, as noise needs: not in percent, and with no gain."""
        return bool(np.asarray(self.response).max() <= _HIGHEST_EFFICIENCY)

    @property
    def is_srgb(self) -> bool:
        """Whether its values are those of linearised photographs, as with `presets.srgb`."""
        return getattr(self.response, "name", None) == LINEAR_SRGB

    def replace(self, **changes: Any) -> Self:
        """Return this camera with some settings changed."""
        return dataclasses.replace(self, **changes)

    def settings(self) -> dict[str, Any]:
        """Return the settings as plain values, with a digest in place of each table."""
        values = identifying_fields(self)
        values["response"] = _digest(*checked_response(self.response))
        values["psf"] = self._lens and _digest(self._lens.kernels, self._lens.grid, *self._lens.field)
        if not isinstance(self.illuminant, str | None):
            labels = getattr(self.illuminant, "wavelength", None)
            values["illuminant"] = _digest(
                np.asarray(self.illuminant), None if labels is None else _grids.as_grid(labels)
            )
        return values

    @property
    def fingerprint(self) -> str:
        """A text that differs between cameras that differ."""
        return repr(self.settings())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and self.settings() == other.settings()

    def __hash__(self) -> int:
        return hash(tuple(self.settings().values()))

    def __repr__(self) -> str:
        shown = [repr(getattr(self.response, "name", None) or f"<response {self.response.shape}>")]
        for field in dataclasses.fields(self)[1:]:
            value = getattr(self, field.name)
            if hasattr(value, "shape"):
                shown.append(f"{field.name}=<{'×'.join(map(str, value.shape))}>")
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"Camera({', '.join(shown)})"

    def _calibration(self, grid: np.ndarray | None) -> tuple[np.ndarray, float]:
        """Return the weights at fixed gain, and the electrons at white for each unit of `npe`."""
        key = b"" if grid is None else grid.tobytes()
        if key not in self._calibrations:
            weights = band_weights(self.response, grid)
            if self.illuminant is not None:
                weights = weights * band_power(self.illuminant, grid, len(weights))[:, None]
            white = weights.sum(axis=0).max()
            if white <= 0:
                raise ValueError(f"a flat spectrum gives this camera at most {white:g}; use bands that it can see")
            spacing = 1.0 if grid is None else _grids.widths(grid).mean() / _grids.STANDARD_SPACING
            self._calibrations[key] = weights / white, float(white * spacing)
        return self._calibrations[key]

    def _grid(self, wavelengths: Any) -> np.ndarray | None:
        return checked_response(self.response)[1] if wavelengths is None else _grids.as_grid(wavelengths)

    def weights(self, wavelengths: Any = None) -> np.ndarray:
        """Return the (bands, channels) matrix from a spectrum to its image: light, response and fixed gain.

        It is on the response's own bands, unless `wavelengths` gives others in nm.
        """
        return self._calibration(self._grid(wavelengths))[0].copy()

    def electrons_at_white(self, wavelengths: Any = None) -> float:
        """Return the mean electrons that a flat spectrum of 1 gives the strongest channel; 0 without noise."""
        return (self.npe or 0.0) * self._calibration(self._grid(wavelengths))[1]

    def noise_terms(self, wavelengths: Any = None, gain: Any = 1.0) -> tuple[Any, Any]:
        """Return ``(slope, offset)``, such that a sample of mean ``v`` has the variance ``slope · v + offset``.

        The slope is shot noise; the offset is read noise and rounding. `gain` is that of automatic exposure.
        """
        rounding = 0.0 if self.bits is None else (2**self.bits - 1) ** -2 / 12
        electrons = self.electrons_at_white(wavelengths)
        one_electron = gain / electrons if electrons else 0.0
        # Behind sRGB's curve the steps grow with the signal, and their variance nearly in proportion.
        slope, floor = (4 * rounding, rounding / 12.92**2) if self.is_srgb else (0.0, rounding)
        return one_electron + slope, (one_electron * self.read_noise) ** 2 + floor

    def capture(self, cube: Any, *, seed: Any = None, wavelengths: Any = None, axis: int = -1) -> Any:
        """Photograph a scene.

        Parameters
        ----------
        cube : DataArray or array
            Negative samples count as zero. A masked (NaN) pixel stays NaN and spoils no other.
        seed : int, optional
            For the noise. Without one, each capture differs.
        wavelengths : sequence of float or str, optional
            The band centres of a bare cube in nm, if they are not the response's.
        axis : int
            The band axis of a bare cube.

        Returns
        -------
        DataArray or array
            A linear image in [0, 1]. Labelled, it records the response, exposure mode and encoding, and under
            automatic exposure has the coordinate ``gain``: each image's factor over the fixed gain. Gradients pass
            through noise, rounding and JPEG as if those were absent.
        """
        return self._photograph(unlabel(cube, axis), wavelengths, seed, digitise=True)

    def expose(self, cube: Any, *, seed: Any = None, wavelengths: Any = None, axis: int = -1) -> Any:
        """Return what `capture` has before it clips. Values above 1 will saturate."""
        return self._photograph(unlabel(cube, axis), wavelengths, seed, digitise=False)

    def expose_windows(
        self, windows: Array, grid: np.ndarray, places: Sequence[Any], seed: Any, *, masked: bool = True
    ) -> Array:
        """Return what `expose` has at fixed gain, for bare (window, y, x, bands) cuts from scenes.

        Each has `reach` pixels of its surroundings on every side, which the result has not. `places` holds the
        first row and column inside those, and the shape of its scene. `masked` says whether they may hold NaN.
        """
        weights, electrons = self._calibration(grid)
        if self._lens is None:
            data = mix(windows, weights, non_negative=True)
        else:
            psf = psf_for(unlabel(windows), grid, self._lens)
            nodes = [tuple(map(np.subtract, psf.nodes(shape), origin)) for origin, shape in places]
            lens = {"psf": psf.kernels, "transfers": psf.transfers, "nodes": nodes}
            data = blur_windows(windows, matrix=weights, masked=masked, **lens)
        return noisy(data, self.npe * electrons, self.read_noise, seed) if self.npe else data

    def digitise(self, image: Any, *, axis: int = -1) -> Any:
        """Finish what `expose` began: clip, round down and pass through JPEG."""
        bare = unlabel(image, axis, name="image", dim="channel")
        return bare.restore(self._digitised(bare.data))

    def _photograph(self, cube: Bare, wavelengths: Any, seed: Any, *, digitise: bool) -> Any:
        if self.illuminant is not None:
            refuse_radiance(cube, "use a camera with illuminant=None")
        if self.exposure is not None and cube.data.ndim > 3 and cube.axes[-3:-1] == (None, None):
            raise ValueError(
                f"cube has no y or x, so each of its spectra along {cube.axes[:-3]} would be exposed alone; rename them"
            )
        grid = shared_grid(cube, self.response, wavelengths)
        weights, electrons = self._calibration(grid)
        if self._lens is None:
            kernel = functools.partial(mix, matrix=weights, non_negative=True)
            data = map_pixels(kernel, cube.data, bands=weights.shape[1])
        else:
            data = blurred(cube.data, psf_for(cube, grid, self._lens), self.boundary, weights, non_negative=True)
        if self.npe:
            data = noisy(data, self.npe * electrons, self.read_noise, seed)
        if self.exposure is not None:
            sums = sum_images(digitising.brightness_sums, clone_graph(data), totals=2)[..., None, None, :]
            data = map_pixels(functools.partial(digitising.exposed, level=self.exposure), data, sums)
        data = self._digitised(data) if digitise else data
        attrs = {} if grid is None else self.record(grid)
        image = cube.restore(data, dim="channel", labels=channel_labels(self.response), attrs=attrs)
        if self.exposure is None or cube.source is None or "gain" in image.dims:
            return image
        gain = map_pixels(functools.partial(digitising.exposure_gain, level=self.exposure), sums, bands=1)
        # In float32, since xarray compares coordinates exactly, and the last bits of a sum depend on the chunks.
        return image.assign_coords(gain=(cube.axes[:-3], cast(gain[..., 0, 0, 0], np.float32)))

    def _digitised(self, data: Array) -> Array:
        is_encoded = self.is_srgb and (self.bits or self.jpeg)  # a photograph's file holds values after sRGB's curve
        data = map_pixels(digitising.srgb_encoded, data) if is_encoded else data
        data = map_pixels(functools.partial(digitising.digitised, bits=self.bits), data)
        if self.jpeg is not None:
            kernel, side = functools.partial(digitising.jpeg_block, quality=self.jpeg), digitising.JPEG_BLOCK
            data = map_neighbourhoods(kernel, data, (side, side), bands=data.shape[-1], multiple=side)
        return map_pixels(digitising.srgb_decoded, data) if is_encoded else data

    def record(self, grid: np.ndarray) -> dict[str, Any]:
        """Return the attributes by which a capture of a cube on `grid` says what took it."""
        return {
            "encoding": "linear",
            "exposure": "fixed" if self.exposure is None else self.exposure,
            "response": self._calibration(grid)[0].flatten(),
            "response_wavelengths": grid,
        }


def require_camera(camera: Any) -> Camera:
    """Refuse anything but a camera."""
    if not isinstance(camera, Camera):
        raise TypeError(f"camera is a {type(camera).__name__}; pass spectra.Camera(response)")
    return camera
