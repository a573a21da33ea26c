"""Writing outputs, and never over an input or over a file that the user did not name."""

import contextlib
import contextvars
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_UNNAMED = "spectra, without --out"  # as a writer in the working folder's ledger


@dataclasses.dataclass(frozen=True)
class _Inputs:
    """What the running command reads."""

    members: list[Path]
    """Of its sets of scenes and images."""
    others: list[Path]


_inputs = contextvars.ContextVar[_Inputs]("inputs")


@contextlib.contextmanager
def protecting(arguments: Iterable[Any]) -> Iterator[None]:
    """Run a command, whose inputs are the files that these arguments name and all that it passes to `protect`."""
    values = [value for given in arguments for value in (given if isinstance(given, list | tuple) else [given])]
    paths = [os.path.expanduser(value) for value in values if isinstance(value, str | Path)]  # noqa: PTH111 - any text
    token = _inputs.set(_Inputs([], list(map(Path, filter(os.path.isfile, paths)))))
    try:
        yield
    finally:
        _inputs.reset(token)


def protect_files(paths: Iterable[Path]) -> None:
    """Count some files or folders among the inputs of the command."""
    _inputs.get().others.extend(paths)


def protect(scenes: Any) -> Any:
    """Return a set of scenes or images, whose files are from now on inputs of the command."""
    _inputs.get().members.extend(scenes.paths.values())
    protect_files(scenes.image_paths.values())
    protect_files(path for name in scenes for path in scenes.sources_of(name)[1:])
    return scenes


def refuse_overwriting(targets: Iterable[Path | None]) -> None:
    """Refuse targets that are inputs of the command, or part of one."""
    from ..io.cubes import files_of

    inputs = _inputs.get()
    sources = [file for path in (*inputs.members, *inputs.others) if path.exists() for file in files_of(path)]
    taken = {(status.st_dev, status.st_ino) for status in (file.stat() for file in sources)}
    for target in (target.expanduser() for target in targets if target):
        touched = [target, *([target.with_suffix(".img")] if target.suffix.casefold() == ".hdr" else [])]
        touched += target.resolve().parents  # a scene may be a folder
        if any((path.stat().st_dev, path.stat().st_ino) in taken for path in touched if path.exists()):
            raise FileExistsError(f"{target} would overwrite an input or lie inside one; choose another --out")


def refuse_among(folder: Path, consequence: str) -> None:
    """Refuse a folder of the command's scenes or images as the place for files that would be taken for more."""
    if any(folder.expanduser().resolve() == path.resolve().parent for path in _inputs.get().members):
        raise FileExistsError(f"{folder} holds the inputs, and would then {consequence}; choose another --out")


def unnamed_output(name: str) -> Path:
    """Return the output for a command without --out, unless a file is there that `record_unnamed` did not see."""
    from ..io.ledger import Ledger

    if not Ledger(Path(), _UNNAMED).may_write(path := Path(name)):
        raise FileExistsError(
            f"{path} would be replaced, but this command has no record of writing it, or it has changed since; "
            "move it away, or name the output with --out"
        )
    return path


def record_unnamed(path: Path) -> None:
    """Note an `unnamed_output` as it was just written, so that the next may replace it."""
    from ..io.ledger import Ledger

    Ledger(Path(), _UNNAMED).enter(path)


def planned_targets(paths: Mapping[str, Path], out: Path, suffix: str) -> tuple[dict[str, Path], bool]:
    """Return each input's output, and whether that is `out` itself. Otherwise `out` is their folder, and is made."""
    from ..io.cubes import SUFFIXES
    from ..io.files import made_folder
    from ..io.labelled import is_our_store

    out = out.expanduser()
    is_file = bool(out.suffix) and (not out.is_dir() or is_our_store(out))
    if is_file and len(paths) > 1:
        raise ValueError(
            f"there are {len(paths)} inputs but --out {out} is one file; name a folder, and the kind with --format"
        )
    targets = {name: out if is_file else out / f"{name}.{suffix.lstrip('.')}" for name in paths}
    refuse_overwriting(targets.values())
    if not is_file and f".{suffix.lstrip('.')}" in SUFFIXES:
        refuse_among(out, "have two scenes of each name")
    if not is_file:
        made_folder(out)
    return targets, is_file


def write_each(
    paths: Mapping[str, Path], out: Path, suffix: str, write: Callable[[str, Path], Any], command: str
) -> None:
    """Call ``write(name, target)`` for each input: to `out` if that is a file's name, or else into it as a folder."""
    from .._base.progress import progress_bar
    from .._scenes.sets import naming
    from ..io.ledger import Ledger

    targets, is_file = planned_targets(paths, out := out.expanduser(), suffix)
    if ledger := None if is_file else Ledger(out, f"spectra {command}"):
        ledger.require_writable(targets.values())
    with progress_bar("Writing", len(targets), None) as advance:
        for name, target in targets.items():
            with naming(name):
                write(name, target)
            if ledger:
                ledger.enter(target)
            advance()
    print(f"Wrote {out}" if is_file else f"Wrote {len(targets)} files in {out}")


def save_figure(figure: Any, target: Path) -> None:
    """Write a figure in the format that the file's ending names."""
    from ..io.files import atomic_from_memory

    with atomic_from_memory(target) as file:
        figure.savefig(file, format=target.suffix[1:] or None, dpi=130)
