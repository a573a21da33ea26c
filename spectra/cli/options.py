"""The flags that several commands share, and what they stand for."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import spectra

DEFAULT_RESPONSE = "Nikon 5100"
SOME_SCENES_FAILED = 3
"""The exit status of a command that finished without them."""


def flag(panel: str, text: str, *names: str, default: str | bool = False) -> Any:
    """Return an option that help shows in a panel."""
    return Option(*names, help=text, rich_help_panel=panel, show_default=default)


Wavelengths = Annotated[str | None, flag("Scenes", "In nm, such as 400:10:700, for files that have none.")]
Variable = Annotated[str | None, flag("Scenes", "The array to take from files with several.")]
Divisor = Annotated[float | None, flag("Scenes", "The stored value that means 1.")]
Axis = Annotated[int | None, flag("Scenes", "The stored axis of the bands, where another is as long.")]
Split = Annotated[str | None, flag("Scenes", "Take only this part of a dataset: train or valid.")]

Response = Annotated[
    str | None, flag("Camera", "A file, a name, or the preset srgb or ntire2022.", default=DEFAULT_RESPONSE)
]
ResponseCamera = Annotated[str | None, flag("Camera", "The camera to take from a response file of many.")]
ResponsePeak = Annotated[float | None, flag("Camera", "Scale the response to this highest value.")]
Illuminant = Annotated[str | None, flag("Camera", "Light for reflectances: a name such as D65, or a file.")]
Npe = Annotated[float | None, flag("Camera", "Electrons per unit of light; 0 for no noise.")]
ReadNoise = Annotated[float | None, flag("Camera", "In electrons.")]
Exposure = Annotated[float | None, flag("Camera", "Bring each image's mean to this.", default="fixed gain")]
Bits = Annotated[int | None, flag("Camera", "Round down to this depth.")]
Jpeg = Annotated[int | None, flag("Camera", "Pass through JPEG at this quality.")]
Psf = Annotated[Path | None, flag("Camera", "A PSF stack for the lens.")]
PsfVariable = Annotated[str | None, flag("Camera", "The stack to take from a PSF file with several.")]
Seed = Annotated[int, Option(help="For all that is random.")]
AllowOtherCamera = Annotated[bool, Option("--allow-other-camera", help="Try a model on a camera that it does not fit.")]
Protocol = Annotated[str | None, Option(help="Score as ntire2022, mst++ or fu2024 do.", show_default=False)]


def opener(
    wavelengths: str | None, variable: str | None, divisor: float | None, axis: int | None
) -> Callable[..., Any]:
    """Return `open_scenes` with the flags for scenes."""
    return functools.partial(
        spectra.open_scenes, wavelengths=wavelengths, variable=variable, divisor=divisor, axis=axis
    )


def open_lens(path: Path | None, variable: str | None, wavelengths: str | None) -> Any:
    """Return the PSF that the flags name, if any."""
    advice = "save it as (y, x, bands) under the name PSFs"
    try:
        return path and spectra.open_psf(path, variable=variable, wavelengths=wavelengths)
    except ValueError as error:
        raise ValueError(
            str(error).replace("variable=", "--psf-variable").replace("name one, as with axis=2", advice)
        ) from None


def camera_from(
    response: str | None,
    name: str | None,
    peak: float | None,
    *,
    base: Any = None,
    usual_npe: float | None = None,
    **settings: Any,
) -> Any:
    """Return a preset, or `base`, or else the default camera, changed by the flags that were given."""
    given = {key: value for key, value in settings.items() if value is not None}
    if Path(given.get("illuminant", "")).suffix and Path(given["illuminant"]).is_file():
        given["illuminant"] = spectra.open_illuminant(given["illuminant"])
    if (response or "").casefold() in ("srgb", "ntire2022"):
        base, response = getattr(spectra.presets, str(response).casefold())(), None
    table = base.response if base and not response else spectra.open_response(response or DEFAULT_RESPONSE, camera=name)
    if peak is not None:
        if not peak > 0:
            raise ValueError(f"--response-peak is {peak:g}; pass the highest quantum efficiency, such as 0.6")
        table = table * (peak / float(table.max()))
    if base:
        return base.replace(response=table, **given)
    return spectra.Camera(table, npe=given.pop("npe", usual_npe), **given)
