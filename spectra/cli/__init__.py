"""The command line. Commands import the library only once they run, so that help comes at once."""

import atexit
import gc
import sys
import warnings
from typing import Annotated, Any

import typer

import spectra

from . import audit, compare, cubes, lenses, models, photographs, simulate, studies, training
from .groups import with_groups
from .messages import in_flags
from .streams import tolerate_any_reader

_COMMANDS_BY_JOB: dict[str, list[Any]] = {
    "Get spectra from a photograph": [photographs.reconstruct],
    "Judge a method": [audit.audit, models.score, compare.compare, studies.study, simulate.metamer],
    "Train a network, or fit a simpler model": [training.train, models.fit],
    "Design a camera": [studies.design, simulate.capture, lenses.psf],
    "Work with spectral images (cubes)": [cubes.fetch, cubes.info, cubes.show, cubes.convert, cubes.calibrate],
}
_RARELY = 200

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for job, commands in _COMMANDS_BY_JOB.items():
    for command in commands:
        app.command(rich_help_panel=job)(with_groups(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(spectra.__version__)
        raise typer.Exit


@app.callback()
def _spectra(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Recover spectra from camera images, judge methods that do so, train networks and design cameras.

    A cube is an image with a whole spectrum at each pixel. A scene is a cube that is used for training or testing.

    To see a command's options and an example, run: spectra COMMAND --help
    """


def main() -> None:
    """Run a command. Bad input ends it with one message and status 1."""
    tolerate_any_reader()
    gc.set_threshold(*gc.get_threshold()[:2], _RARELY)  # full collections find nothing among the imported modules
    atexit.register(gc.freeze)
    try:
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        app(prog_name="spectra")
    except (ValueError, TypeError, OSError, MemoryError, ImportError, FloatingPointError) as error:
        print(f"error: {in_flags(error)}", file=sys.stderr)
        sys.exit(1)
