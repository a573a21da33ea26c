"""The commands that fit a model, apply it and score the result."""

import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import spectra

from . import options as o
from .cubes import CubeFormat, Out, Scenes
from .outputs import refuse_overwriting, write_each

Encoding = Annotated[
    str | None, Option(help="srgb for ordinary photographs, or linear.", show_default="what the file says")
]


def _open_images(path: Path, encoding: str | None) -> Any:
    from ..io.files import existing
    from ..io.photographs import SUFFIXES
    from ..io.scenes import SceneFiles

    files = (
        [existing(path)]
        if not path.is_dir()
        else [f for f in sorted(path.glob("[!.]*")) if f.suffix.casefold() in SUFFIXES]
    )
    paths = {file.stem: file for file in files}
    if not files or len(paths) < len(files):
        raise ValueError(
            f"{path} holds {len(files)} images with {len(paths)} names; give each PNG, TIFF or JPEG its own"
        )
    return SceneFiles(paths, functools.partial(spectra.open_image, encoding=encoding))


def fit(
    scenes: Scenes,
    out: Annotated[Path, Option(help="The model's file.", show_default=False)],
    method: Annotated[str, Option(help="wiener, polynomial or root-polynomial.")] = "wiener",
    degree: Annotated[int | None, Option(help="Of a polynomial.", show_default="2")] = None,
    error: Annotated[str, Option(help="squared or relative.")] = "squared",
    ridge: Annotated[float, Option(help="The weight of the squared coefficients.")] = 0.0,
    images: Annotated[
        Path | None, Option(help="Measured images of the scenes, in place of a camera.", show_default=False)
    ] = None,
    encoding: Encoding = None,
    seed: o.Seed = 0,
    wavelengths: o.Wavelengths = None,
    variable: o.Variable = None,
    divisor: o.Divisor = None,
    axis: o.Axis = None,
    split: o.Split = None,
    response: o.Response = None,
    response_camera: o.ResponseCamera = None,
    response_peak: o.ResponsePeak = None,
    illuminant: o.Illuminant = None,
    psf: o.Psf = None,
    psf_variable: o.PsfVariable = None,
    npe: o.Npe = None,
    read_noise: o.ReadNoise = None,
    exposure: o.Exposure = None,
    bits: o.Bits = None,
    jpeg: o.Jpeg = None,
) -> None:
    """Fit a classical model to scenes, for a camera or for measured images.

    Example: spectra fit cave/train --wavelengths 400:10:700 --response srgb --out photographs.npz
    """
    from ..io.files import writable

    found = o.opener(wavelengths, variable, divisor, axis)(scenes, split=split)
    measured = images and _open_images(images, encoding)
    refuse_overwriting(
        [writable(out)],
        [*found.paths.values(), *(measured.paths.values() if measured else ()), response, psf, illuminant],
    )
    settings = {
        "illuminant": illuminant,
        "npe": npe,
        "read_noise": read_noise,
        "exposure": exposure,
        "bits": bits,
        "jpeg": jpeg,
    }
    settings["psf"] = o.open_lens(psf, psf_variable, wavelengths)
    simulated = not measured or response or any(value is not None for value in settings.values())
    camera = o.camera_from(response, response_camera, response_peak, **settings) if simulated else None  # type: ignore[arg-type]
    if measured and len(found) == len(measured) == 1:
        measured = {next(iter(found)): next(iter(measured.values()))}
    model = spectra.fit(method, found, camera, images=measured, degree=degree, error=error, ridge=ridge, seed=seed)
    model.save(out)
    print(f"Wrote {out}: {model.name}, for {camera or 'the measured images'}")
    if model.training["failed"]:
        raise Exit(o.SOME_SCENES_FAILED)


def reconstruct(
    images: Annotated[Path, Argument(help="An image, or a folder of them.", show_default=False)],
    model: Annotated[Path, Option(help="A saved model.", show_default=False)],
    out: Out,
    kind: CubeFormat = "nc",
    encoding: Encoding = None,
    allow_other_camera: o.AllowOtherCamera = False,
) -> None:
    """Turn photographs into cubes.

    Example: spectra reconstruct photo.jpg --encoding srgb --model photographs.npz --out photo.nc
    """
    found, fitted = _open_images(images, encoding), spectra.open_model(model)

    def write(name: str, target: Path) -> None:
        spectra.save_cube(fitted(found[name].chunk(y=256), allow_other_camera=allow_other_camera), target)

    write_each(found.paths, out, kind, write, model)


def score(
    truth: Annotated[Path, Argument(help="The true cube, or a folder of them.", show_default=False)],
    estimate: Annotated[
        Path, Argument(help="The estimate, or a folder of them under the same names.", show_default=False)
    ],
    metrics: Annotated[str, Option(help="Also gfc, delta_e and si_rmse.")] = "mrae,rmse,psnr,sam",
    protocol: o.Protocol = None,
    wavelengths: o.Wavelengths = None,
    variable: o.Variable = None,
    divisor: Annotated[float | None, o.flag("Scenes", "The stored value of the truth that means 1.")] = None,
    axis: o.Axis = None,
    split: o.Split = None,
) -> None:
    """Score estimates against the truth.

    Example: spectra score ARAD/Valid_Spec predictions --protocol mst++
    """
    import numpy as np
    from rich.console import Console

    from .._progress import progress_bar
    from .._scenes import naming
    from ..report.terminal import print_scores

    truths = o.opener(wavelengths, variable, divisor, axis)(truth, split=split, chunks="auto")
    estimates = o.opener(wavelengths, None, None, axis)(estimate, chunks="auto")
    is_one_pair = list(truths.paths.values()) == [truth.absolute()] and list(estimates.paths.values()) == [
        estimate.absolute()
    ]
    pairs = dict(zip(truths, estimates if is_one_pair else truths, strict=True))
    if missing := [name for name in pairs.values() if name not in estimates]:
        raise ValueError(
            f"{estimate} has no estimate of {len(missing)} scenes, such as {missing[0]}; add them, or choose a --split"
        )
    names, rows = [name.strip() for name in metrics.split(",")], {}
    with progress_bar("Scoring", len(pairs), None) as advance:
        for name, other in pairs.items():
            with naming(name):
                found = spectra.score(truths[name], estimates[other], metrics=names, protocol=protocol).compute()
            rows[name] = [float(found[metric].mean(skipna=False)) for metric in names]
            advance()
    print_scores(names, rows, np.mean(list(rows.values()), axis=0).tolist(), Console(highlight=False))
