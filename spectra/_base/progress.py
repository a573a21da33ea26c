"""Progress bars for long work."""

import contextlib
from collections.abc import Callable, Iterator

from .._dispatch.tasks import followed


@contextlib.contextmanager
def progress_bar(description: str, total: int, show: bool | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield the function that advances a bar, and may retitle it. By default it shows only where a person watches."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    if not (screen.is_terminal or screen.is_jupyter if show is None else show):
        yield lambda _text=None: None
        return
    columns = "{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, progress.TimeRemainingColumn(), console=screen) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda text=None: bar.update(task, advance=1, description=text)


@contextlib.contextmanager
def writing_bar(description: str) -> Iterator[None]:
    """Show, in hundredths, how far a lazy array has been computed and written."""
    with progress_bar(description, 100, None) as advance, followed(advance, 100):
        yield
