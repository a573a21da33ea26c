"""Writing one output for each input, and never over an input."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any


def refuse_overwriting(targets: Iterable[Path], inputs: Iterable[Path | str | None]) -> None:
    """Refuse targets that are inputs, or part of one."""
    from ..io.cubes import files_of

    sources = [file for path in inputs if path and Path(path).exists() for file in files_of(Path(path))]
    taken = {(status.st_dev, status.st_ino) for status in (file.stat() for file in sources)}
    for target in targets:
        touched = [target, *([target.with_suffix(".img")] if target.suffix.casefold() == ".hdr" else [])]
        touched += target.resolve().parents  # a scene may be a folder
        if any((path.stat().st_dev, path.stat().st_ino) in taken for path in touched if path.exists()):
            raise FileExistsError(f"{target} would overwrite an input or lie inside one; choose another --out")


def write_each(
    paths: Mapping[str, Path], out: Path, suffix: str, write: Callable[[str, Path], Any], *others: Path | str | None
) -> None:
    """Call ``write(name, target)`` for each input: to `out` if that is a file's name, or else into it as a folder."""
    from .._progress import progress_bar
    from .._scenes import naming
    from ..io.cubes import SUFFIXES
    from ..io.labelled import is_our_store

    is_file = bool(out.suffix) and (not out.is_dir() or is_our_store(out))
    if is_file and len(paths) > 1:
        raise ValueError(
            f"there are {len(paths)} inputs but --out {out} is one file; name a folder, and the kind with --format"
        )
    targets = {name: out if is_file else out / f"{name}.{suffix.lstrip('.')}" for name in paths}
    refuse_overwriting(targets.values(), [*paths.values(), *others])
    if (
        not is_file
        and f".{suffix.lstrip('.')}" in SUFFIXES
        and any(out.resolve() == path.resolve().parent for path in paths.values())
    ):
        raise FileExistsError(
            f"{out} holds the inputs, and would then have two scenes of each name; choose another --out"
        )
    if not is_file:
        out.mkdir(parents=True, exist_ok=True)
    with progress_bar("Writing", len(targets), None) as advance:
        for name, target in targets.items():
            with naming(name):
                write(name, target)
            advance()
    print(f"Wrote {out}" if is_file else f"Wrote {len(targets)} files in {out}")


def save_figure(figure: Any, target: Path) -> None:
    """Write a figure in the format that the file's ending names."""
    from ..io.files import atomic_from_memory

    with atomic_from_memory(target) as file:
        figure.savefig(file, format=target.suffix[1:] or None, dpi=130)
