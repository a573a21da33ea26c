"""Digests that tell whether two runs were given the same things, in any process."""

import dis
import functools
import hashlib
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj

from ._dispatch.arrays import to_host

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _library_version(module_name: str | None) -> Any:
    """Return what tells the versions of an installed module apart, whose names then stand for its code.

    Return None for a user's own module.
    """
    name = (module_name or "").partition(".")[0]
    if name == "spectra" or name in sys.stdlib_module_names:
        return ""
    path = getattr(sys.modules.get(module_name or ""), "__file__", None) or getattr(
        sys.modules.get(name), "__file__", None
    )
    return Path(path).stat().st_mtime_ns if path and name != "__main__" and path.startswith(_INSTALLED) else None


def _sources(module_name: str) -> Any:
    """Return the source of the whole package of a user's module, imported or not, or else a library's version."""
    name = module_name.partition(".")[0]
    known = name in ("", "__main__", "spectra", *sys.stdlib_module_names)
    spec = None if known else sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    if spec is None:
        return None
    files = [Path(spec.origin)] if spec.has_location and spec.origin else []
    if files and str(files[0]).startswith(_INSTALLED):
        return files[0].stat().st_mtime_ns
    files += sorted(file for folder in spec.submodule_search_locations or () for file in Path(folder).rglob("*.py"))
    return [file.read_bytes() for file in files]


def _all_code(code: types.CodeType) -> list[types.CodeType]:
    return [
        code,
        *(inner for const in code.co_consts if isinstance(const, types.CodeType) for inner in _all_code(const)),
    ]


def _function_parts(function: types.FunctionType) -> list[Any]:
    """Return a function's closure and, for a user's, its code and the globals, imports and settings that this names."""
    parts: list[Any] = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
    parts += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if (version := _library_version(function.__globals__.get("__name__"))) is not None:
        return [*parts, function.__module__, version]
    codes = _all_code(function.__code__)
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    parts += [function.__code__, vars(function)]
    parts += [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [part for part in parts if inspect.ismodule(part)]
    for module in modules:  # which grows, as in package.module.weights
        if _library_version(module.__name__) is None:
            members = [vars(module)[name] for name in names if name in vars(module)]
            modules += [member for member in members if inspect.ismodule(member) and member not in modules]
            parts += members
    imports = [step.argval for code in codes for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    parts += [_sources(name) for name in imports + [function.__globals__.get("__package__") or ""] * bool(imports)]
    if {"environ", "getenv"} & set(names):
        parts += [
            os.environ.get(const)
            for code in codes
            for const in code.co_consts
            if isinstance(const, str) and const.isidentifier()
        ]
    return parts


def _parts(value: Any) -> Any:
    """Return what makes a value what it is."""
    # A wrapper that forwards unknown attributes must not pass for what it wraps.
    if isinstance(getattr(value, "fingerprint", None), str) and inspect.getattr_static(value, "fingerprint", None):
        return [value.fingerprint]
    if isinstance(value, xr.DataArray):
        coords = {name: variable.values for name, variable in value.coords.variables.items()}
        return [value.dims, value.data, coords, value.attrs]
    if isinstance(value, type):
        if (version := _library_version(value.__module__)) is not None:
            return [value.__module__, value.__qualname__, version]
        members = {
            name: member
            for name, member in vars(value).items()
            if callable(member) or not name.startswith(("__", "_abc"))
        }
        return [value.__qualname__, value.__bases__, members]
    if is_array_api_obj(value):
        array = to_host(value)
        return [
            array.shape,
            str(array.dtype),
            array.tolist() if array.dtype == object else array.ravel().view(np.uint8).data,
        ]
    match value:
        case dict():
            return [type(value), getattr(value, "__dict__", None), *value.items()]
        case list() | tuple():
            return value if type(value) in (list, tuple) else [type(value), getattr(value, "__dict__", None), *value]
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case types.FunctionType():
            return _function_parts(value)
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.ModuleType():
            return [value.__name__, _sources(value.__name__)]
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
    if inspect.isfunction(getattr(value, "py_func", None)):  # compiled by Numba
        return [value.py_func]
    recipe = value.__reduce_ex__(4)  # what pickle would store
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe)]


def fingerprint(value: Any, *, with_files: bool = False) -> str:
    """Return a digest of data, and of the code and state of functions and objects. TypeError if some is hidden.

    Pickle's own bytes would not do: they hold only the name of a function, and the addresses of tensors.
    `with_files` adds the size and times of each file that a text or path in the value names, which it may read later.
    """
    seen: dict[int, tuple[Any, bytes]] = {}

    def digest(item: Any) -> bytes:
        if isinstance(item, bytes | memoryview):
            return hashlib.sha256(item).digest()
        if with_files and isinstance(item, str | Path) and os.path.isfile(item):  # noqa: PTH113 - takes any text
            status = Path(item).stat()
            return hashlib.sha256(
                repr((item, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
            ).digest()
        if item is None or item is ... or type(item) in (str, int, float, complex, bool):
            return hashlib.sha256(repr(item).encode()).digest()
        if id(item) not in seen:
            seen[id(item)] = item, b"cycle"
            seen[id(item)] = item, hashlib.sha256(b"".join(map(digest, _parts(item)))).digest()
        return seen[id(item)][1]

    return digest(value).hex()[:32]
