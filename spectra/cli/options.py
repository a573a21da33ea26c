"""The flags that several commands share, and what they stand for."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

from .groups import flag, given_in
from .importing import names_code
from .messages import about
from .outputs import protect
from .reading import CurveFlags

DEFAULT_RESPONSE = "Nikon 5100"
USUAL_NPE = 1000
USUAL_METRICS = "mrae,rmse,psnr,sam"
SOME_SCENES_FAILED = 3
"""The exit status of a command that finished without them."""

NPE_HELP = "The shot noise, as photoelectrons per unit of light: more means less noise, but 0 means none."
READ_NOISE_HELP = "The standard deviation of the sensor's read noise, in electrons."
ILLUMINANT_HELP = (
    "The light that falls on scenes of reflectance: D65 (daylight), a temperature such as 3050K, or a file."
)
PRESET_HELP = "How to train: quick (500 steps), full (each network's whole recipe) or paper (as Fu et al. did)."
METRICS_HELP = (
    "The scores, separated by commas: mrae (mean relative absolute error), rmse (root mean square error), psnr "
    "(peak signal-to-noise ratio), sam (spectral angle), sam_lit (the same without dark pixels), gfc (goodness of "
    "fit), delta_e (colour difference), si_rmse (scale-invariant RMSE), ssim (structural similarity), ergas "
    "(relative global error)"
)

Scenes = Annotated[Path, Argument(help="A cube (spectral image), or a folder of cubes.", show_default=False)]
Out = Annotated[Path, Option(help="The file to write, or a folder if there are several inputs.", show_default=False)]
CubeFormat = Annotated[
    str, Option("--format", help="The file format, when --out is a folder: nc (netCDF), zarr, mat, hdr (ENVI) or tif.")
]
Seed = Annotated[int, Option(help="The random seed.")]
Window = Annotated[
    int | None,
    Option(
        help="The width, in pixels, of the square window from which the wiener method estimates each spectrum.",
        show_default="1; more for a mosaic",
    ),
]
AllowOtherCamera = Annotated[
    bool, Option("--allow-other-camera", help="Run a model even on a camera that it was not trained for.")
]
Metrics = Annotated[str, Option(help=f"{METRICS_HELP}, or your own as package.module:name.")]
Protocol = Annotated[str | None, flag(None, "Use a published benchmark's scoring rules: ntire2022, mst++ or fu2024.")]


@dataclasses.dataclass(frozen=True)
class FileFlags:
    """How to read cubes."""

    wavelengths: Annotated[
        str | None,
        flag("Scenes", "The bands in nm, as first:step:last (400:10:700), for files that do not store them."),
    ] = None
    variable: Annotated[str | None, flag("Scenes", "The name of the array to read, if a file holds several.")] = None
    divisor: Annotated[
        float | None, flag("Scenes", "Divide the stored values by this number, such as 4095 for 12 bits.")
    ] = None
    axis: Annotated[
        int | None, flag("Scenes", "Which axis of the stored array holds the bands, if its shape does not tell.")
    ] = None

    def open(self, path: Path, **options: Any) -> Any:
        """Return the scenes at a path."""
        return protect(spectra.open_scenes(path, **dataclasses.asdict(self) | options))


@dataclasses.dataclass(frozen=True)
class SceneFlags(FileFlags):
    """How to read one set of scenes."""

    split: Annotated[str | None, flag("Scenes", "Take only this part of a dataset: train or valid.")] = None


@dataclasses.dataclass(frozen=True)
class SplitFlags(FileFlags):
    """How to read a training and a validation set."""

    split: Annotated[
        bool, flag("Scenes", "Each folder is a whole dataset: use its own training and validation parts.", "--split")
    ] = False

    def open_part(self, path: Path, part: str) -> Any:
        """Return the scenes at a path that serve as "train" or "valid"."""
        return self.open(path, split=part if self.split else None)


@dataclasses.dataclass(frozen=True)
class ResponseFlags:
    """What decides a camera's metamers."""

    response: Annotated[
        str | None,
        flag(
            "Camera",
            "The camera's spectral sensitivities: a camera's name, a file of curves, an imec calibration, srgb "
            "or ntire2022.",
            default=DEFAULT_RESPONSE,
        ),
    ] = None
    response_camera: Annotated[
        str | None, flag("Camera", "The camera to read, if the response file holds several.")
    ] = None
    illuminant: Annotated[str | None, flag("Camera", ILLUMINANT_HELP)] = None
    extend_response: Annotated[
        bool, flag("Camera", "Treat the response as zero outside its measured wavelengths.", "--extend-response")
    ] = False
    response_file: CurveFlags = CurveFlags()  # noqa: RUF009 - frozen
    illuminant_file: CurveFlags = CurveFlags()  # noqa: RUF009

    def _settings(self, wavelengths: str | None) -> dict[str, Any]:
        return {"illuminant": self.illuminant_file.light(self.illuminant)}

    def _adjusted(self, table: Any) -> Any:
        return spectra.extend_response(table) if self.extend_response else table

    def build(self, wavelengths: str | None = None, *, base: Any = None, usual_npe: float | None = None) -> Any:
        """Return a preset, or `base`, or else the default camera, changed by the flags that were given."""
        from ..io.imec import is_calibration

        given = {key: value for key, value in self._settings(wavelengths).items() if value is not None}
        given |= {"mosaic": None} if given.get("mosaic", "").casefold() == "none" else {}
        name = self.response
        if name and is_calibration(Path(name).expanduser()) and not given_in(self.response_file):
            own, name = spectra.open_camera(name), None
            base = (base or own.replace(npe=own.npe or usual_npe)).replace(response=own.response, mosaic=own.mosaic)
        if (name or "").casefold() in ("srgb", "ntire2022"):
            base, name = getattr(spectra.presets, str(name).casefold())(), None
        if base and not name:
            self.response_file.require_unused("response")
            return base.replace(response=self._adjusted(base.response), **given)
        table = self._adjusted(
            self.response_file.response(name or DEFAULT_RESPONSE, "response", camera=self.response_camera)
        )
        return (
            base.replace(response=table, **given)
            if base
            else spectra.Camera(table, npe=given.pop("npe", usual_npe), **given)
        )


@dataclasses.dataclass(frozen=True)
class CameraFlags(ResponseFlags):
    """A whole camera."""

    response_peak: Annotated[
        float | None, flag("Camera", "Scale the response so that its peak quantum efficiency is this, such as 0.6.")
    ] = None
    psf: Annotated[
        Path | None, flag("Camera", "A file with the lens's blur: a point spread function (PSF) for each band.")
    ] = None
    psf_variable: Annotated[
        str | None, flag("Camera", "The name of the array to read, if the PSF file holds several.")
    ] = None
    psf_axis: Annotated[int | None, Option(hidden=True)] = None
    pixel_pitch: Annotated[
        float | None, flag("Camera", "The size of the sensor's pixels in µm, for a PSF exported from Zemax.")
    ] = None
    npe: Annotated[float | None, flag("Camera", NPE_HELP)] = None
    read_noise: Annotated[float | None, flag("Camera", READ_NOISE_HELP)] = None
    exposure: Annotated[
        float | None,
        flag("Camera", "Expose automatically, so that each image has this mean, such as 0.18.", default="fixed gain"),
    ] = None
    bits: Annotated[int | None, flag("Camera", "Round the image down to this bit depth, such as 8.")] = None
    jpeg: Annotated[int | None, flag("Camera", "Compress the image as JPEG at this quality, from 1 to 100.")] = None
    mosaic: Annotated[
        str | None,
        flag(
            "Camera",
            "The sensor's pattern of colour filters: a Bayer pattern such as RGGB, rows of channel numbers such "
            "as 0,1/2,3, or none.",
        ),
    ] = None

    @property
    def given(self) -> bool:
        """Whether any of the flags was, apart from --mosaic, which may describe measured images too."""
        return self != type(self)(mosaic=self.mosaic)

    def measured(self, images: Any) -> Any:
        """Return any measured images, as raw frames if --mosaic says so."""
        from ..models.inputs import in_one_order

        return in_one_order(images, list(images), mosaic=self.mosaic) if images and self.mosaic else images

    def lens(self, wavelengths: str | None) -> Any:
        """Return the PSF that the flags name, if any."""
        options: dict[str, Any] = {
            "variable": self.psf_variable,
            "axis": self.psf_axis,
            "pixel_pitch": self.pixel_pitch,
        }
        if self.psf is None:
            if any(value is not None for value in options.values()):
                raise ValueError("--pixel-pitch, --psf-variable and --psf-axis describe a PSF; name one with --psf")
            return None
        with about("psf", "variable", "axis"):
            return spectra.open_psf(self.psf, wavelengths=wavelengths, **options)

    def _settings(self, wavelengths: str | None) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("npe", "read_noise", "exposure", "bits", "jpeg")}
        return super()._settings(wavelengths) | numbers | {"psf": self.lens(wavelengths), "mosaic": self.mosaic}

    def _adjusted(self, table: Any) -> Any:
        table = super()._adjusted(table)
        if self.response_peak is None:
            return table
        if not self.response_peak > 0:
            raise ValueError(
                f"--response-peak is {self.response_peak:g}; pass the highest quantum efficiency, such as 0.6"
            )
        return table * (self.response_peak / float(table.max()))


@dataclasses.dataclass(frozen=True)
class NoisyCameraFlags(CameraFlags):
    """A camera that has noise unless it is told otherwise."""

    npe: Annotated[float | None, flag("Camera", NPE_HELP, default="1000")] = None

    def build_for(self, saved: Mapping[str, Any], wavelengths: str | None) -> Any:
        """Return the camera of the first saved model, if there are any, changed by the flags."""
        from ..models.protocol import describe

        first = next(iter(saved), None)
        base = None if first is None else describe(saved[first]).camera
        if first and not (base or self.response):
            if not names_code(first):
                raise ValueError(f"{first} records no camera to simulate; add --response")
            print(f"{first} records no camera, so this simulates the {DEFAULT_RESPONSE}. --response names another.")
        return self.build(wavelengths, base=base, usual_npe=USUAL_NPE)


@dataclasses.dataclass(frozen=True)
class ClusterFlags:
    """Where long work runs."""

    scheduler: Annotated[str | None, flag("Running", "The address of a Dask scheduler.")] = None
    workers: Annotated[
        int | None, flag("Running", "The number of worker processes to start, or to wait for at --scheduler.")
    ] = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"--workers is {self.workers}; pass a whole number of at least 1")

    def started(self) -> Any:
        """Return the context in which that cluster is the active scheduler."""
        from .._dispatch.tasks import cluster

        return cluster(self.scheduler, self.workers)


def names_a_model(text: str) -> bool:
    """Tell a saved model's path, or ``package.module:name``, from the name of a method or network."""
    return bool(set(text) & set("./:"))
