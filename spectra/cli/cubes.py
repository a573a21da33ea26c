"""The commands that look at cubes and convert them."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

from . import options as o
from .outputs import protect_files, record_unnamed, save_figure, unnamed_output, write_each


def _described(cube: Any) -> str:
    import numpy as np

    from ..cubes import _grids

    step = max(1, round((cube.size / 2e7) ** 0.5))
    sample = cube.isel(dict.fromkeys("yx", slice(None, None, step)), missing_dims="ignore").values
    known = sample[np.isfinite(sample)]
    values = f"{known.min():.4g} to {known.max():.4g}, mean {known.mean(dtype=float):.4g}" if known.size else "none"
    facts = {
        "size": ", ".join(f"{dim} {size}" for dim, size in cube.sizes.items()) + f"; {cube.dtype}",
        "wavelengths": _grids.describe(cube.wavelength.values),
        "values" if step == 1 else f"values, 1 pixel in {step**2}": values,
        "masked": f"{1 - known.size / sample.size:.2%}",
        "quantity": cube.attrs.get("quantity", "not known"),
        **{key: cube.attrs[key] for key in ("divisor", "dataset", "illuminant") if key in cube.attrs},
    }
    return "\n".join(f"  {label}: {text}" for label, text in facts.items())


def info(
    scenes: o.Scenes,
    files: o.SceneFlags,
) -> None:
    """Describe a cube, or list a folder's scenes and describe the first few.

    Example: spectra info cave/valid --wavelengths 400:10:700
    """
    found = files.open(scenes)
    if len(found) > 1:
        print(f"{len(found)} scenes, {len(found.keys() & found.image_paths.keys())} with a camera image")
    for index, name in enumerate(found):
        print(f"{name}\n{_described(found[name])}" if index < 5 else name)


def convert(
    scenes: o.Scenes,
    files: o.SceneFlags,
    out: o.Out,
    kind: o.CubeFormat = "nc",
    resample: Annotated[
        str | None,
        Option(help="Average the bands onto these wavelengths in nm, such as 400:10:700.", show_default=False),
    ] = None,
    matlab: Annotated[str, Option(help="The version of .mat files: 7.3 or 5.")] = "7.3",
) -> None:
    """Convert cubes to another file format.

    The new files are the right way up, are scaled, and store their wavelengths.

    Example: spectra convert scene.hdr --out scene.mat --resample 400:10:700
    """
    from .._scenes.unused_bits import require_top_bits

    require_top_bits(found := files.open(scenes, chunks="auto"))
    found = found.resample(resample, method="average") if resample else found
    write_each(
        found.paths, out, kind, lambda name, target: spectra.save_cube(found[name], target, matlab=matlab), "convert"
    )


def _reference(text: str | None) -> Path | float | None:
    """Return the file that a flag names, or the count that it gives."""
    from ..io.files import existing

    if text is None:
        return None
    return float(text) if re.fullmatch(r"\d+(\.\d*)?", text) and not Path(text).exists() else existing(text)


def calibrate(
    scenes: o.Scenes,
    files: o.SceneFlags,
    out: o.Out,
    white: Annotated[
        str | None,
        Option(help="A scan of the white reference, or its raw value as one number.", show_default="WHITEREF_NAME"),
    ] = None,
    dark: Annotated[
        str | None,
        Option(
            help="A scan with the lens covered, or its raw value as one number, such as 0.", show_default="DARKREF_NAME"
        ),
    ] = None,
    kind: o.CubeFormat = "nc",
) -> None:
    """Turn a spectral camera's raw values into reflectance, using its white and dark references.

    Example: spectra calibrate scan.hdr --white white.hdr --dark dark.hdr --out scan.nc
    """
    from ..io.cubes import files_of
    from ..io.specim import open_calibrated

    found, given = files.open(scenes, chunks="auto"), (_reference(white), _reference(dark))
    references = [source for source in given if isinstance(source, Path)]
    protect_files(references)
    taken = {file.resolve() for source in references for file in files_of(source)}
    paths = {name: path for name, path in found.paths.items() if path.resolve() not in taken}
    if not paths:
        raise ValueError(f"{scenes} holds only the references; name the scan that they calibrate")

    def write(name: str, target: Path) -> None:
        spectra.save_cube(open_calibrated(paths[name], found.read, *given, only_counts=True), target)

    write_each(paths, out, kind, write, "calibrate")


def _point(text: str) -> tuple[int, int]:
    try:
        row, column = map(int, text.split(","))
    except ValueError:
        raise ValueError(f"--point is {text!r}; write it as ROW,COLUMN, such as 100,200") from None
    return row, column


def show(
    scenes: o.Scenes,
    files: o.SceneFlags,
    out: Annotated[
        Path | None, Option(help="A PNG, PDF or SVG file, or a folder.", show_default="NAME_view.png")
    ] = None,
    point: Annotated[
        list[str] | None,
        Option(help="Plot the spectrum of the pixel at ROW,COLUMN. Repeat the flag for more.", show_default=False),
    ] = None,
    bands: Annotated[str | None, Option(help="Wavelengths to show, such as 450,550,650.", show_default=False)] = None,
) -> None:
    """Draw a cube in sRGB, with some of its bands and spectra.

    Example: spectra show scene.mat --point 100,200 --bands 450,550,650 --out scene.png
    """
    found = files.open(scenes)

    def draw(name: str, target: Path) -> None:
        save_figure(spectra.plot.overview(found[name], list(map(_point, point or ())), bands), target)

    if out or len(found) > 1:
        write_each(found.paths, out or Path("views"), "png", draw, "show")
    else:
        write_each(found.paths, view := unnamed_output(f"{next(iter(found))}_view.png"), "png", draw, "show")
        record_unnamed(view)


def fetch(
    name: Annotated[
        str, Argument(help="CAVE (a dataset of scenes) or Basler (a camera's response).", show_default=False)
    ],
) -> None:
    """Download the CAVE scenes or the response of NTIRE 2022's camera, and print where they are.

    Example: spectra fetch CAVE
    """
    print(spectra.datasets.fetch(name))
