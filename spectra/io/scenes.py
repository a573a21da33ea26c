"""A folder of scenes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from .cubes import SUFFIXES, is_cube, open_cube, scene_name
from .files import PathLike, existing, signature


@dataclass(frozen=True, eq=False, repr=False)
class SceneFiles(Mapping[str, xr.DataArray]):
    """Scenes by name, each read when it is asked for and not kept."""

    paths: dict[str, Path]
    options: dict[str, Any]

    def __getitem__(self, name: str) -> xr.DataArray:
        return open_cube(self.paths[name], **self.options)

    def state_of(self, name: str) -> Any:
        """Return, without reading a scene, something that changes whenever it does."""
        options = {key: value for key, value in self.options.items() if key != "chunks"}
        return signature(self.paths[name]), options

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"<{len(self)} scenes: {', '.join(list(self)[:4])}{', ...' * (len(self) > 4)}>"


def open_scenes(
    folder: PathLike,
    *,
    split: str | None = None,
    wavelengths: Any = None,
    variable: str | None = None,
    divisor: float | None = None,
    axis: int | None = None,
    chunks: Any = None,
) -> Mapping[str, xr.DataArray]:
    """List the scenes in a folder, without reading them.

    Parameters
    ----------
    folder : path
        It may mix all that `open_cube` reads; other files are passed over. The path of one scene gives a set of one.
    split : str, optional
        Use the subfolder of this name, such as ``"train"``.
    wavelengths, variable, divisor, axis, chunks
        As for `open_cube`, for every scene.

    Returns
    -------
    Mapping of str to DataArray
        In order of name.

    Examples
    --------
    >>> import numpy as np, scipy.io, spectra
    >>> folder = getfixture("tmp_path")
    >>> scipy.io.savemat(folder / "toys.mat", {"cube": np.ones((4, 5, 3)), "bands": [450, 550, 650]})
    >>> spectra.open_scenes(folder)
    <1 scenes: toys>
    """
    folder = existing(folder if split is None else Path(folder) / split).absolute()
    entries = [folder] if folder.is_file() or is_cube(folder) else sorted(folder.iterdir())
    entries = [entry for entry in entries if entry == folder or not entry.name.startswith(".")]
    paths: dict[str, Path] = {}
    for path in filter(is_cube, entries):
        if (other := paths.setdefault(scene_name(path), path)) != path:
            raise ValueError(f"{other} and {path} would both be the scene {scene_name(path)!r}; rename one")
    if not paths:
        inner = [entry.name for entry in entries if entry.is_dir()]
        remedy = f"try one of its subfolders: {', '.join(inner[:5])}" if inner else "point to a folder that has some"
        raise ValueError(f"{folder} holds no scenes (CAVE folders or {', '.join(SUFFIXES)} files); {remedy}")
    return SceneFiles(
        paths, {"wavelengths": wavelengths, "variable": variable, "divisor": divisor, "axis": axis, "chunks": chunks}
    )
