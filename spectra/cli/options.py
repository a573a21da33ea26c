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

Scenes = Annotated[Path, Argument(help="A cube, or a folder of them.", show_default=False)]
Out = Annotated[Path, Option(help="A file, or a folder for several.", show_default=False)]
CubeFormat = Annotated[str, Option("--format", help="In a folder: nc, zarr, mat, hdr (ENVI) or tif.")]
Seed = Annotated[int, Option(help="For all that is random.")]
Window = Annotated[
    int | None,
    Option(help="The side of the square of pixels that wiener looks at.", show_default="1; more for a mosaic"),
]
AllowOtherCamera = Annotated[bool, Option("--allow-other-camera", help="Try a model on a camera that it does not fit.")]
Metrics = Annotated[str, Option(help="Also sam_lit, gfc, delta_e, si_rmse, ssim, ergas, or package.module:name.")]
Protocol = Annotated[str | None, flag(None, "Score as ntire2022, mst++ or fu2024 do.")]


@dataclasses.dataclass(frozen=True)
class FileFlags:
    """How to read cubes."""

    wavelengths: Annotated[str | None, flag("Scenes", "In nm, such as 400:10:700, for files that have none.")] = None
    variable: Annotated[str | None, flag("Scenes", "The array to take from files with several.")] = None
    divisor: Annotated[float | None, flag("Scenes", "The stored value that means 1.")] = None
    axis: Annotated[int | None, flag("Scenes", "The stored axis of the bands, where another is as long.")] = None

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

    split: Annotated[bool, flag("Scenes", "Take the train and the valid split of whole datasets.", "--split")] = False

    def open_part(self, path: Path, part: str) -> Any:
        """Return the scenes at a path that serve as "train" or "valid"."""
        return self.open(path, split=part if self.split else None)


@dataclasses.dataclass(frozen=True)
class ResponseFlags:
    """What decides a camera's metamers."""

    response: Annotated[
        str | None, flag("Camera", "A file, a name, an imec calibration, srgb or ntire2022.", default=DEFAULT_RESPONSE)
    ] = None
    response_camera: Annotated[str | None, flag("Camera", "The camera to take from a response file of many.")] = None
    illuminant: Annotated[str | None, flag("Camera", "Light for reflectances: D65, 3050K and the like, or a file.")] = (
        None
    )
    extend_response: Annotated[
        bool, flag("Camera", "Take the response as zero beyond its wavelengths.", "--extend-response")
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

    response_peak: Annotated[float | None, flag("Camera", "Scale the response to this highest value.")] = None
    psf: Annotated[Path | None, flag("Camera", "A PSF stack for the lens.")] = None
    psf_variable: Annotated[str | None, flag("Camera", "The stack to take from a PSF file with several.")] = None
    psf_axis: Annotated[int | None, Option(hidden=True)] = None
    pixel_pitch: Annotated[float | None, flag("Camera", "The sensor's, in µm, for a PSF that Zemax listed.")] = None
    npe: Annotated[float | None, flag("Camera", "Electrons per unit of light; 0 for no noise.")] = None
    read_noise: Annotated[float | None, flag("Camera", "In electrons.")] = None
    exposure: Annotated[float | None, flag("Camera", "Bring each image's mean to this.", default="fixed gain")] = None
    bits: Annotated[int | None, flag("Camera", "Round down to this depth.")] = None
    jpeg: Annotated[int | None, flag("Camera", "Pass through JPEG at this quality.")] = None
    mosaic: Annotated[
        str | None, flag("Camera", "For raw frames: RGGB or the like, rows of channels such as 0,1/2,3, or none.")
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

    npe: Annotated[float | None, flag("Camera", "Electrons per unit of light; 0 for no noise.", default="1000")] = None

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
    workers: Annotated[int | None, flag("Running", "Start this many processes, or wait for them at --scheduler.")] = (
        None
    )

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
