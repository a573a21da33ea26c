"""``spectra audit``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

_DEFAULT_RESPONSE, _DEFAULT_NPE = "Nikon 5100", 1000


def _in(panel: str, text: str, *names: str, default: str | bool = False) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=default)


def _open_lens(path: Path, variable: str | None, wavelengths: str | None) -> Any:
    try:
        return spectra.open_psf(path, variable=variable, wavelengths=wavelengths)
    except ValueError as error:
        raise ValueError(str(error).replace("variable=", "--psf-variable")) from None


def _camera(base: Any, response: str | None, peak: float | None, settings: dict[str, Any]) -> Any:
    """Return a saved model's camera, or else the default one, changed by the flags that were given."""
    given = {name: value for name, value in settings.items() if value is not None}
    table = base.response if base and not response else spectra.open_response(response or _DEFAULT_RESPONSE)
    if peak is not None:
        if not peak > 0:
            raise ValueError(f"--response-peak is {peak:g}; pass the highest quantum efficiency, such as 0.6")
        table = table * (peak / float(table.max()))
    if base:
        return base.replace(response=table, **given)
    return spectra.Camera(table, npe=given.pop("npe", _DEFAULT_NPE), **given)


def audit(
    scenes: Annotated[
        Path | None, Argument(help="The folder of scenes to test on.", show_default="generated scenes")
    ] = None,
    out: Annotated[Path, Option(help="The report to write.")] = Path("audit.html"),
    fit: Annotated[Path | None, _in("Model", "A folder of scenes to fit a model to.")] = None,
    method: Annotated[str, _in("Model", "wiener, polynomial or root-polynomial.", default=True)] = "wiener",
    model: Annotated[Path | None, _in("Model", "A saved model, in place of --fit. It brings its camera.")] = None,
    allow_other_camera: Annotated[
        bool, _in("Model", "Try it on a camera that it does not fit.", "--allow-other-camera")
    ] = False,
    wavelengths: Annotated[str | None, _in("Scenes", "In nm, such as 400:10:700, for files that have none.")] = None,
    variable: Annotated[str | None, _in("Scenes", "The array to take from files with several.")] = None,
    divisor: Annotated[float | None, _in("Scenes", "The stored value that means 1.")] = None,
    response: Annotated[str | None, _in("Camera", "An .npz file or a name.", default=_DEFAULT_RESPONSE)] = None,
    response_peak: Annotated[float | None, _in("Camera", "Scale the response to this highest value.")] = None,
    illuminant: Annotated[str | None, _in("Camera", "Light for reflectances, such as D65.")] = None,
    npe: Annotated[
        float | None, _in("Camera", "Electrons per unit of light; 0 for no noise.", default=str(_DEFAULT_NPE))
    ] = None,
    read_noise: Annotated[float | None, _in("Camera", "In electrons.")] = None,
    exposure: Annotated[float | None, _in("Camera", "Bring each image's mean to this.", default="fixed gain")] = None,
    bits: Annotated[int | None, _in("Camera", "Round down to this depth.")] = None,
    jpeg: Annotated[int | None, _in("Camera", "The baseline's JPEG quality.")] = None,
    psf: Annotated[Path | None, _in("Audit", "An .npz PSF stack for the chromatic lens.", default="built in")] = None,
    psf_variable: Annotated[str | None, _in("Audit", "The stack to take from a file with several.")] = None,
    protocol: Annotated[str | None, _in("Audit", "Score as ntire2022, mst++ or fu2024 do.")] = None,
    seed: Annotated[int, _in("Audit", "For noise and the random metamer.", default=True)] = 0,
) -> None:
    """Test a model under other noise, JPEG, light and optics, and on metamers; write a report.

    Example: spectra audit cave/valid --fit cave/train --wavelengths 400:10:700 --illuminant D65
    """
    from rich.console import Console

    from ..report.html import report_path
    from ..report.terminal import print_results

    console = Console(highlight=False, markup=False, emoji=False)
    out = report_path(out)
    if fit and model:
        raise ValueError(f"both --fit {fit} and --model {model} were given; drop one")
    if scenes and not (fit or model):
        raise ValueError(
            f"there is no model to test on {scenes}; add --fit with a folder of training scenes, or --model"
        )
    if fit and not scenes:
        raise ValueError(f"there are no scenes to test on; name their folder, as in: spectra audit valid --fit {fit}")

    fitted = spectra.open_model(model) if model else None
    settings = {
        "illuminant": illuminant,
        "npe": npe,
        "read_noise": read_noise,
        "exposure": exposure,
        "bits": bits,
        "jpeg": jpeg,
    }
    camera = _camera(fitted and fitted.camera, response, response_peak, settings)
    conditions = spectra.default_conditions(camera, psf=_open_lens(psf, psf_variable, wavelengths) if psf else None)

    def open_set(folder: Path | None, split: str) -> Any:
        if folder:
            return spectra.open_scenes(folder, wavelengths=wavelengths, variable=variable, divisor=divisor)
        grid = wavelengths or (fitted.wavelengths if fitted else "400:10:700")
        return spectra.datasets.generated_scenes(split=split, wavelengths=grid, seed=seed)

    valid = open_set(scenes, "valid")
    if not scenes:
        console.print("No scenes were given, so this audit uses generated ones.")
    fitted = fitted or spectra.fit(method, open_set(fit, "train"), camera, seed=seed)
    results = spectra.audit(
        fitted,
        valid,
        camera,
        seed=seed,
        conditions=conditions,
        protocol=protocol,
        allow_other_camera=allow_other_camera,
    )
    print_results(results, console)
    console.print(f"\nReport: {spectra.write_report(results, out)}", soft_wrap=True)
