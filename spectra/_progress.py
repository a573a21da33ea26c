"""Progress bars for long work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Iterable[T], description: str, total: int, show: bool | None) -> Iterator[T]:
    """Yield the items under a bar on standard error. By default it shows only where a person is watching."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if not (screen.is_terminal or screen.is_jupyter if show is None else show):
        yield from items
        return
    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=screen) as bar:
        yield from bar.track(items, total=total, description=description)
