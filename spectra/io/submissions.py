"""The archive that the NTIRE 2022 challenge scores."""

import re
import zipfile
from pathlib import Path

from .._base import _checks
from .._base.progress import progress_bar
from .._scenes.sets import Scenes, checked_scene, naming, scene_names
from ..cubes import _grids
from ..scoring.protocols import PROTOCOLS
from .bands import VISIBLE
from .cubes import save_cube
from .files import PathLike, draft_of, writable

_MOST_BYTES = 500_000_000
_SCORED_SHAPE = (226, 256)


def _member_name(scene: object, is_cropped: bool) -> str:
    """Return the name that the challenge's own script gives a scene's file."""
    stem = re.sub(r"(_crop)?(\.(mat|jpg|png))?$", "", Path(str(scene)).name)
    return f"{stem}{'_crop' * is_cropped}.mat"


def write_submission(cubes: Scenes, path: PathLike, *, crop: bool = True) -> None:
    """Write reconstructions as an NTIRE 2022 submission: a zip of MATLAB v7.3 files, of at most 500 MB.

    Parameters
    ----------
    cubes : Mapping of str to DataArray
        On 400:10:700 nm, under the names of their images, such as ``"ARAD_1K_0951"``.
    path : path
        Ending in ``.zip``.
    crop : bool
        Keep only what is scored, which leaves out 128 pixels on each side. Fifty whole cubes exceed the limit.
        The names of cropped files end in ``_crop.mat``, as the challenge expects.

    Examples
    --------
    >>> import zipfile, spectra
    >>> (cube,) = spectra.datasets.generated_scenes(1, shape=(260, 270)).values()
    >>> spectra.write_submission({"ARAD_1K_0951": cube}, path := "submission.zip")
    >>> with zipfile.ZipFile(path) as archive:
    ...     archive.namelist()
    ['ARAD_1K_0951_crop.mat']
    """
    _checks.one_of(Path(path).suffix.casefold(), [".zip"], f"the ending of {path}")
    names, border = scene_names(cubes), PROTOCOLS["ntire2022"].border
    with (
        draft_of(writable(path)) as draft,
        draft.open("xb") as file,
        zipfile.ZipFile(file, "w") as archive,
        progress_bar("Writing", len(names), None) as advance,
    ):
        for name in names:
            with naming(name):
                cube = checked_scene(cubes[name]).astype("float32")
                _grids.require_same(cube.wavelength.values, "it", VISIBLE, "the challenge")
                if crop and min(cube.shape[:2]) <= 2 * border:
                    raise ValueError(
                        f"it has {cube.shape[:2]} pixels, too few to crop; pass whole cubes, or crop=False"
                    )
                member = _member_name(name, crop or cube.shape[:2] == _SCORED_SHAPE)
                if member in archive.namelist():
                    raise ValueError(f"an earlier scene is also saved as {member}; pass each scene once")
            save_cube(cube[border:-border, border:-border] if crop else cube, written := draft.with_name("cube.mat"))
            archive.write(written, member)
            if file.tell() > _MOST_BYTES:
                raise ValueError(
                    f"{path} would exceed the challenge's 500 MB at {name}; pass only its 50 scenes, with crop=True"
                )
            advance()
