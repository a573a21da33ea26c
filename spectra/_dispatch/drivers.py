"""Choosing between a kernel's compiled loops and its array form, by where the arrays are."""

import contextlib
import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_cupy_array, is_torch_array

from .arrays import Array, is_traced, needs_gradient, to_host
from .simd.compiled import IS_COMPILER_OFF

Kernel = Callable[..., Any]

DEVICES = ("cpu", "cuda")

_MAY_COMPILE = ContextVar("may_compile", default=not IS_COMPILER_OFF)


@contextlib.contextmanager
def without_compiling() -> Iterator[None]:
    """Use the array forms on the CPU, for a job that takes less time than compiling its loops would."""
    token = _MAY_COMPILE.set(False)
    try:
        yield
    finally:
        _MAY_COMPILE.reset(token)


@functools.cache
def _has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def _place(value: Any) -> str | None:
    """Return the device on which a compiled loop can take a value, or None if none can."""
    if isinstance(value, np.ndarray | np.generic) or not is_array_api_obj(value):
        return "cpu"
    if is_torch_array(value):
        from . import autograd

        return value.device.type if autograd.is_plain(value) else None
    return "cuda" if is_cupy_array(value) else None


def _with_tensors_as(view: Callable[[Array], Array], loop: Kernel, arguments: Any, options: dict[str, Any]) -> Any:
    """Call a loop with views of any tensors, and return a tensor if the first argument is one."""

    def plain(value: Any) -> Any:
        return view(value) if is_torch_array(value) else value

    result = loop(*map(plain, arguments), **{name: plain(value) for name, value in options.items()})
    if result is NotImplemented or result is None or not is_torch_array(arguments[0]):
        return result
    wrap = array_namespace(arguments[0]).from_dlpack
    if not isinstance(result, tuple):
        return wrap(result)
    return tuple(wrap(part) if hasattr(part, "__dlpack__") else part for part in result)


def _with_backward_loops(on_cpu: Kernel, backward: Mapping[str, Kernel], array_form: Kernel, named: Any) -> Any:
    """Call a loop with named arguments, as one step of autograd."""
    from . import autograd

    names = [name for name, value in named.items() if is_torch_array(value)]
    constants = {name: value for name, value in named.items() if name not in names}

    def on(tensors: Any) -> dict[str, Any]:
        return constants | dict(zip(names, tensors, strict=True))

    passes = autograd.Passes(
        lambda *tensors: _with_tensors_as(to_host, lambda _, **views: on_cpu(**views), tensors[:1], on(tensors)),
        lambda index, gradient, *tensors: _with_tensors_as(to_host, backward[names[index]], [gradient], on(tensors)),
        lambda *tensors: array_form(**on(tensors)),
    )
    return autograd.Looped.apply(passes, *(named[name] for name in names))


def accelerated(on_cpu: Kernel | None, on_cuda: Kernel | None = None, **backward: Kernel) -> Callable[[Kernel], Kernel]:
    """Send calls to a compiled loop, without a copy, when the arrays are on its device.

    Tensors that need a gradient go there only on the CPU, and only if `backward` has a loop under each one's name.
    That takes the result's gradient and then the kernel's arguments, and returns the tensor's gradient.
    The decorated array form serves all other calls, and stays at hand as ``__wrapped__``.
    """

    def decorate(array_form: Kernel) -> Kernel:
        parameters = list(inspect.signature(array_form).parameters)

        @functools.wraps(array_form)
        def dispatch(*arguments: Any, **options: Any) -> Any:
            if is_traced(arguments[0]):
                return array_form(*arguments, **options)
            named = dict(zip(parameters, arguments, strict=False)) | options
            may_compile = _MAY_COMPILE.get()
            places = {_place(value) for value in named.values()}
            if followed := [name for name, value in named.items() if needs_gradient(value)]:
                served = places == {"cpu"} and is_torch_array(arguments[0]) and set(followed) <= set(backward)
                if on_cpu and may_compile and served:
                    return _with_backward_loops(on_cpu, backward, array_form, named)
                return array_form(*arguments, **options)
            if on_cpu and may_compile and places == {"cpu"}:
                return _with_tensors_as(to_host, on_cpu, arguments, options)
            if on_cuda and _place(arguments[0]) == "cuda" and places <= set(DEVICES) and _has_cupy():
                from . import cuda

                with cuda.context_of(arguments[0]):
                    result = _with_tensors_as(cuda.from_tensor, on_cuda, arguments, options)
                if result is not NotImplemented:
                    return result
            return array_form(*arguments, **options)

        return dispatch

    return decorate


def mover_to(device: str) -> Callable[[Array], Array]:
    """Return the function that puts an array on one of `DEVICES`, if that is at hand."""
    if device == "cpu":
        return to_host
    if not _has_cupy():
        raise ValueError(
            "device is 'cuda', which needs CuPy; install the extra, as with pip install '.[cuda]' for CUDA 13 "
            "or '.[cuda12]' for CUDA 12"
        )
    from . import cuda

    cuda.require_device()
    return cuda.to_device


@contextlib.contextmanager
def explaining_exhaustion(data: Array) -> Iterator[None]:
    """Say how to chunk, if a GPU runs out of memory while working on `data`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if type(error).__name__ != "OutOfMemoryError":  # CuPy's and torch's, without importing either
            raise
        message = (
            f"the GPU ran out of memory for an array of shape {tuple(data.shape)}; pass fewer images at a time, or "
            "chunk a labelled cube with cube.chunk(y=512, x=512) so that Dask takes a piece at a time"
        )
        raise (MemoryError if isinstance(error, MemoryError) else type(error))(message) from error
