"""Lets a test module that uses an extra in passing run its other tests on the base install.

With ``--without-extras``, a test module that imports an extra gets a placeholder, and a test that calls the
placeholder is skipped. The library's own imports are left alone, so it is tested as its users have it.
"""

import builtins
import importlib.util
from unittest import mock

import pytest

EXTRAS = {"torch", "safetensors", "optiland", "cupy", "lightning", "torchmetrics"}


class Placeholder:
    """Stands for a module that is not installed, or for anything in it."""

    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest probes a module's objects for fixtures and marks
            raise AttributeError(name)
        return self

    def __call__(self, *_arguments, **_options):
        raise ImportError("install the extra that this test uses")


def is_missing(error):
    """Tell whether an error asks for an extra. A bare import of one, where the library needs none, does not."""
    return isinstance(error, ImportError) and "install the extra" in str(error)


def allow_missing():
    """Give test modules placeholders for the extras, and return the function that undoes this."""
    if installed := sorted(filter(importlib.util.find_spec, EXTRAS)):
        raise pytest.UsageError(f"--without-extras tests the base install, but this one has {', '.join(installed)}")
    strict = builtins.__import__

    def lenient(name, globals=None, *rest, **options):
        try:
            return strict(name, globals, *rest, **options)
        except ImportError as error:
            if (globals or {}).get("__name__", "").startswith("tests.") and (error.name in EXTRAS or is_missing(error)):
                return Placeholder()
            raise

    patch = mock.patch.object(builtins, "__import__", lenient)
    patch.start()
    return patch.stop
