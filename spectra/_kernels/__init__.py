"""The arithmetic, on bare, eager arrays with bands last. Nothing here checks its input.

A kernel has an array form for any array library and, where that gains twofold, compiled loops for CPU and CUDA.
Formulas that both need are written once, as functions of a namespace.
"""

import importlib
from collections.abc import Callable
from typing import Any


def cuda_loop(module: str, name: str) -> Callable[..., Any]:
    """Return a function of a module in `on_cuda`, which needs CuPy and so is imported only once it is called."""

    def call(*arguments: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(f".on_cuda.{module}", __name__), name)(*arguments, **options)

    return call
