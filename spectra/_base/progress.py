"""Progress bars for long work."""

import contextlib
from collections.abc import Callable, Iterator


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
