"""``spectra psf``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

from .groups import flag
from .outputs import record_unnamed, refuse_overwriting, save_figure, unnamed_output


def _pair(text: str, name: str, kind: type, example: str) -> list[Any]:
    try:
        return [kind(part) for part in text.casefold().replace("x", ",").split(",")]
    except ValueError:
        raise ValueError(f"{name} is {text!r}; write it as {example}") from None


def _glass(text: str) -> tuple[str, Any]:
    name, _, other = text.partition("=")
    if not other:
        raise ValueError(f"--glass is {text!r}; write it as LAFN21=1.788,47.5 or LAFN21=N-LAF21")
    return name, tuple(_pair(other, "--glass", float, "NAME=ND,VD")) if "," in other else other


def psf(
    lens: Annotated[Path, Argument(help="A Zemax .zmx file.", show_default=False)],
    out: Annotated[Path | None, Option(help="The .npz file to write.", show_default="psf.npz")] = None,
    wavelengths: Annotated[str, Option(help="The bands to trace, in nm, as first:step:last.")] = "400:10:700",
    pixel_pitch: Annotated[float, Option(help="The size of the sensor's pixels, in µm.")] = 2.74,
    field: Annotated[
        str, Option(help="The direction of the point of light, in degrees from the optical axis: one angle, or Y,X.")
    ] = "0",
    sensor: Annotated[
        str | None, flag(None, "Trace a grid of points across a whole sensor of ROWSxCOLUMNS pixels.")
    ] = None,
    samples: Annotated[int, Option(help="The number of points along each side of that grid.")] = 5,
    focus: Annotated[float, Option(help="The wavelength to focus on, in nm.")] = 550.0,
    image_distance: Annotated[
        float | None, flag(None, "Put the sensor this many mm behind the last surface, instead of using --focus.")
    ] = None,
    f_number: Annotated[float | None, flag(None, "Narrow the aperture to this f-number.")] = None,
    energy: Annotated[
        float | None, flag(None, "Make the PSFs wide enough to hold this fraction of each band's light.")
    ] = None,
    diffraction: Annotated[
        bool | None, flag(None, "Include diffraction in all bands, or in none.", default="where it matters")
    ] = None,
    glass: Annotated[
        list[str] | None,
        flag(
            None,
            "Define an unknown glass, as NAME=OTHER (a known glass) or NAME=ND,VD[,DPGF] (refractive index, "
            "Abbe number and deviation of the partial dispersion).",
        ),
    ] = None,
    plot: Annotated[Path | None, flag(None, "Also draw the PSFs, to a PNG, PDF or SVG file.")] = None,
) -> None:
    """Compute how a lens blurs each wavelength: its point spread functions (PSFs).

    Pass the file that this writes to other commands as --psf.

    Example: spectra psf lens.zmx --pixel-pitch 3.45 --f-number 4 --out psf.npz
    """
    from ..io.psfs import psf_path

    target = out or unnamed_output("psf.npz")
    refuse_overwriting([psf_path(target), plot])
    opened = spectra.optics.open_lens(lens, glasses=dict(map(_glass, glass or ())))
    angles = _pair(field, "--field", float, "10 or 6,8")
    stack = spectra.optics.trace_psf(
        opened,
        wavelengths,
        pixel_pitch=pixel_pitch,
        field=angles if len(angles) > 1 else angles[0],
        sensor=None if sensor is None else _pair(sensor, "--sensor", int, "3032x5320"),
        samples=samples,
        focus=focus,
        image_distance=image_distance,
        f_number=f_number,
        energy=energy,
        diffraction="auto" if diffraction is None else diffraction,
    )
    spectra.save_psf(stack, target)
    if not out:
        record_unnamed(target)
    print(
        f"{opened.name}: {opened.focal_length:.5g} mm at F/{stack.f_number:.3g}, image at {stack.image_distance:.5g} mm"
    )
    shape = "×".join(map(str, stack.shape))
    print(f"Wrote {target}: {shape}, with at least {stack.energy:.2%} of each band's light")
    if plot:
        save_figure(spectra.plot.psf(stack), plot)
