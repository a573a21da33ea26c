"""The flags that say how to read curves, images and models."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import spectra

from .groups import Prefixed, flag, given_in
from .importing import imported, names_code
from .messages import about
from .outputs import protect

_TABLES = "Reading curves"


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text.strip("'")


@dataclasses.dataclass(frozen=True)
class CurveFlags(Prefixed):
    """How to read one file of curves. Help leaves out the rare flags, which messages name when they are needed."""

    column: Annotated[
        list[str] | None, flag(_TABLES, "A column to read, by name or by number from 0. Repeat the flag for more.")
    ] = None
    variable: Annotated[str | None, flag(_TABLES, "The name of the array to read, if the file holds several.")] = None
    wavelengths: Annotated[str | None, Option(hidden=True)] = None
    empty: Annotated[float | None, Option(hidden=True)] = None
    decimal: Annotated[str | None, Option(hidden=True)] = None

    def _read(self, reader: Any, path: Any, name: str, **options: Any) -> Any:
        columns = {"column": list(map(_column, self.column))} if self.column else {}
        with about(name, *vars(self), *["camera"] * (name == "response")):
            return reader(path, **given_in(self) | columns | options)

    def response(self, path: Any, name: str, **options: Any) -> Any:
        """Return the curves in a file, or of a camera's name, that the flag `name` gave."""
        return self._read(spectra.open_response, path, name, **options)

    def light(self, text: str | None) -> Any:
        """Return an illuminant's name, or the spectrum in the file of that name."""
        if text and Path(text).suffix and Path(text).expanduser().is_file():
            return self._read(spectra.open_illuminant, text, "illuminant")
        self.require_unused("illuminant")
        return text

    def require_unused(self, name: str) -> None:
        """Refuse these flags where the flag `name` gave no file for them."""
        for key in given_in(self):
            raise ValueError(f"--{name}-{key} is for a file, and --{name} names none; name one, or leave it out")


@dataclasses.dataclass(frozen=True)
class ImageFlags:
    """How to read images."""

    encoding: Annotated[
        str | None,
        flag(
            None,
            "How pixel values relate to light: srgb for ordinary photographs, or linear.",
            default="what the file says",
        ),
    ] = None
    image_divisor: Annotated[
        float | None, flag(None, "Divide the images' stored values by this number, such as 4095 for 12 bits.")
    ] = None

    def open(self, path: Path, *, prefer_raw: bool = False, clip: bool = True, presume_srgb: bool = False) -> Any:
        """Return an image, or those in a folder, by name.

        With `prefer_raw`, a RAW or HEIC file takes the place of a JPEG of its name. Otherwise such files count only
        in a folder that has no others.
        """
        from ..io.files import existing
        from ..io.photographs import SUFFIXES, read_image
        from ..io.pictures import HEIF_SUFFIXES
        from ..io.raw import RAW_SUFFIXES
        from ..io.scenes import SceneFiles

        files = [path := existing(path)]
        if path.is_dir():
            listed, files = sorted(path.glob("[!.]*")), []
            for kind in (
                (RAW_SUFFIXES, HEIF_SUFFIXES, SUFFIXES) if prefer_raw else (SUFFIXES, HEIF_SUFFIXES, RAW_SUFFIXES)
            ):
                taken = {file.stem for file in files}
                if prefer_raw or not taken:
                    files += [file for file in listed if file.suffix.casefold() in kind and file.stem not in taken]
        if not (paths := {file.stem: file for file in files}):
            raise ValueError(f"{path} holds no images; name an image, or the folder that holds them")
        if clash := next((file for file in files if paths[file.stem] != file), None):
            raise ValueError(f"{path} holds both {clash.name} and {paths[clash.stem].name}; give each its own name")
        read = functools.partial(
            read_image, encoding=self.encoding, divisor=self.image_divisor, clip=clip, presume_srgb=presume_srgb
        )
        return protect(SceneFiles(paths, read))


@dataclasses.dataclass(frozen=True)
class PhotographFlags(ImageFlags):
    """How to read images, in a command that reads no cubes."""

    image_divisor: Annotated[
        float | None,
        flag(
            None, "Divide the stored values by this number, such as 4095 for 12 bits.", "--divisor", "--image-divisor"
        ),
    ] = None


def names_default(text: str | None) -> bool:
    """Tell whether --model asks for the default model, and not for a file of that name."""
    return text == "default" and not Path(text).is_file()


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """How to open a model."""

    channel_order: Annotated[
        str | None, flag("Checkpoints", "The channel order that a Stiebel U-Net was trained with: rgb or bgr.")
    ] = None
    weights: Annotated[
        str | None, flag("Checkpoints", "The key of the weights to load, if the checkpoint holds several sets.")
    ] = None
    trained_with: Annotated[
        str | None, flag("Checkpoints", "Pass mst++ for an HRNet that was trained with the MST++ code.")
    ] = None
    module: Annotated[str | None, flag("Checkpoints", "package.module:name of the network, if it is your own.")] = None

    def open(self, text: str, **options: Any) -> Any:
        """Return the model in a file, or whatever ``package.module:name`` names."""
        if names_code(text):
            return imported(text)
        options |= {"module": imported(self.module)} if self.module else {}
        return spectra.open_model(text, **given_in(self) | options)

    def open_ready(self, text: str, **options: Any) -> Any:
        """Do the same, but refuse what cannot make a cube without training."""
        from ..models.protocol import describe

        info = describe(model := self.open(text, **options))
        if info.is_factory:
            raise TypeError(
                f"{text} is a class or a factory, and takes no image; name a model that is ready, "
                f"or train a network with: spectra train --network {text}"
            )
        if info.call is None:
            raise TypeError(
                f"{text} is a {type(model).__name__}; name a function from image to cube, or a torch module"
            )
        return model
