"""The commands that photograph scenes and make their metamers."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import spectra

from . import options as o
from .outputs import write_each


def capture(
    scenes: o.Scenes,
    files: o.SceneFlags,
    flags: o.CameraFlags,
    out: o.Out,
    kind: Annotated[str, Option("--format", help="The file format, when --out is a folder: png, tif or jpg.")] = "png",
    seed: o.Seed = 0,
) -> None:
    """Photograph scenes with a simulated camera.

    The images are linear (they have no gamma curve), and each file records the camera's settings.

    Example: spectra capture scene.mat --illuminant D65 --npe 1000 --bits 8 --out scene.png
    """
    from .._scenes.sets import scene_seed
    from .._scenes.tasks import require_usable
    from .._scenes.unused_bits import require_top_bits

    found = files.open(scenes)
    camera = flags.build(files.wavelengths)
    require_top_bits(found)

    def photograph(name: str, target: Path) -> None:
        require_usable(cube := found[name], camera, may_be_black=True)
        spectra.save_image(camera.capture(cube, seed=scene_seed(seed, name, "noise")), target)

    write_each(found.paths, out, kind, photograph, "capture")


def metamer(
    scenes: o.Scenes,
    files: o.SceneFlags,
    flags: o.ResponseFlags,
    out: o.Out,
    kind: o.CubeFormat = "nc",
    alpha: Annotated[
        float,
        Option(
            help="Multiply the part of each spectrum that the camera cannot see by this. 0 removes it (the "
            "fundamental metamer), and 1 leaves the scene as it is."
        ),
    ] = 0.0,
    negatives: Annotated[
        Literal["project", "clip", "keep"],
        Option(
            help="What to do with negative values: project finds the nearest valid spectrum of the same colour, clip "
            "sets them to 0 (which changes the colour), and keep leaves them."
        ),
    ] = "project",
    random: Annotated[
        float | None, Option(help="Make a random metamer of this strength instead.", show_default=False)
    ] = None,
    patchwork: Annotated[
        bool, Option("--patchwork", help="Give each region of the scene a different random change.")
    ] = False,
    upper: Annotated[float | None, Option(help="The highest value allowed, such as 1.", show_default=False)] = None,
    seed: o.Seed = 0,
) -> None:
    """Make metamers: scenes that have different spectra but give a camera the same image.

    Example: spectra metamer scene.mat --alpha -1 --response camera.csv --out twin.mat
    """
    from .._scenes.sets import scene_seed
    from .._scenes.unused_bits import require_top_bits

    if random is not None and (alpha, negatives) != (0, "project"):
        raise ValueError(f"--random is {random:g}, and a random metamer has no --alpha or --negatives; drop one")
    if patchwork and (alpha, negatives, random) != (0, "project", None):
        raise ValueError("--patchwork draws its own changes, and has no --alpha, --negatives or --random; drop one")
    found = files.open(scenes, chunks="auto")
    camera = flags.build()
    require_top_bits(found)

    def write(name: str, target: Path) -> None:
        own_seed = scene_seed(seed, name, "black")
        if patchwork:
            twin = spectra.patchwork_metamer(found[name], camera, upper=upper, seed=own_seed)
        elif random is None:
            twin = spectra.metamer(found[name], camera, alpha, negatives=negatives, upper=upper)
        else:
            twin = spectra.random_metamer(found[name], camera, strength=random, upper=upper, seed=own_seed)
        spectra.save_cube(twin, target)

    write_each(found.paths, out, kind, write, "metamer")
