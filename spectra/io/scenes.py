"""Sets of scenes and of camera images on disk."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import xarray as xr

from .._base import _checks
from .._base.fingerprints import fingerprint
from .._scenes.sets import sampled_names
from ..cubes._grids import Method
from ..cubes.cube import resample
from ..cubes.light import illuminate
from . import layouts, specim, splits
from .cubes import SUFFIXES, files_of, open_cube
from .downloads import fetched
from .files import PathLike, existing, signature
from .photographs import open_image

Step = Callable[[xr.DataArray], xr.DataArray]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SceneFiles(Mapping[str, xr.DataArray]):
    """Cubes or images by name, each read when it is asked for and not kept. `open_scenes` makes one."""

    paths: dict[str, Path]
    read: Callable[[Path], xr.DataArray]
    steps: tuple[Step, ...] = ()
    image_paths: dict[str, Path] = dataclasses.field(default_factory=dict)
    captures: frozenset[str] = frozenset()
    """The scenes that are counts, and are calibrated by the references beside them."""

    def __getitem__(self, name: str) -> xr.DataArray:
        if name not in self.paths:
            raise KeyError(f"{name!r} is not in {self!r}; ask by name, or use list(scenes) to see the names")
        path = self.paths[name]
        cube = specim.open_calibrated(path, self.read) if name in self.captures else self.read(path)
        return functools.reduce(lambda cube, step: step(cube), self.steps, cube)

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"<{len(self)} scenes: {', '.join(list(self)[:4])}{', ...' * (len(self) > 4)}>"

    def sources_of(self, name: str) -> list[Path]:
        """Return the paths of a scene and of any references that calibrate it."""
        path = self.paths[name]
        return [path, *(specim.references_of(path).values() if name in self.captures else ())]

    def state_of(self, name: str) -> Any:
        """Return, without reading a scene, something that changes whenever it does."""
        files = [signature(file) for source in self.sources_of(name) for file in files_of(source)]
        return files, self.read, self.steps

    @property
    def fingerprint(self) -> str:
        """A text that changes whenever any of the scenes does."""
        return fingerprint({name: self.state_of(name) for name in self})

    @property
    def images(self) -> "SceneFiles":
        """The camera images that the set ships, under its scenes' names."""
        if missing := [name for name in self if name not in self.image_paths]:
            raise ValueError(
                f"{len(missing)} of {len(self)} scenes have no camera image, such as {missing[0]}; unpack the set's "
                "images into folders such as Valid_RGB, beside those of its cubes"
            )
        return SceneFiles(
            {name: self.image_paths[name] for name in self}, functools.partial(open_image, encoding="linear")
        )

    def map(self, function: Step) -> Self:
        """Return the set with a function applied to each cube as it is read."""
        return dataclasses.replace(self, steps=(*self.steps, function))

    def resample(self, wavelengths: Any, *, method: Method = "linear") -> Self:
        """Return the set on other wavelengths, as `spectra.resample` gives them."""
        return self.map(functools.partial(resample, wavelengths=wavelengths, method=method))

    def illuminate(self, illuminant: Any) -> Self:
        """Return the set lit, as by `spectra.illuminate`."""
        return self.map(functools.partial(illuminate, illuminant=illuminant))

    def sample(self, fraction: float, *, seed: int = 0) -> Self:
        """Return a random share of the scenes, and at least one. With one seed, a smaller share is part of a larger."""
        _checks.number(fraction, "fraction", 1e-9, 1)
        return dataclasses.replace(self, paths={name: self.paths[name] for name in sampled_names(self, fraction, seed)})


def open_scenes(
    folder: PathLike,
    *,
    split: str | None = None,
    track: str = "clean",
    wavelengths: Any = None,
    variable: str | None = None,
    divisor: float | None = None,
    axis: int | None = None,
    chunks: Any = None,
) -> SceneFiles:
    """List the scenes in a folder, without reading them.

    Parameters
    ----------
    folder : path
        A public dataset as it was downloaded, or any mix of what `open_cube` reads; other files are ignored.
        The path of one scene gives a set of one, and ``"CAVE"`` what `datasets.fetch` downloaded.
        A capture that lies beside its ``WHITEREF`` and ``DARKREF`` files is calibrated with them.
    split : {"train", "valid", "test"}, optional
        The part of the dataset to open. It is taken from a subfolder of that name or a list file if there is one, and
        otherwise from the published split. Failing both, ``"valid"`` is the last tenth of the names.
    track : {"clean", "realworld"}
        Which images of NTIRE 2018 and 2020 are the set's `images`.
    wavelengths, variable, divisor, axis, chunks
        As for `open_cube`, for every scene.

    Returns
    -------
    SceneFiles
        A mapping from name to cube, with `images`, `sample`, `resample`, `illuminate` and `map`.

    Examples
    --------
    >>> import numpy as np, scipy.io, spectra
    >>> from pathlib import Path
    >>> (folder := Path("scenes")).mkdir(exist_ok=True)
    >>> scipy.io.savemat(folder / "toys.mat", {"cube": np.ones((4, 5, 3)), "bands": [450, 550, 650]})
    >>> spectra.open_scenes(folder).resample([500, 600])["toys"].shape
    (4, 5, 2)
    """
    folder = existing((not Path(folder).exists() and fetched(str(folder))) or folder).absolute()
    if split is not None and (inner := layouts.subfolder_for(folder, split)):
        folder, split = inner, None
    paths = layouts.scene_paths(folder)
    if not paths:
        others = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and not entry.name.startswith("."))
        remedy = f"try one of its subfolders: {', '.join(others[:5])}" if others else "point to a folder that has some"
        raise ValueError(f"{folder} holds no scenes (folders of band images, or {', '.join(SUFFIXES)} files); {remedy}")
    if split is not None:
        total, paths = len(paths), {name: paths[name] for name in splits.split_names(folder, paths, split)}
        if not paths:
            raise ValueError(
                f"none of the {total} scenes in {folder} is in the split {split!r}; choose another, or none"
            )
    read = functools.partial(
        open_cube, wavelengths=wavelengths, variable=variable, divisor=divisor, axis=axis, chunks=chunks
    )
    return SceneFiles(
        paths, read, image_paths=layouts.image_paths(folder, track), captures=specim.captures_among(paths, folder)
    )
