"""The commands that fit a model and score its estimates."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import spectra

from . import options as o
from .outputs import refuse_overwriting
from .reading import ImageFlags


def fit(
    scenes: o.Scenes,
    files: o.SceneFlags,
    flags: o.CameraFlags,
    pictures: ImageFlags,
    out: Annotated[Path, Option(help="The file to save the model in.", show_default=False)],
    method: Annotated[
        str, Option(help="The method: wiener (linear), polynomial, root-polynomial or mixture (of Gaussians).")
    ] = "wiener",
    degree: Annotated[int | None, Option(help="The degree, for the two polynomial methods.", show_default="2")] = None,
    error: Annotated[str, Option(help="The error to minimise: squared or relative.")] = "squared",
    ridge: Annotated[
        float, Option(help="The strength of ridge regularisation, which keeps the coefficients small.")
    ] = 0.0,
    window: o.Window = None,
    images: Annotated[
        Path | None, Option(help="Real images of the scenes, to use instead of simulated ones.", show_default=False)
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Fit a classical model to scenes, for a camera or for measured images.

    Example: spectra fit cave/train --wavelengths 400:10:700 --response srgb --out photographs.npz
    """
    from ..io.files import writable

    found = files.open(scenes)
    measured = images and pictures.open(images)
    refuse_overwriting([writable(out)])
    camera = flags.build(files.wavelengths) if flags.given or not measured else None
    if measured and len(found) == len(measured) == 1:
        measured = {next(iter(found)): next(iter(measured.values()))}
    options: dict[str, Any] = {"method": method, "degree": degree, "error": error, "ridge": ridge, "seed": seed}
    model = spectra.fit(scenes=found, camera=camera, images=flags.measured(measured), window=window, **options)
    model.save(out)
    print(f"Wrote {out}: {model.name}, for {camera or 'the measured images'}")
    if model.training["failed"]:
        raise Exit(o.SOME_SCENES_FAILED)


def _require_scaled_pairs(truths: Any, estimates: Any, path: Path) -> None:
    from .._base._checks import MissingOptionError
    from .._scenes.unused_bits import require_top_bits

    require_top_bits(truths)
    try:
        require_top_bits(estimates)
    except MissingOptionError:
        raise ValueError(
            f"the counts in {path} never reach a quarter of their type's maximum, and --divisor applies to the truth "
            "alone; first scale them with spectra convert, whose --divisor is the count that means 1"
        ) from None


def score(
    truth: Annotated[Path, Argument(help="The true cube, or a folder of them.", show_default=False)],
    estimate: Annotated[
        Path, Argument(help="The estimate, or a folder of them under the same names.", show_default=False)
    ],
    files: o.SceneFlags,
    metrics: Annotated[str, Option(help=f"{o.METRICS_HELP}.")] = o.USUAL_METRICS,
    protocol: o.Protocol = None,
    any_quantity: Annotated[
        bool, Option("--any-quantity", help="Score even if one cube is reflectance and the other is radiance.")
    ] = False,
) -> None:
    """Score estimated cubes against the true ones.

    --variable, --divisor and --split apply only to the true cubes.

    Example: spectra score ARAD/Valid_Spec predictions --protocol mst++
    """
    from .._base.progress import progress_bar
    from .._scenes.sets import naming
    from ..evaluation.near_zero import near_zero_of_cubes
    from ..report.terminal import print_scores

    truths = files.open(truth, chunks="auto")
    estimates = files.open(estimate, variable=None, divisor=None, split=None, chunks="auto")
    is_one_pair = [*truths.paths.values(), *estimates.paths.values()] == [truth.absolute(), estimate.absolute()]
    pairs = dict(zip(truths, estimates if is_one_pair else truths, strict=True))
    if missing := [name for name in pairs.values() if name not in estimates]:
        raise ValueError(
            f"{estimate} has no estimate of {len(missing)} scenes, such as {missing[0]}; add them, or choose a --split"
        )
    _require_scaled_pairs(truths, estimates, estimate)
    names, rows, doubts = [name.strip() for name in metrics.split(",")], {}, {}
    with progress_bar("Scoring", len(pairs), None) as advance:
        for name, other in pairs.items():
            with naming(name):
                cubes = truths[name], estimates[other].drop_attrs() if any_quantity else estimates[other]
                found = spectra.score(*cubes, metrics=names, protocol=protocol).compute()  # type: ignore[arg-type]
            rows[name] = [float(found[metric].mean(skipna=False)) for metric in names]
            if "mrae" in names:
                doubts[name] = near_zero_of_cubes(*cubes)
            advance()
    print_scores(names, rows, doubts)
