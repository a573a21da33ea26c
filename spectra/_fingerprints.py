"""Digests that tell whether two runs were given the same things, in any process."""

import functools
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj

from ._dispatch.arrays import to_host

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _library_version(module_name: str | None) -> str | None:
    """Return the version of an installed library, whose names stand for its code; None for a user's own module."""
    name = (module_name or "").partition(".")[0]
    module = sys.modules.get(name)
    path = getattr(module, "__file__", None) or ""
    if name == "spectra" or name in sys.stdlib_module_names or (name != "__main__" and path.startswith(_INSTALLED)):
        return str(getattr(module, "__version__", ""))
    return None


def _names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names_in(constant))]


def _function_parts(function: types.FunctionType) -> list[Any]:
    """Return a function's closure and, for a user's, its code and the globals that this names."""
    parts: list[Any] = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
    parts += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if (version := _library_version(function.__globals__.get("__name__"))) is not None:
        return [*parts, function.__module__, version]
    names = _names_in(function.__code__)
    parts += [function.__code__, *(function.__globals__[name] for name in names if name in function.__globals__)]
    modules = [part for part in parts if inspect.ismodule(part) and _library_version(part.__name__) is None]
    return parts + [vars(module)[name] for module in modules for name in names if name in vars(module)]


def _parts(value: Any) -> Any:
    """Return what makes a value what it is."""
    if isinstance(getattr(value, "fingerprint", None), str):
        return [value.fingerprint]
    if isinstance(value, xr.DataArray):
        coords = {name: variable.values for name, variable in value.coords.variables.items()}
        return [value.dims, value.data, coords, value.attrs]
    if isinstance(value, type):
        if (version := _library_version(value.__module__)) is not None:
            return [value.__module__, value.__qualname__, version]
        members = {name: member for name, member in vars(value).items() if callable(member) or name[0] != "_"}
        return [value.__qualname__, value.__bases__, members]
    if is_array_api_obj(value):
        array = to_host(value)
        return [
            array.shape,
            str(array.dtype),
            array.tolist() if array.dtype == object else np.ascontiguousarray(array).data,
        ]
    match value:
        case dict():
            return [type(value), *value.items()]
        case list() | tuple():
            return value
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case types.FunctionType():
            return _function_parts(value)
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.ModuleType():
            return [value.__name__, _library_version(value.__name__)]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case functools.cached_property():
            return [value.func]
        case types.MemberDescriptorType() | np.ufunc():
            return [value.__name__]
    recipe = value.__reduce_ex__(4)  # what pickle would store
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe)]


def fingerprint(value: Any) -> str:
    """Return a digest of data, and of the code and state of functions and objects. TypeError if some is hidden.

    Pickle's own bytes would not do: they hold only the name of a function, and the addresses of tensors.
    """
    seen: dict[int, tuple[Any, bytes]] = {}

    def digest(item: Any) -> bytes:
        if isinstance(item, bytes | memoryview):
            return hashlib.sha256(item).digest()
        if item is None or item is ... or type(item) in (str, int, float, complex, bool):
            return hashlib.sha256(repr(item).encode()).digest()
        if id(item) not in seen:
            seen[id(item)] = item, b"cycle"
            seen[id(item)] = item, hashlib.sha256(b"".join(map(digest, _parts(item)))).digest()
        return seen[id(item)][1]

    return digest(value).hex()[:32]
