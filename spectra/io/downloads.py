"""Fetching the data that may be fetched, only when asked."""

import os
import zipfile
from pathlib import Path
from typing import Any

from .._base import _checks
from .._base.messages import option
from .drafts import draft_folder
from .files import PathLike, draft_of, made_folder, reading, require_small_archive

_FU_ET_AL = (
    "https://raw.githubusercontent.com/vccimaging/OpticsAwareHSI-Analysis/e6fd100689e1bd406b7466ef4f45a488ec4bb19b"
)

SOURCES = {
    "cave": ("https://cave.cs.columbia.edu/old/databases/multispectral/zip/complete_ms_data.zip", None),
    "basler": (
        f"{_FU_ET_AL}/resources/A2a5320-23ucBAS_gain.npz",
        "16d87f9f0ec114a3ffb7a934f8c8e1edc2c7df834487e729acdc14db99dbdd0a",
    ),
}
ELSEWHERE = {
    "arad-1k": "https://github.com/boazarad/ARAD_1K",
    "ntire 2020": "https://competitions.codalab.org/competitions/22225",
    "ntire 2018": "http://icvl.cs.bgu.ac.il/ntire-2018/",
    "icvl": "https://icvl.cs.bgu.ac.il/pages/researches/hyperspectral-imaging.html",
    "kaust": "https://hdl.handle.net/10754/670368",
    "harvard": "https://vision.seas.harvard.edu/hyperspec/download.html",
    "kaist": "https://vclab.kaist.ac.kr/siggraphasia2017p1/kaistdataset.html",
    "nus": "https://cvil.eecs.yorku.ca/projects/public_html/spectral_reconstruction/",
}


def _place(name: str, cache: PathLike | None) -> Path:
    import pooch

    folder = Path(cache or os.environ.get("SPECTRA_CACHE") or pooch.os_cache("spectra")).expanduser()
    return folder / ("cave" if name == "cave" else SOURCES[name][0].rpartition("/")[2])


def _refuse_others(name: str) -> None:
    if name.casefold() in ELSEWHERE:
        raise FileNotFoundError(
            f"{name} cannot be downloaded automatically; get it from {ELSEWHERE[name.casefold()]}, and open its folder"
        )


def fetched(name: str) -> Path | None:
    """Return where a download by this name lies, or None if the name is no dataset's. Nothing is fetched."""
    _refuse_others(name)
    if name.casefold() not in SOURCES:
        return None
    if not (place := _place(name.casefold(), None)).exists():
        raise FileNotFoundError(
            f"{name} has not been downloaded; run spectra.datasets.fetch({name!r}), or: spectra fetch {name}"
        )
    return place


class _Bar:
    """Rich's progress bar, as pooch expects one."""

    def __init__(self, progress: Any, name: str) -> None:
        self._progress, self._task, self.total = progress, progress.add_task(name), 0

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)


def _download(address: str, checksum: str | None, file: Path, name: str) -> None:
    import pooch
    from rich import console, progress

    screen = console.Console(stderr=True)
    with progress.Progress(console=screen, disable=not screen.is_terminal) as bar:
        downloader = pooch.HTTPDownloader(progressbar=_Bar(bar, name))
        pooch.retrieve(address, checksum, file.name, file.parent, downloader=downloader)


def _unpack(archive: Path, target: Path) -> None:
    with draft_of(target) as draft, reading(archive, "a zip archive"), zipfile.ZipFile(archive) as content:
        require_small_archive(archive)
        content.extractall(draft)  # which keeps every name inside the folder, and makes no links


def fetch(name: str, *, cache: PathLike | None = None, url: str | None = None) -> Path:
    """Download the CAVE set or the response of NTIRE 2022's Basler camera, unless it is in the cache already.

    Parameters
    ----------
    name : {"CAVE", "Basler"}
        For another public dataset, the error says where to get it. CAVE is for research use, and has no known
        checksum; the response's is verified.
    cache : path, optional
        By default the folder that ``SPECTRA_CACHE`` names, or else the user's cache folder.
    url : str, optional
        A mirror.

    Returns
    -------
    Path
        For `open_scenes` or `open_response`. From the default cache, ``open_scenes("CAVE")`` finds it too.

    Examples
    --------
    >>> import spectra
    >>> import os
    >>> os.makedirs("downloads/cave", exist_ok=True)  # as if fetched before
    >>> spectra.datasets.fetch("CAVE", cache="downloads").name
    'cave'
    """
    import pooch

    _refuse_others(name)
    _checks.one_of(name := name.casefold(), SOURCES, "name")
    (address, checksum), target = SOURCES[name], _place(name, cache)
    if target.exists():
        if not (target.is_file() and pooch.file_hash(target) == checksum if checksum else target.is_dir()):
            raise FileExistsError(
                f"{target} already exists, and is not what would be downloaded; move it away, or choose another "
                + option("cache")
            )
        return target
    file = made_folder(target.parent) / address.rpartition("/")[2]
    with draft_folder(target) as folder:
        if not file.is_file():  # an archive that the user put there is used, and stays
            _download(url or address, checksum, file := folder / file.name, name)
        if name == "cave":
            _unpack(file, target)
        else:
            file.replace(target)
    return target
