"""``spectra audit``."""

import contextlib
import dataclasses
import functools
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import spectra

from . import options as o
from .groups import flag
from .importing import metrics_from
from .outputs import record_unnamed, refuse_overwriting, unnamed_output
from .reading import ModelFlags, names_default

_TRIAL_SHAPE = 96, 120  # of the generated scenes, which are so small that compiling would not pay
_USUAL_METRICS = f"{o.USUAL_METRICS},sam_lit"


@dataclasses.dataclass(frozen=True)
class _CameraFlags(o.NoisyCameraFlags):
    psf: Annotated[
        Path | None,
        flag(
            "Camera", "A file of point spread functions (PSFs) for the test with a chromatic lens.", default="built in"
        ),
    ] = None


def audit(
    files: o.SplitFlags,
    flags: _CameraFlags,
    checkpoints: ModelFlags,
    cluster: o.ClusterFlags,
    scenes: Annotated[
        Path | None, Argument(help="The folder of scenes to test on.", show_default="generated scenes")
    ] = None,
    out: Annotated[Path | None, Option(help="The report to write.", show_default="audit.html")] = None,
    fit: Annotated[Path | None, flag("Model", "A folder of scenes to fit a model to.")] = None,
    method: Annotated[
        list[str] | None,
        flag(
            "Model",
            "The method to fit: wiener, polynomial, root-polynomial or mixture. Repeat the flag to compare several.",
            default="wiener",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        flag(
            "Model",
            "A saved model, your own code as package.module:name, or default (the built-in model). Repeat the "
            "flag to compare several.",
        ),
    ] = None,
    window: o.Window = None,
    allow_other_camera: o.AllowOtherCamera = False,
    metrics: Annotated[
        str | None,
        Option(help=f"{o.METRICS_HELP}, or your own as package.module:name.", show_default=_USUAL_METRICS),
    ] = None,
    reference: Annotated[bool, Option(help="Also score the built-in model on the same images, for comparison.")] = True,
    protocol: o.Protocol = None,
    seed: o.Seed = 0,
    store: Annotated[
        Path | None,
        flag("Running", "A folder in which to keep each scene's results, so that a stopped run can resume."),
    ] = None,
    device: Annotated[
        str | None, flag("Running", "Where to compute: cpu, or cuda for a GPU.", default="cpu; a GPU for networks")
    ] = None,
) -> None:
    """Report how a model copes with noise, JPEG, other lights, lenses and metamers.

    Metamers are scenes that have different spectra but give the camera the same image.

    Example: spectra audit cave/valid --fit cave/train --wavelengths 400:10:700 --illuminant D65

    The exit status is 3 if the report was written but some scenes could not be read.
    """
    from .._base import _checks
    from .._dispatch.drivers import DEVICES, mover_to, without_compiling
    from .._scenes.tasks import FailedScenesWarning
    from ..evaluation.probes import grid_of_scenes
    from ..evaluation.summary import as_tables
    from ..models.protocol import describe
    from ..report.pages import report_path
    from ..report.terminal import print_results
    from ..report.verdict import failures
    from ..scoring.own_metrics import split_metrics

    target = report_path(out or unnamed_output("audit.html"))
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
    _checks.one_of(device or "cpu", DEVICES, "--device")
    if device and not cluster.scheduler:
        mover_to(device)  # a missing GPU is reported now, and not after the fit

    saved = {text: checkpoints.open_ready(text) for text in model or () if not names_default(text)}
    scores = None if metrics is None else metrics_from(metrics)
    if scores is not None:
        split_metrics(scores)  # a wrong name is reported now, too
    without_lens = dataclasses.replace(flags, psf=None, psf_variable=None, psf_axis=None, pixel_pitch=None)
    camera = without_lens.build_for(saved, files.wavelengths)
    own_cameras = {
        name: without_lens.build_for({name: each}, files.wavelengths)
        for name, each in list(saved.items())[1:]
        if describe(each).camera and not allow_other_camera
    }
    conditions = functools.partial(spectra.default_conditions, psf=flags.lens(files.wavelengths))

    def open_set(folder: Path | None, part: str) -> Any:
        if folder:
            return files.open_part(folder, part)
        grids = [files.wavelengths, *(describe(each).wavelengths for each in saved.values()), "400:10:700"]
        grid: Any = next(grid for grid in grids if grid is not None)
        return spectra.datasets.generated_scenes(split=part, shape=_TRIAL_SHAPE, wavelengths=grid, seed=seed)

    valid = open_set(scenes, "valid")
    if not scenes:
        print("No scenes were given, so this audit uses generated ones.")
    methods: dict[Any, None] = dict.fromkeys(method or (["wiener"] if fit or not model else []))
    if window is not None and "wiener" not in methods:
        raise ValueError(f"--window {window} is for the method wiener, which is not being fitted; leave it out")
    train = open_set(fit, "train") if methods else {}
    refuse_overwriting([target, store])
    compiling = contextlib.nullcontext if scenes else without_compiling
    with cluster.started(), compiling(), warnings.catch_warnings(action="ignore", category=FailedScenesWarning):
        fitted = [
            spectra.fit(name, train, camera, seed=seed, window=window if name == "wiener" else None) for name in methods
        ]
        models = saved | {each.name: each for each in fitted}
        if any(map(names_default, model or ())):
            models["default"] = spectra.default_model(camera, wavelengths=grid_of_scenes(valid))
        for name in (name for name in saved if describe(saved[name]).is_module):
            models[name] = spectra.nn.wrap(saved[name], wavelengths=grid_of_scenes(valid))
        options: dict[str, Any] = {"protocol": protocol, "allow_other_camera": allow_other_camera, "store": store}
        options |= {"device": device, "seed": seed, "conditions": conditions, "metrics": scores, "reference": reference}
        results = spectra.audit(models, valid, dict.fromkeys(models, camera) | own_cameras, **options)
    with compiling():
        print_results(results)
        print(f"\nReport: {spectra.write_report(results, target)}")
    if not out:
        record_unnamed(target)
    if missing := failures(as_tables(results)):
        print("\n".join(missing), file=sys.stderr)
        raise Exit(o.SOME_SCENES_FAILED)
