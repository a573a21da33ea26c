"""The command line. Commands import the library only once they run, so that help comes at once."""

import codecs
import io
import sys
import warnings
from typing import Annotated

import typer

import spectra

from . import audit, compare, cubes, lenses, models, photographs, simulate, studies, training
from .groups import with_groups
from .messages import in_flags, in_plain_letters

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    photographs.reconstruct,
    audit.audit,
    cubes.info,
    cubes.show,
    cubes.convert,
    cubes.calibrate,
    simulate.capture,
    simulate.metamer,
    lenses.psf,
    models.fit,
    training.train,
    models.score,
    compare.compare,
    studies.study,
    studies.design,
    cubes.fetch,
):
    app.command()(with_groups(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(spectra.__version__)
        raise typer.Exit


@app.callback()
def _spectra(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Simulate cameras, build metamers and audit spectral reconstruction methods."""


def main() -> None:
    """Run a command. Bad input ends it with one message and status 1."""
    codecs.register_error("spectra", in_plain_letters)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spectra")
    try:
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        app(prog_name="spectra")
    except (ValueError, TypeError, OSError, MemoryError, ImportError, FloatingPointError) as error:
        print(f"error: {in_flags(error)}", file=sys.stderr)
        sys.exit(1)
