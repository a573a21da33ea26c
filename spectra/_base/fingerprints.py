"""Digests that tell whether two runs were given the same things, in any process.

Data is known by its content, and our own functions and classes by their names and state. Anyone else's code is never
read: it has a `fingerprint` of its own, or is known by its `answer` to a probe. Stored runs are found by these digests,
so those of data and of our own classes must not change.
"""

import dataclasses
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj

from .._dispatch.arrays import to_host

_FIRST_HOMES = {
    "spectra._scenes.sets": "spectra._scenes",
    "spectra.cubes.cube": "spectra.cubes",
    "spectra.cubes.light": "spectra.light",
    "spectra.nn.training.recipes": "spectra.nn.recipes",
}
"""Stored work knows our classes and functions by the modules that first had them."""
_DEEPEST_WEIGHTS = 6  # attributes and containers, from a model down


class UnknownCodeError(TypeError):
    """Something cannot be told from another version of itself."""


def added_field(default: Any) -> Any:
    """Declare a dataclass's field that a release lacked. At its default it is no part of the identity."""
    return dataclasses.field(default=default, metadata={"added": True})


def identifying_fields(value: Any) -> dict[str, Any]:
    """Return the fields by which one of our dataclasses is known, so that a new field loses no stored work."""
    fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: own for field, own in fields if not (field.metadata.get("added") and own is field.default)}


def declared_fingerprint(value: Any) -> str | None:
    """Return the text that a value says stands for it. A wrapper that forwards attributes is not what it wraps."""
    text = value.fingerprint if inspect.getattr_static(value, "fingerprint", None) else None
    return text if isinstance(text, str) else None


def _module_of(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        return value.__globals__.get("__name__") or ""  # which `functools.wraps` does not copy
    return (isinstance(value, types.BuiltinFunctionType) and value.__module__) or type(value).__module__


def _is_foreign(value: Any) -> bool:
    package = _module_of(value).partition(".")[0]
    return package != "spectra" and package not in sys.stdlib_module_names


def _parts(value: Any) -> Any:
    """Return what makes a value what it is."""
    if isinstance(value, type):
        return [_FIRST_HOMES.get(value.__module__, value.__module__), value.__qualname__, ""]
    if (text := declared_fingerprint(value)) is not None:
        return [text]
    if isinstance(value, xr.DataArray):
        coords = {name: variable.values for name, variable in value.coords.variables.items()}
        return [value.dims, value.data, coords, value.attrs]
    if _is_foreign(value) and (callable(value) or isinstance(value, Mapping)):
        raise UnknownCodeError(f"{getattr(value, '__qualname__', type(value).__qualname__)} is not spectra's own")
    if is_array_api_obj(value):
        array = to_host(value)
        content = array.tolist() if array.dtype == object else array.ravel().view(np.uint8).data
        return [array.shape, str(array.dtype), content]
    match value:
        case dict():
            return [type(value), getattr(value, "__dict__", None), *value.items()]
        case list() | tuple():
            return value if type(value) in (list, tuple) else [type(value), getattr(value, "__dict__", None), *value]
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case types.FunctionType():
            defaults = value.__defaults__, value.__kwdefaults__
            return [
                value.__qualname__,
                *defaults,
                *_closure(value),
                _FIRST_HOMES.get(value.__module__, value.__module__),
                "",
            ]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [type(value), type(value), (value.func,), (value.func, value.args, value.keywords, None)]
    try:
        recipe = value.__reduce_ex__(4)  # what pickle would store
    except Exception as error:
        raise UnknownCodeError(f"a {type(value).__name__} hides its state") from error
    if isinstance(recipe, str):
        return [recipe, getattr(value, "__wrapped__", None)]
    if dataclasses.is_dataclass(value) and not _is_foreign(value):
        recipe = (*recipe[:2], identifying_fields(value), *recipe[3:])
    parts = (list(part) if isinstance(part, Iterator) else part for part in recipe[_is_foreign(value) :])
    return [type(value), *parts]


def _closure(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]


def _content_of(scenes: Mapping[Any, Any], name: Any) -> str:
    try:
        scene = scenes[name]
    except Exception:  # whoever uses the scene will say why it cannot be read
        return ""
    return fingerprint(scene)


def fingerprint(
    value: Any, *, probed: Iterable[tuple[Any, str]] = (), stand_in: Callable[[Any], Any] | None = None
) -> str:
    """Return a digest of data, of our own objects, and of whatever has a `fingerprint`.

    A set of scenes that others' code makes is read, one scene at a time. Any other code of theirs must be paired with
    a text in `probed`, or be described by `stand_in`. Otherwise `UnknownCodeError` is raised.
    """
    seen = {id(item): (item, text.encode()) for item, text in probed}

    def parts(item: Any) -> Any:
        try:
            return _parts(item)
        except UnknownCodeError:
            if isinstance(item, Mapping) and not callable(item):
                return [(name, _content_of(item, name)) for name in item]
            if stand_in is None:
                raise
            return [stand_in(item)]

    def digest(item: Any) -> bytes:
        if isinstance(item, bytes | memoryview):
            return hashlib.sha256(item).digest()
        if isinstance(item, float) and not isinstance(item, np.generic):
            item = float(item)  # a guessed divisor is a float of its own class
        if item is None or item is ... or type(item) in (str, int, float, complex, bool):
            return hashlib.sha256(repr(item).encode()).digest()
        if id(item) not in seen:
            seen[id(item)] = item, b"cycle"
            seen[id(item)] = item, hashlib.sha256(b"".join(map(digest, parts(item)))).digest()
        return seen[id(item)][1]

    return digest(value).hex()[:32]


def is_known(value: Any) -> bool:
    """Tell whether a value has a `fingerprint` with no probe and no stand-in."""
    try:
        fingerprint(value)
    except UnknownCodeError:
        return False
    return True


def _members(value: Any) -> list[Any]:
    if callable(getattr(type(value), "state_dict", None)):  # a torch module
        return list(value.state_dict().values())
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, type | types.ModuleType):
        return []
    if isinstance(value, xr.DataArray):
        return [value.data]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    held = [*_closure(value), value.__defaults__] if isinstance(value, types.FunctionType) else []
    if isinstance(value, functools.partial):
        held = [value.func, value.args, value.keywords]
    return [*held, *getattr(value, "__dict__", {}).values()]


def weights_digest(model: Any) -> str:
    """Return a digest of the floating-point arrays that a function or an object holds, torch's weights among them."""
    seen, level, arrays = dict[int, Any](), [model], []
    for _ in range(_DEEPEST_WEIGHTS):
        fresh = {id(value): value for value in level if id(value) not in seen and not np.isscalar(value)}
        seen |= fresh
        arrays += [value for value in fresh.values() if is_array_api_obj(value) and "float" in str(value.dtype)]
        level = [member for value in fresh.values() if not is_array_api_obj(value) for member in _members(value)]
    return fingerprint(arrays)


def answer(ask: Callable[[], Any]) -> Any:
    """Return what `ask` returns, if it does so twice alike. Otherwise raise `UnknownCodeError`, which says why."""
    try:
        digest = fingerprint(ask())  # at once, since the next call may use the same memory
        found = ask()
    except Exception as error:
        raise UnknownCodeError(f"it fails on a probe ({type(error).__name__}: {error})") from error
    if fingerprint(found) != digest:
        raise UnknownCodeError("it gives different answers to the same probe")
    return found
