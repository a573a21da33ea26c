"""The commands that photograph scenes and make their metamers."""

from pathlib import Path
from typing import Annotated

from typer import Option

import spectra

from . import options as o
from .cubes import CubeFormat, Out, Scenes
from .outputs import write_each


def capture(
    scenes: Scenes,
    out: Out,
    kind: Annotated[str, Option("--format", help="In a folder: png, tif or jpg.")] = "png",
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
    """Photograph scenes with a simulated camera. The images are linear, and record the camera.

    Example: spectra capture scene.mat --illuminant D65 --npe 1000 --bits 8 --out scene.png
    """
    from .._scenes import scene_seed

    found = o.opener(wavelengths, variable, divisor, axis)(scenes, split=split)
    settings = {"npe": npe, "read_noise": read_noise, "exposure": exposure, "bits": bits, "jpeg": jpeg}
    lens = o.open_lens(psf, psf_variable, wavelengths)
    camera = o.camera_from(response, response_camera, response_peak, illuminant=illuminant, psf=lens, **settings)

    def photograph(name: str, target: Path) -> None:
        spectra.save_image(camera.capture(found[name], seed=scene_seed(seed, name, "noise")), target)

    write_each(found.paths, out, kind, photograph, response, psf, illuminant, *found.image_paths.values())


def metamer(
    scenes: Scenes,
    out: Out,
    kind: CubeFormat = "nc",
    alpha: Annotated[float, Option(help="0 gives the fundamental metamer, and 1 the scene.")] = 0.0,
    negatives: Annotated[
        str, Option(help="project keeps the colour exactly; clip and keep are the others.")
    ] = "project",
    random: Annotated[
        float | None, Option(help="Make a random metamer of this strength instead.", show_default=False)
    ] = None,
    upper: Annotated[float | None, Option(help="The highest value allowed, such as 1.", show_default=False)] = None,
    seed: o.Seed = 0,
    wavelengths: o.Wavelengths = None,
    variable: o.Variable = None,
    divisor: o.Divisor = None,
    axis: o.Axis = None,
    split: o.Split = None,
    response: o.Response = None,
    response_camera: o.ResponseCamera = None,
    illuminant: o.Illuminant = None,
) -> None:
    """Write scenes with other spectra that give a camera the same images.

    Example: spectra metamer scene.mat --alpha -1 --response camera.csv --out twin.mat
    """
    from .._scenes import scene_seed

    found = o.opener(wavelengths, variable, divisor, axis)(scenes, split=split, chunks="auto")
    camera = o.camera_from(response, response_camera, None, illuminant=illuminant)

    def write(name: str, target: Path) -> None:
        if random is None:
            twin = spectra.metamer(found[name], camera, alpha, negatives=negatives, upper=upper)
        else:
            twin = spectra.random_metamer(
                found[name], camera, strength=random, upper=upper, seed=scene_seed(seed, name, "black")
            )
        spectra.save_cube(twin, target)

    write_each(found.paths, out, kind, write, response, illuminant)
