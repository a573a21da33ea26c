"""Numba's settings, and its cache on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from ..upstream import reference_counting

IS_COMPILER_OFF = bool(numba.config.DISABLE_JIT)
"""Whether ``NUMBA_DISABLE_JIT`` is set. Loops cannot run as Python, so the array forms then serve."""

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


@functools.cache
def cpu_has(feature: str) -> bool:
    """Tell whether this processor has some instructions, by LLVM's name for them."""
    return bool(llvmlite.binding.get_host_cpu_features().get(feature))


def helper(function: Callable[..., Any], *, inline: bool = True, allocates: bool = False) -> Any:
    """Compile a function that only compiled code calls. Unless it `allocates`, it counts no references."""
    return numba.njit(
        function,
        forceinline=inline,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **_OPTIONS,
        **reference_counting(allocates),
    )


def macro(function: Callable[..., Any]) -> Any:
    """Paste a short function into compiled code. As a `helper`, all that it calls would be optimised once more."""
    return numba.njit(function, inline="always")


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parents[2]
    sources = sorted([*package.glob("_dispatch/**/*.py"), *package.glob("_kernels/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _numba_type(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 4:
        # One compiled loop serves stacks of every memory layout.
        return numba.types.Array(numba.from_dtype(value.dtype), 4, "A")
    return numba.typeof(value)


def as_written(function: Callable[..., Any]) -> Any:
    """Stand in for `helper` where a formula made of several functions runs on whole arrays."""
    return function


def loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and keep the machine code on disk.

    Arrays other than four-dimensional stacks must be C-contiguous.
    """
    # Numba notices edits to a loop's own file only, not to the helpers it calls.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        dispatcher = numba.njit(function, cache=True, no_cfunc_wrapper=True, **_OPTIONS)
    except RuntimeError:  # no folder can be written
        dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        key = tuple([getattr(value, "dtype", type(value)) for value in arguments])
        if key not in entry_points:
            entry_points[key] = dispatcher.compile(tuple(map(_numba_type, arguments)))
        return entry_points[key](*arguments)

    return call
