"""The command that turns photographs into cubes and pages."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spectra

from . import options as o
from .groups import flag
from .importing import names_code
from .outputs import planned_targets, refuse_overwriting
from .reading import CurveFlags, ModelFlags, PhotographFlags, names_default

_WRITER = "spectra reconstruct"  # as the ledger of a folder knows it


@dataclasses.dataclass(frozen=True)
class _SceneFlags:
    """What the user knows of the photograph."""

    white: Annotated[str | None, flag("Photograph", "X,Y of a white patch, in pixels from the top left.")] = None
    white_reflectance: Annotated[
        float,
        flag(
            "Photograph", "The fraction of light that the --white patch reflects; 0.18 for a grey card.", default=True
        ),
    ] = 0.9
    illuminant: Annotated[
        str | None,
        flag("Photograph", "The light: D65, 3000K, FL11 or a file.", default="estimated from the white balance"),
    ] = None
    camera: Annotated[
        str | None,
        flag(
            "Photograph",
            "The camera's name, or a file of its spectral sensitivities.",
            "--camera",
            "--response",
            default="from the file",
        ),
    ] = None
    illuminant_file: CurveFlags = CurveFlags()  # noqa: RUF009 - frozen
    response_file: CurveFlags = CurveFlags()  # noqa: RUF009

    def request(self) -> Any:
        """Return the flags as `spectra.reconstruct` takes them."""
        from ..models.assumptions import Request

        try:
            white = None if self.white is None else tuple(map(int, self.white.split(",")))
        except ValueError:
            raise ValueError(f"--white is {self.white!r}; give a pixel as two whole numbers, such as 700,930") from None
        camera = self.camera
        if camera is None or camera.casefold() == "srgb":
            self.response_file.require_unused("response")
        else:
            camera = self.response_file.response(camera, "response")
        return Request(camera, self.illuminant_file.light(self.illuminant), white, self.white_reflectance)


@dataclasses.dataclass(frozen=True)
class _NetworkFlags:
    """How a network runs."""

    device: Annotated[
        str | None, flag("Networks", "Where to compute: cpu, or cuda for a GPU.", default="a GPU if there is one")
    ] = None
    precision: Annotated[
        str | None, flag("Networks", "The number format: float32, float16 or bfloat16.", default="float16 on a GPU")
    ] = None
    tile: Annotated[
        int | None, flag("Networks", "Process a large image in square tiles of this many pixels a side.", default="512")
    ] = None


def _ready(name: str | None, checkpoints: ModelFlags, network: _NetworkFlags, wavelengths: str | None) -> Any:
    """Return the model that the flags name, or None for the default."""
    from ..cubes import _grids
    from ..models.protocol import describe

    model: Any = None if name is None else checkpoints.open_ready(name, wavelengths=wavelengths)
    if describe(model).is_module:
        if wavelengths is None:
            raise ValueError(f"{name} is a torch module, which does not say which bands it returns; add --wavelengths")
        model = spectra.nn.wrap(model, wavelengths=_grids.as_grid(wavelengths))
    if not (given := {key: value for key, value in vars(network).items() if value is not None}):
        return model
    if describe(model).on_device is None:
        raise ValueError(
            f"--{next(iter(given))} is for networks, and {name or 'the default model'} is not a network; leave it out"
        )
    return model.replace(**given)


def _outputs(cube: Path, *, with_page: bool, with_std: bool) -> dict[str, Path]:
    """Return the files for one photograph. Only netCDF and Zarr hold the standard deviation beside the mean."""
    from ..io.cubes import holds_std

    files = {"Cube": cube}
    if with_std and not holds_std(cube):
        files["Standard deviation"] = cube.with_stem(f"{cube.stem}_std")
    return files | ({"Report": cube.with_suffix(".html")} if with_page else {})


def _written(result: Any, files: Mapping[str, Path]) -> Iterator[Path]:
    """Write the files for one photograph, and yield each once it is whole."""
    from .._base.progress import writing_bar
    from ..io.cubes import holds_std, stored_estimate

    cube, is_together = files["Cube"], holds_std(files["Cube"]) and "std" in result
    for kind, path in files.items():
        if kind == "Report" and is_together:  # reading is quicker than computing again
            with stored_estimate(cube) as stored:
                spectra.write_report(stored, path)
        elif kind == "Report":
            spectra.write_report(result, path)
        elif is_together:
            spectra.save_cube(result, path)
        else:
            with writing_bar(f"Writing {path.name}"):
                spectra.save_cube(result["mean" if kind == "Cube" else "std"], path)
        yield path


def _print_record(result: Any, files: Mapping[str, Path]) -> None:
    for key in ("camera", "light", "scale"):
        print(f"{key.capitalize() + ':':8}{result.attrs[key]}")
    print("Assumed:")
    for sentence in result.attrs["assumptions"].splitlines():
        print(textwrap.fill(sentence, 100, initial_indent="  - ", subsequent_indent="    "))
    print()
    for kind, path in files.items():
        print(f"{kind + ':':7} {path}")


def reconstruct(
    images: Annotated[Path, Argument(help="A RAW, HEIC, JPEG, PNG or TIFF file, or a folder.", show_default=False)],
    scene: _SceneFlags,
    pictures: PhotographFlags,
    checkpoints: ModelFlags,
    network: _NetworkFlags,
    out: Annotated[
        Path | None,
        Option(
            help="The file to write, or a folder if there are several inputs.",
            show_default="NAME.nc in the working folder",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(help="A saved model, a checkpoint, or package.module:name.", show_default="built in")
    ] = None,
    report: Annotated[
        bool | None,
        Option(help="Write an HTML report beside each cube.", show_default="unless --model and --out are given"),
    ] = None,
    kind: o.CubeFormat = "nc",
    wavelengths: Annotated[
        str | None, flag(None, "The bands that the model returns, in nm, if it does not record them.")
    ] = None,
    allow_other_camera: o.AllowOtherCamera = False,
) -> None:
    """Turn photographs into spectra with error bars, and write a page to explore them.

    Example: spectra reconstruct photo.dng --white 700,930
    """
    from .._scenes.sets import naming
    from ..io.cubes import require_cube_target, scene_name
    from ..io.ledger import Ledger
    from ..models.mixture import Mixture
    from ..models.reconstruction import needs_clipping, reconstructed

    model = None if names_default(model) else model
    request, fitted = scene.request(), _ready(model, checkpoints, network, wavelengths)
    is_free = model is None and scene.camera is None
    found = pictures.open(images, prefer_raw=model is None, clip=needs_clipping(fitted), presume_srgb=is_free)
    is_named, with_page = out is not None, (model is None or out is None) if report is None else report
    if out is None:
        is_folder = images.expanduser().is_dir()
        out = Path(
            f"{scene_name(images).replace('.', '_')}_spectra" if is_folder else f"{images.stem}.{kind.lstrip('.')}"
        )
    cubes, is_file = planned_targets(found.paths, out, kind)
    has_std = fitted is None or isinstance(fitted, Mixture)
    plan = {name: _outputs(cube, with_page=with_page, with_std=has_std) for name, cube in cubes.items()}
    for cube in cubes.values():
        require_cube_target(cube)
    paths = [path for files in plan.values() for path in files.values()]
    if len(set(paths)) < len(paths):
        raise ValueError(
            f"the name of an image in {images} is another's with _std, so their files would clash; rename it"
        )
    refuse_overwriting(paths)
    unnamed = paths[is_named and is_file :]
    # photo.dng and photo.jpg have the same default output, so there a result replaces only one of the same source.
    sources = [None] if is_named else [images.expanduser(), None]
    ledgers = [Ledger(paths[0].parent, _WRITER, source) for source in sources]
    ledgers[0].require_writable(unnamed)
    is_ours = not names_code(model or "")  # a user's model gets the whole image, and is called as a function
    choices = {"allow_other_camera": allow_other_camera, "is_lazy": is_ours, "ask_for_std": is_ours}
    for name, files in plan.items():
        with naming(name) if len(plan) > 1 else contextlib.nullcontext():
            result = reconstructed(found[name], fitted, request, wavelengths=wavelengths, **choices)
            for path in _written(result, files):
                for ledger in ledgers if path in unnamed else ():
                    ledger.enter(path)
        if not is_file:
            print(f"{name}: {result.attrs['camera']}; light {result.attrs['light']}; {result.attrs['scale']} scale")
    if not is_file:
        print(f"Wrote {len(paths)} files in {out}")
    elif model is None or with_page:
        _print_record(result, files)
    else:
        print(f"Wrote {paths[0]}")
