"""A diffractive element: a plate of flat steps in the pupil of a lens."""

import dataclasses
import functools
import json
from typing import Any, Self

import numpy as np
import xarray as xr

from .._base import _checks
from .._dispatch.arrays import Array, asarray_like, host_constant
from ..camera.camera import Camera, require_camera
from ..camera.responses import band_weights, channel_labels, checked_response
from ..cubes import _grids
from ..io.files import PathLike, atomic, blaming, existing, reading, require_version
from ..io.text import decoded_text
from . import glasses, stacks, waves

SILICA = "fused silica"
_FORMAT, _VERSION = "spectra-element", 1
MOST_FEATURES, _USUAL_FEATURES = 1024, 48
_MOST_STEP = 0.5
"""In cycles per pixel between two features, at which the pattern repeats every two pixels."""
_EXPLANATION = (
    "Each number below is the height in µm of one square feature. Rows run along y, and columns along x.\n"
    "Only the inscribed circle is open. focal_length is in mm, window in pixels, and other lengths are in µm."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DiffractiveElement:
    """A diffractive element: a glass plate with fine square steps, in the pupil of a perfect lens.

    Each square is called a feature. One of height ``h`` delays light by the phase ``2π (n(λ) − 1) h / λ``, where ``n``
    is the refractive index. The pupil is the largest circle on the plate, and a feature passes light if its centre lies
    within it. An element cannot be changed; `replace` returns a changed copy.

    Parameters
    ----------
    heights : array, optional
        A square array of heights in µm, one for each feature. Each is rounded to the nearest level. By default the
        plate is flat, with 48 features a side.
    feature_size : float
        The side of a feature, in µm.
    greatest_height : float
        The height of the highest level, in µm.
    levels : int
        How many heights can be made. They are evenly spaced from 0 to `greatest_height`.
    material : str or tuple
        ``"fused silica"``, or with the ``optics`` extra, a glass's name or its index and Abbe number ``(nd, vd)``.
    focal_length : float
        The lens's focal length, in mm.
    pixel_pitch : float
        The width of a pixel, in µm.
    window : int
        The side of the point spread function (PSF) in pixels, which must be odd. Light that lands outside it is lost.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> stripes = np.tile(np.arange(48) // 4 % 2 * 1.2, (48, 1))
    >>> element = spectra.optics.DiffractiveElement(stripes, greatest_height=1.2, levels=2)
    >>> element.psf([450, 550]).throughput.values.round(2)
    array([0.9 , 0.98])
    """

    heights: Any = None
    _: dataclasses.KW_ONLY
    feature_size: float = 300.0
    greatest_height: float = 12.0
    levels: int = 128
    material: glasses.Glass = SILICA
    focal_length: float = 50.0
    pixel_pitch: float = stacks.USUAL_PITCH
    window: int = 17

    def __post_init__(self) -> None:
        settle = functools.partial(object.__setattr__, self)
        limits = {
            "feature_size": (1, 1e5),
            "greatest_height": (1e-3, 100),
            "levels": (2, 65_536),
            "focal_length": (0.1, 1e5),
            "pixel_pitch": (0.01, 1000),
            "window": (3, 2 * stacks.FARTHEST + 1),
        }
        for name, (low, high) in limits.items():
            _checks.number(value := getattr(self, name), name, low, high, whole=name in ("levels", "window"))
            settle(name, int(value) if name in ("levels", "window") else float(value))
        if self.window % 2 == 0:
            raise ValueError(f"window is {self.window}, which has no middle pixel; pass an odd number")
        if not (isinstance(self.material, str) and self.material == SILICA):
            _checks.require_extra("optiland", "optics", f"material={self.material!r}")
            with blaming("material"):
                settle("material", glasses.checked_glass(self.material))
        heights = host_constant(np.zeros((_USUAL_FEATURES,) * 2) if self.heights is None else self.heights, "heights")
        if heights.ndim != 2 or heights.shape[0] != heights.shape[1] or not 2 <= len(heights) <= MOST_FEATURES:
            raise ValueError(f"heights has shape {heights.shape}; pass a square of 2 to {MOST_FEATURES} a side")
        steps = np.rint(heights / self.level_height)
        if steps.min() < 0 or steps.max() >= self.levels:
            raise ValueError(
                f"heights runs from {heights.min():g} to {heights.max():g} µm; keep it from 0 to greatest_height, "
                f"which is {self.greatest_height:g}"
            )
        settle("heights", np.abs(steps) * self.level_height)
        self.heights.flags.writeable = False
        if self.f_number < 1:
            raise ValueError(
                f"{len(heights)} features of {self.feature_size:g} µm make the lens F/{self.f_number:.2g}, and the "
                "limit is F/1; choose a smaller feature_size (it is in µm) or a longer focal_length"
            )

    @property
    def level_height(self) -> float:
        """The difference in height from one level to the next, in µm."""
        return self.greatest_height / (self.levels - 1)

    @property
    def diameter(self) -> float:
        """The pupil's diameter, in mm."""
        return len(self.heights) * self.feature_size / 1000

    @property
    def f_number(self) -> float:
        """The focal length over the pupil's diameter."""
        return self.focal_length / self.diameter

    @property
    def is_open(self) -> np.ndarray:
        """Whether each feature lies in the pupil."""
        side = np.arange(len(self.heights)) - (len(self.heights) - 1) / 2
        return np.hypot(side, side[:, None]) <= len(side) / 2

    def replace(self, **changes: Any) -> Self:
        """Return this element with some settings changed."""
        return dataclasses.replace(self, **changes)

    def settings(self) -> dict[str, Any]:
        """Return all the settings except the heights, as plain values."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, DiffractiveElement) and self.settings() == other.settings()
        return is_alike and np.array_equal(self.heights, other.heights)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((*self.settings().values(), self.heights.tobytes()))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"DiffractiveElement(<{len(self.heights)}×{len(self.heights)}>, {shown})"

    def psf(self, wavelengths: Any) -> xr.DataArray:
        """Return the point spread function (PSF) of the lens with this element.

        It is ``|∬ exp(2πi ((n − 1) h − (x u + y v) / f) / λ) dx dy|²``, summed into pixels. Here ``(x, y)`` is a point
        of the pupil, ``(u, v)`` is a point of the sensor, and ``f`` is the focal length.

        Parameters
        ----------
        wavelengths : sequence of float or str
            Band centres in nm.

        Returns
        -------
        DataArray
            Over ``wavelength``, ``y`` and ``x``. Each band sums to 1, and the coordinate ``throughput`` has the share
            of its light that lands in the window.
        """
        propagation = Propagation(self, grid := _grids.as_grid(wavelengths))
        kernels = [propagation.shares(self.heights, slice(band, band + 1))[0] for band in range(grid.size)]
        psf = stacks.stack(kernels, grid, self.window // 2, "diffractive element", pixel_pitch=self.pixel_pitch)
        return psf.assign_coords(throughput=("wavelength", np.sum(kernels, axis=(1, 2))))

    def mounted_on(self, camera: Camera, wavelengths: Any = None) -> Camera:
        """Return a copy of a camera that looks through this element.

        The copy has the element's PSF, and its response is multiplied by the share of the light that the element keeps.
        The fixed gain makes up for the lost light, so the images are as bright as before, but noisier.

        Parameters
        ----------
        camera : Camera
            It must not have a `psf` already.
        wavelengths : sequence of float or str, optional
            The band centres of the scenes in nm, if they are not those of the camera's response.
        """
        grid = checked_response(without_lens(camera).response)[1] if wavelengths is None else wavelengths
        if grid is None:
            raise ValueError("the camera's response has no wavelengths; pass its band centres as wavelengths=")
        psf = self.psf(grid)
        return dimmed(camera, psf.wavelength.values, psf.throughput.values).replace(psf=psf.drop_vars("throughput"))

    def save(self, path: PathLike) -> None:
        """Write the heights in µm as a CSV file, under comment lines that say how to make and use the element."""
        header = json.dumps({"format": _FORMAT, "version": _VERSION, "features": len(self.heights), **self.settings()})
        with atomic(path) as file:
            np.savetxt(file, self.heights, "%.9g", ",", header=f"{header}\n{_EXPLANATION}", encoding="utf-8")


class Propagation:
    """From heights to the light on the pixels, for the plate, the lens and the window of an element."""

    def __init__(self, element: DiffractiveElement, grid: np.ndarray) -> None:
        is_silica, reach, self.is_open = element.material == SILICA, element.window // 2, element.is_open
        for end in (grid.min(), grid.max()):
            span = glasses.SILICA_SPAN if is_silica else glasses.span(element.material)
            _checks.number(float(end), f"a wavelength, for {element.material},", *span)
        stacks.require_room(grid.size, reach)
        indices = glasses.fused_silica(grid) if is_silica else [glasses.index_at(element.material, at) for at in grid]
        self.delays = 2000 * np.pi * (np.array(indices) - 1) / grid
        """The phase that each µm of height gives each band."""
        steps = element.feature_size * element.pixel_pitch / (grid * element.focal_length)
        if steps.max() > _MOST_STEP:
            raise ValueError(
                f"features of {element.feature_size:g} µm cannot move light of {grid.min():g} nm by a whole pixel; "
                "choose a smaller feature_size or pixel_pitch, or a longer focal_length"
            )
        length, power = waves.transform_length(len(self.is_open)), self.is_open.sum()
        # Reversed, since the light from one side of a plate travels towards the other.
        self.to_pixels = np.array(
            [step / power**0.5 * waves.pixel_matrix(length, step, reach, is_stepped=True)[::-1] for step in steps]
        )

    def shares(self, heights: Array, bands: slice = slice(None)) -> Array:
        """Return the (band, y, x) share of the light in each pixel, in the kind of array that the heights in µm are."""
        delays, to_pixels = (asarray_like(table[bands], heights) for table in (self.delays, self.to_pixels))
        is_open = asarray_like(self.is_open, heights) > 0
        return waves.on_pixels(waves.far_field(delays[:, None, None] * heights, is_open), to_pixels)


def without_lens(camera: Any) -> Camera:
    """Refuse a camera that has a lens already."""
    if require_camera(camera).psf is not None:
        raise ValueError("camera has a psf, but the element brings its own lens; pass camera.replace(psf=None)")
    return camera


def dimmed(camera: Camera, grid: np.ndarray, throughput: np.ndarray) -> Camera:
    """Return a camera on some bands, which gets only a share of the light of each."""
    values = band_weights(camera.response, grid) * (throughput / _grids.relative_widths(grid))[:, None]
    labels = channel_labels(camera.response)
    coords = {"wavelength": grid} | ({} if labels is None else {"channel": labels})
    name = f"{getattr(camera.response, 'name', None) or 'camera'} behind a diffractive element"
    response = xr.DataArray(values, coords, ("wavelength", "channel"), name)
    # Without labels, a Bayer name finds its channels by the response's shape, which has now changed.
    return camera.replace(response=response, mosaic=camera.pattern if labels is None else camera.mosaic)


def as_record(element: DiffractiveElement) -> dict[str, Any]:
    """Return an element as plain values, for the header of a model."""
    return element.settings() | {"steps": np.rint(element.heights / element.level_height).astype(int).tolist()}


def element_of(model: Any) -> DiffractiveElement:
    """Return the element that `spectra.nn.train_optics` learned with a model.

    This also works for a model that was saved and opened again.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, split="train")
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.nn.train_optics(scenes, camera, steps=1, patch=16)
    >>> spectra.optics.element_of(model).heights.shape
    (48, 48)
    """
    training = getattr(model, "training", None)
    if not isinstance(training, dict) or "element" not in training:
        raise ValueError(f"model is a {type(model).__name__} with no element; pass one from nn.train_optics")
    settings = dict(training["element"])
    steps, flat = settings.pop("steps"), DiffractiveElement(np.zeros((2, 2)), **settings)
    return flat.replace(heights=np.array(steps) * flat.level_height)


def open_element(path: PathLike) -> DiffractiveElement:
    """Open the height map that `DiffractiveElement.save` wrote.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.DiffractiveElement(levels=8).save(path := "element.csv")
    >>> spectra.optics.open_element(path).levels
    8
    """
    lines, kind = decoded_text(path := existing(path)).splitlines(), "a height map saved by spectra"
    with reading(path, kind):
        if not lines or _FORMAT not in lines[0]:
            raise ValueError("its first line is not our header")
        header = json.loads(lines[0].removeprefix("#"))
    require_version(path, header, _VERSION)
    with reading(path, kind):
        rows = [line.split(",") for line in lines if line.strip() and not line.startswith("#")]
        if len(rows) != header["features"]:
            raise ValueError(f"it has {len(rows)} of its {header['features']} rows")
        settings = {field.name: header[field.name] for field in dataclasses.fields(DiffractiveElement)[1:]}
        heights = np.array(rows, float)
    with blaming(path):
        return DiffractiveElement(heights, **settings)
