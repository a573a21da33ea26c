"""``spectra audit``."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import spectra

_SOME_SCENES_FAILED = 3
_DEFAULT_RESPONSE, _DEFAULT_NPE = "Nikon 5100", 1000


def _in(panel: str, text: str, *names: str, default: str | bool = False) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=default)


def _open_lens(path: Path, variable: str | None, wavelengths: str | None) -> Any:
    advice = "save it as (y, x, bands) under the name PSFs"
    try:
        return spectra.open_psf(path, variable=variable, wavelengths=wavelengths)
    except ValueError as error:
        raise ValueError(
            str(error).replace("variable=", "--psf-variable").replace("name one, as with axis=2", advice)
        ) from None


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
    method: Annotated[
        list[str] | None, _in("Model", "wiener, polynomial or root-polynomial; repeat to compare.", default="wiener")
    ] = None,
    model: Annotated[
        list[Path] | None, _in("Model", "A saved model, which brings its camera; repeat to compare.")
    ] = None,
    allow_other_camera: Annotated[
        bool, _in("Model", "Try it on a camera that it does not fit.", "--allow-other-camera")
    ] = False,
    wavelengths: Annotated[str | None, _in("Scenes", "In nm, such as 400:10:700, for files that have none.")] = None,
    variable: Annotated[str | None, _in("Scenes", "The array to take from files with several.")] = None,
    divisor: Annotated[float | None, _in("Scenes", "The stored value that means 1.")] = None,
    axis: Annotated[int | None, _in("Scenes", "The stored axis of the bands, where another is as long.")] = None,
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
    store: Annotated[Path | None, _in("Running", "A folder that keeps finished scenes for a rerun.")] = None,
    scheduler: Annotated[str | None, _in("Running", "The address of a Dask scheduler.")] = None,
    workers: Annotated[
        int | None, _in("Running", "Start this many processes, or wait for them at --scheduler.")
    ] = None,
    device: Annotated[str | None, _in("Running", "cpu or cuda.", default="cpu")] = None,
) -> None:
    """Test a model under other noise, JPEG, light and optics, and on metamers; write a report.

    Example: spectra audit cave/valid --fit cave/train --wavelengths 400:10:700 --illuminant D65

    The exit status is 3 if the report was written but some scenes could not be read.
    """
    from rich.console import Console

    from .. import _checks
    from .._dispatch.drivers import DEVICES, mover_to
    from .._dispatch.tasks import cluster
    from .._scenes import FailedScenesWarning
    from ..evaluation.summary import as_tables
    from ..report.html import report_path
    from ..report.terminal import print_results
    from ..report.verdict import failures

    console = Console(highlight=False, markup=False, emoji=False)
    out = report_path(out)
    if scenes and not (fit or model):
        raise ValueError(
            f"there is no model to test on {scenes}; add --fit with a folder of training scenes, or --model"
        )
    if fit and not scenes:
        raise ValueError(f"there are no scenes to test on; name their folder, as in: spectra audit valid --fit {fit}")
    if method and scenes and not fit:
        raise ValueError(
            f"--method {method[0]} has nothing to be fitted to; add --fit with a folder of training scenes"
        )
    if workers is not None:
        _checks.number(workers, "--workers", 1)
    _checks.one_of(device or "cpu", DEVICES, "--device")
    if device and not scheduler:
        mover_to(device)

    paths = list(dict.fromkeys(model or []))
    saved = [spectra.open_model(path) for path in paths]
    settings = {
        "illuminant": illuminant,
        "npe": npe,
        "read_noise": read_noise,
        "exposure": exposure,
        "bits": bits,
        "jpeg": jpeg,
    }
    camera = _camera(saved[0].camera if saved else None, response, response_peak, settings)
    conditions = spectra.default_conditions(camera, psf=_open_lens(psf, psf_variable, wavelengths) if psf else None)

    def open_set(folder: Path | None, split: str) -> Any:
        if folder:
            return spectra.open_scenes(folder, wavelengths=wavelengths, variable=variable, divisor=divisor, axis=axis)
        grid = wavelengths or (saved[0].wavelengths if saved else "400:10:700")
        return spectra.datasets.generated_scenes(split=split, wavelengths=grid, seed=seed)

    valid = open_set(scenes, "valid")
    if not scenes:
        console.print("No scenes were given, so this audit uses generated ones.")
    methods = dict.fromkeys(method or (["wiener"] if fit or not saved else []))
    train = open_set(fit, "train") if methods else {}
    with cluster(scheduler, workers), warnings.catch_warnings(action="ignore", category=FailedScenesWarning):
        fitted = [spectra.fit(name, train, camera, seed=seed) for name in methods]
        models = dict(zip(map(str, paths), saved, strict=True)) | {each.name: each for each in fitted}
        options = {"protocol": protocol, "allow_other_camera": allow_other_camera, "store": store, "device": device}
        results = spectra.audit(models, valid, camera, seed=seed, conditions=conditions, **options)  # type: ignore[arg-type]
    print_results(results, console)
    console.print(f"\nReport: {spectra.write_report(results, out)}", soft_wrap=True)
    if missing := failures(as_tables(results)):
        Console(stderr=True, highlight=False, markup=False, emoji=False).print("\n".join(missing), soft_wrap=True)
        raise Exit(_SOME_SCENES_FAILED)
