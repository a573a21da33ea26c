"""A whole camera, from light to stored numbers."""

import dataclasses
import functools
import hashlib
import operator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import xarray as xr

from .._base import _checks
from .._base.fingerprints import added_field, identifying_fields
from .._base.messages import advice
from .._dispatch.arrays import Array, ArrayT, cast, host_constant, needs_gradient
from .._dispatch.labels import Bare, unlabel
from .._dispatch.resident import resident
from .._kernels.digitising import srgb_decoded, srgb_encoded
from ..cubes import _grids, _tables
from ..cubes.light import power_where_seen, refuse_radiance
from .patterns import checked_mosaic, pattern_for, pattern_text, require_channels, with_places
from .psfs import BOUNDARIES, Boundary, Psf, checked_psf, psf_for
from .responses import band_weights, channel_labels, checked_response, is_averaged, shared_grid
from .stages.exposure import Exposure
from .stages.jpeg import Jpeg
from .stages.mosaic import Mosaic
from .stages.noise import MOST_ELECTRONS, LearnedNoise, Noise
from .stages.optics import Optics
from .stages.rounding import Curve, Rounding
from .stages.stage import Frame, Stage, run

_HIGHEST_EFFICIENCY = 5
TABLES = ("response", "illuminant", "psf")
"""The settings that may be arrays."""
LINEAR_SRGB = "linear sRGB"
"""The name of the response whose values are those of linearised photographs."""


class _HasShape(Protocol):
    @property
    def shape(self) -> Any: ...


Table: TypeAlias = _HasShape | list[Any] | tuple[Any, ...]
"""A small labelled or bare array, or nested lists of numbers."""


class Sensor(NamedTuple):
    """A camera on some bands."""

    weights: Array
    """(bands, channels): light, response and fixed gain."""
    white: Any
    """The electrons that a flat spectrum of 1 gives the strongest channel, for each unit of `npe`."""


@dataclasses.dataclass(frozen=True)
class Expected:
    """The mean of a capture before clipping, and its variance ``slope · mean + offset``.

    The other fields are numbers at fixed gain, and else bare (..., 1, 1, 1) arrays with a value for each image.
    """

    mean: Any
    gain: Any
    slope: Any
    offset: Any


def _frozen_copy(table: Any, name: str) -> Any:
    values = host_constant(table.data if isinstance(table, xr.DataArray) else table, name)
    values.flags.writeable = False
    return table.copy(data=values) if isinstance(table, xr.DataArray) else values


def _digest(*arrays: np.ndarray | None) -> str:
    parts = (repr(array.shape).encode() + array.tobytes() for array in arrays if array is not None)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Camera:
    """A simulated camera, which turns a spectral image (a cube) into the image that it would record.

    `capture` lights the scene, blurs each band, sums the bands into channels, keeps the mosaic's samples, adds noise,
    applies the gain, clips to [0, 1], rounds down and compresses as JPEG, in that order. A camera cannot be modified;
    `replace` returns a copy with other settings.

    Parameters
    ----------
    response : DataArray or array
        Each channel's sensitivity to each wavelength, as for `project`. If the camera has noise, these must be quantum
        efficiencies: the fraction of photons that become electrons.
    illuminant : str, DataArray or array, optional
        Light for scenes of reflectance, as for `illuminate`. Without it, scenes are taken as they are.
    psf : DataArray or array, optional
        The lens's blur, as a point spread function (PSF) for each band; see `blur`.
    boundary : {"symmetric", "reflect", "edge", "wrap", "constant"}
        As for `blur`.
    npe : float, optional
        The number of photoelectrons that one 10 nm band of value 1 gives at a response of 1. It sets the shot noise:
        more electrons mean less noise. A pixel that collects 10,000 electrons over all its bands has 1 % noise.
        Narrower bands give proportionally fewer each. None and 0 mean no noise.
    read_noise : float
        The standard deviation of the noise that the sensor adds even in the dark, in electrons.
    exposure : float, optional
        By default the gain is fixed, so that a flat spectrum of 1 just fills the strongest channel. With a level such
        as 0.18, exposure is automatic: each image is scaled to that mean, so absolute brightness is lost.
    bits : int, optional
        The bit depth. Values become ``floor(v · (2^bits − 1)) / (2^bits − 1)``.
    jpeg : int, optional
        The quality, from 1 to 100, of a real round trip through an 8-bit JPEG file.
    mosaic : str or array, optional
        The filters in front of the pixels: ``"RGGB"``, ``"BGGR"``, ``"GRBG"``, ``"GBRG"``, or rows of channel numbers
        that repeat from the top left corner, which may be a string such as ``"0,1/2,3"``. A capture is then a raw
        frame, with one sample for each pixel. By default the sensor is ideal: each pixel sees every channel.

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
    boundary: Boundary = "symmetric"
    npe: float | None = None
    read_noise: float = 0.0
    exposure: float | None = None
    bits: int | None = None
    jpeg: int | None = None
    mosaic: Any = added_field(None)  # noqa: RUF009

    if TYPE_CHECKING:  # tables may be given as lists, and are kept as arrays

        def __init__(
            self,
            response: Table,
            *,
            illuminant: str | Table | None = None,
            psf: Table | None = None,
            boundary: Boundary = "symmetric",
            npe: float | None = None,
            read_noise: float = 0.0,
            exposure: float | None = None,
            bits: int | None = None,
            jpeg: int | None = None,
            mosaic: str | Table | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        if needs_gradient(self.response) or needs_gradient(self.psf):
            raise ValueError("no gradient can reach a Camera's tables; pass table.detach(), or use nn.LearnedCamera")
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
            raise ValueError(
                f"read_noise is {self.read_noise:g} electrons but npe is None; set npe, the photoelectrons per "
                "unit of light, to give it a scale"
            )
        if self.npe and not self.has_efficiencies:
            raise ValueError(
                f"response peaks at {peak:g}, so it is in percent or holds a gain, and noise would be far too weak; "
                "scale it to a quantum efficiency, as with "
                + advice("response / 100 or response / response.max()", "--response-peak 0.6, or use --npe 0")
            )
        if isinstance(self.illuminant, str):
            _tables.illuminant(self.illuminant)
        if self.mosaic is not None:
            object.__setattr__(self, "mosaic", checked_mosaic(self.mosaic))
            if self.jpeg is not None:
                raise ValueError(
                    f"jpeg is {self.jpeg}, but a mosaic's raw frame is never a JPEG file; drop one of them"
                )
        self._lens, self.pattern  # noqa: B018 - a bad PSF or mosaic is refused now, not at the first capture

    @functools.cached_property
    def pattern(self) -> np.ndarray | None:
        """The mosaic as a (rows, columns) array of channel numbers, or None for an ideal sensor."""
        return None if self.mosaic is None else pattern_for(self.mosaic, self.response)

    @functools.cached_property
    def _lens(self) -> Psf | None:
        return None if self.psf is None else checked_psf(self.psf)

    @functools.cached_property
    def _sensors(self) -> dict[bytes, Sensor]:
        return {}

    @property
    def channels(self) -> int:
        """The number of channels."""
        return self.response.sizes["channel"] if isinstance(self.response, xr.DataArray) else self.response.shape[1]

    @property
    def samples_per_pixel(self) -> int:
        """The length of a capture's channel axis: 1 behind a mosaic, and else the number of channels."""
        return self.channels if self.mosaic is None else 1

    @property
    def reach(self) -> tuple[int, int]:
        """How far the lens's blur reaches to each side of a pixel, in rows and columns."""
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
        camera = dataclasses.replace(self, **changes)
        if "psf" not in changes:  # so that what was worked out for the lens serves both
            vars(camera)["_lens"] = self._lens
        return camera

    def settings(self) -> dict[str, Any]:
        """Return the settings as plain values, with a hash in place of each array."""
        values = identifying_fields(self)
        values["response"] = _digest(*checked_response(self.response)) + " averaged" * is_averaged(self.response)
        values["psf"] = self._lens and _digest(self._lens.kernels, self._lens.grid, *self._lens.field)
        if not isinstance(self.illuminant, str | None):
            labels = getattr(self.illuminant, "wavelength", None)
            values["illuminant"] = _digest(
                np.asarray(self.illuminant), None if labels is None else _grids.as_grid(labels)
            )
        if self.pattern is not None:
            values["mosaic"] = checked_mosaic(self.pattern)
        return values

    @property
    def fingerprint(self) -> str:
        """A string that identifies the camera: different cameras have different fingerprints."""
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
            elif field.name == "mosaic" and isinstance(value, tuple):
                shown.append(f"mosaic={pattern_text(value)!r}")
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"Camera({', '.join(shown)})"

    def sensor(self, grid: np.ndarray | None, response: Array | None = None) -> Sensor:
        """Return the camera on some bands, with its own response or with a tensor on them that is being learned."""
        key = b"" if grid is None else grid.tobytes()
        if response is None and key in self._sensors:
            return self._sensors[key]
        weights = band_weights(self.response if response is None else np.ones((len(response), 1)), grid)
        if self.illuminant is not None:
            weights = weights * power_where_seen(self.illuminant, grid, weights.any(axis=1))[:, None]
        spacing = 1.0 if grid is None else float(_grids.widths(grid).mean()) / _grids.STANDARD_SPACING
        if response is not None:  # which may be on a GPU, and so is not looked at
            weights = response * resident(weights, response)
            white = weights.sum(0).max().clip(1e-6)
            return Sensor(weights / white, white * spacing)
        if (white := float(weights.sum(axis=0).max())) <= 0:
            raise ValueError(f"a flat spectrum gives this camera at most {white:g}; use bands that it can see")
        return self._sensors.setdefault(key, Sensor(weights / white, white * spacing))

    def stages(self, sensor: Sensor, psf: Psf | None, *, is_learned: bool = False) -> tuple[list[Stage], list[Stage]]:
        """Return, in order, the stages that expose an image and those that digitise it."""
        optics = Optics(sensor.weights, psf, self.boundary)
        exposing: list[Stage] = [optics]
        if self.pattern is not None:
            require_channels(self.pattern, sensor.weights.shape[1])  # which may be those of a learned response
            exposing = [Mosaic(optics, self.pattern)]
        if self.npe:
            exposing.append((LearnedNoise if is_learned else Noise)(self.npe * sensor.white, self.read_noise))
        if self.exposure is not None:
            exposing.append(Exposure(self.exposure))
        return exposing, self._digitising

    @functools.cached_property
    def _digitising(self) -> list[Stage]:
        is_encoded = self.is_srgb and bool(self.bits or self.jpeg)  # as in a photograph's file
        stages = [Rounding(self.bits, is_encoded), *([] if self.jpeg is None else [Jpeg(self.jpeg)])]
        return [Curve(srgb_encoded), *stages, Curve(srgb_decoded)] if is_encoded else stages

    def lens_for(self, cube: Bare, grid: np.ndarray | None) -> Psf | None:
        """Return the PSF with a kernel for each of a cube's bands, if the camera has one."""
        return self._lens and psf_for(cube, grid, self._lens)

    def _grid(self, wavelengths: Any) -> np.ndarray | None:
        return checked_response(self.response)[1] if wavelengths is None else _grids.as_grid(wavelengths)

    def weights(self, wavelengths: Any = None) -> np.ndarray:
        """Return the (bands, channels) matrix from a spectrum to its image: light, response and fixed gain.

        It is on the response's own bands, unless `wavelengths` gives others in nm.
        """
        return self.sensor(self._grid(wavelengths)).weights.copy()

    def electrons_at_white(self, wavelengths: Any = None) -> float:
        """Return the mean electrons that a flat spectrum of 1 gives the strongest channel; 0 without noise."""
        return (self.npe or 0.0) * self.sensor(self._grid(wavelengths)).white

    def noise_terms(self, wavelengths: Any = None, gain: Any = 1.0) -> tuple[Any, Any]:
        """Return ``(slope, offset)``, such that a sample of mean ``v`` has the variance ``slope · v + offset``.

        The slope is shot noise; the offset is read noise and rounding. `gain` is that of automatic exposure.
        """
        exposing, digitising = self.stages(self.sensor(self._grid(wavelengths)), None)
        slopes, offsets = zip(*(stage.variance(gain) for stage in exposing + digitising), strict=True)
        return sum(slopes), sum(offsets)

    def capture(self, cube: ArrayT, *, seed: Any = None, wavelengths: Any = None, axis: int = -1) -> ArrayT:
        """Photograph a scene.

        Parameters
        ----------
        cube : DataArray or array
            Negative samples count as zero. A masked (NaN) pixel stays NaN and spoils no other.
        seed : int, optional
            The random seed for the noise. Without one, each capture differs.
        wavelengths : sequence of float or str, optional
            If `cube` is a plain array: its band centres in nm, where they differ from the response's.
        axis : int
            If `cube` is a plain array: the axis that holds the bands.

        Returns
        -------
        DataArray or array
            A linear image in [0, 1], with one channel if the camera has a mosaic. A labelled image records the
            response, exposure mode, encoding and mosaic, and under automatic exposure has the coordinate ``gain``: each
            image's factor over the fixed gain. Gradients pass through noise, rounding and JPEG as if those were absent.
        """
        exposing, digitising, grid = self._stages_for(bare := unlabel(cube, axis), wavelengths)
        return self._image(bare, grid, run(exposing + digitising, Frame(bare.data, seed)))

    def expose(
        self, cube: ArrayT, *, seed: Any = None, light: float = 1.0, wavelengths: Any = None, axis: int = -1
    ) -> ArrayT:
        """Return what `capture` has before it clips, for ``light * cube``. Values above 1 will saturate."""
        _checks.number(light, "light", 0)
        exposing, _, grid = self._stages_for(bare := unlabel(cube, axis), wavelengths)
        if light != 1:  # after the optics, which are linear, there are fewer numbers to multiply
            exposing.insert(1, Curve(functools.partial(operator.mul, float(light))))
        return self._image(bare, grid, run(exposing, Frame(bare.data, seed)))

    def digitise(self, image: ArrayT, *, axis: int = -1) -> ArrayT:
        """Finish what `expose` began: clip, round down and pass through JPEG."""
        bare = unlabel(image, axis, name="image", dim="channel")
        return bare.restore(run(self._digitising, Frame(bare.data)).data)

    def expected(self, cube: Any, *, gain: Any = None, wavelengths: Any = None, axis: int = -1) -> Expected:
        """Return the ``mean`` of `expose`, its ``gain``, and the ``slope`` and ``offset`` of `noise_terms`.

        Under automatic exposure, the `gain` of another scene's result may be given in place of this one's own.
        """
        exposing, _, grid = self._stages_for(bare := unlabel(cube, axis), wavelengths)
        frame = run([stage for stage in exposing if not stage.is_random], Frame(bare.data, gain=gain))
        gain = 1.0 if self.exposure is None else cast(frame.gain, bare.data.dtype)
        return Expected(self._image(bare, grid, frame), gain, *self.noise_terms(grid, gain))

    def _stages_for(self, cube: Bare, wavelengths: Any) -> tuple[list[Stage], list[Stage], np.ndarray | None]:
        if self.illuminant is not None:
            refuse_radiance(cube, "use a camera with illuminant=None")
        if self.exposure is not None and cube.data.ndim > 3 and cube.axes[-3:-1] == (None, None):
            raise ValueError(
                f"cube has no y or x, so each of its spectra along {cube.axes[:-3]} would be exposed alone; rename them"
            )
        if self.mosaic is not None and None in cube.axes:
            raise ValueError(
                "cube lacks a y or an x, and a mosaic needs both; for a list of spectra use camera.replace(mosaic=None)"
            )
        grid = shared_grid(cube, self.response, wavelengths)
        return *self.stages(self.sensor(grid), self.lens_for(cube, grid)), grid

    def _image(self, cube: Bare, grid: np.ndarray | None, frame: Frame) -> Any:
        attrs = {} if grid is None else self.record(grid)
        labels = channel_labels(self.response) if self.pattern is None else None
        image = cube.restore(frame.data, dim="channel", labels=labels, attrs=attrs)
        if self.pattern is not None and cube.source is not None:
            image = with_places(image, self.pattern)
        if self.exposure is None or frame.gain is None or cube.source is None or "gain" in image.dims:
            return image
        # In float32, since xarray compares coordinates exactly, and the last bits of a sum depend on the chunks.
        return image.assign_coords(gain=(cube.axes[:-3], cast(frame.gain[..., 0, 0, 0], np.float32)))

    def record(self, grid: np.ndarray) -> dict[str, Any]:
        """Return the attributes that describe this camera in its image of a cube with the wavelengths `grid`."""
        return {
            "encoding": "linear",
            "exposure": "fixed" if self.exposure is None else self.exposure,
            "response": self.sensor(grid).weights.flatten(),
            "response_wavelengths": grid,
        } | ({} if self.pattern is None else {"mosaic": pattern_text(self.pattern)})


def require_camera(camera: Any) -> Camera:
    """Refuse anything but a camera whose stages say all that it does."""
    if not isinstance(camera, Camera):
        raise TypeError(f"camera is a {type(camera).__name__}; pass spectra.Camera(response)")
    for name in ("capture", "expose", "digitise"):
        if getattr(type(camera), name) is not getattr(Camera, name):
            raise TypeError(
                f"camera is a {type(camera).__name__} with its own {name}, which fitting, training and audits "
                "would ignore; photograph the scenes with it yourself, and pass those as images="
            )
    return camera
