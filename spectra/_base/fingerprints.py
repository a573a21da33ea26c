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
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj

from .._dispatch.arrays import to_host

_FIRST_HOMES = {
    "spectra._scenes.sets": "spectra._scenes",
    "spectra.cubes.cube": "spectra.cubes",
    "spectra.cubes.light": "spectra.light",
    "spectra.evaluation.plan": "spectra.evaluation.trial",
    "spectra.nn.training.recipes": "spectra.nn.recipes",
}
"""Stored work knows our classes and functions by the modules that first had them."""
_DEEPEST = 8  # attributes and containers, from a model down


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
    """Return the text that a value says stands for it. A wrapper that forwards or copies it does not count."""
    text = value.fingerprint if inspect.getattr_static(value, "fingerprint", None) else None
    is_copied = text is getattr(inspect.getattr_static(value, "__wrapped__", None), "fingerprint", None)
    return text if isinstance(text, str) and not is_copied else None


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
    if _is_foreign(value) and (callable(value) or isinstance(value, Mapping) or hasattr(type(value), "predict")):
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
    """Return what a function or an object holds. The insides of Python's own objects, such as loggers, do not count."""
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, xr.DataArray):
        return [value.data]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        return [*_closure(value), value.__defaults__, value.__kwdefaults__, vars(value)]
    if callable(getattr(type(value), "state_dict", None)) and hasattr(value, "modules"):  # a torch module
        return [value.state_dict(), *([v for v in vars(layer).values() if np.isscalar(v)] for layer in value.modules())]
    is_pythons = _module_of(value).partition(".")[0] in sys.stdlib_module_names and "Namespace" not in str(type(value))
    return [] if is_pythons or isinstance(value, type) else list(getattr(value, "__dict__", {}).values())


def _held(holder: Any) -> dict[tuple[int, ...], str]:
    """Return a digest of each array, number and text that something holds, by its place among the `_members`."""
    seen, found, level = dict[int, Any](), dict[tuple[int, ...], str](), {(): holder}
    for _ in range(_DEEPEST):
        below: dict[Any, Any] = {}
        for place, value in level.items():
            if np.isscalar(value) or isinstance(value, PurePath):
                found[place] = repr(value)
            elif is_array_api_obj(value):
                found[place] = fingerprint(value, stand_in=repr)
            elif value is not None and id(value) not in seen:
                seen[id(value)], members = value, _members(value)
                found[place] = f"{len(members)} members"
                below |= {(*place, index): member for index, member in enumerate(members)}
        level = below
    return found


def weights_digest(model: Any) -> str:
    """Return a digest of the weights and the settings that a function or an object holds."""
    return fingerprint(list(_held(model).values()))


def probed_digest(holder: Any, ask: Callable[[], Any]) -> str:
    """Return a digest of someone else's code: of its `answer`, and of the weights and settings that it holds.

    What changes between two calls, such as a counter or a log, is no setting, and is left out.
    """
    states = []

    def ask_and_look() -> Any:
        found = ask()
        states.append(_held(holder))
        return found

    found = answer(ask_and_look)
    moving = {place for place, digest in states[1].items() if states[0].get(place) != digest}
    steady = [digest for place, digest in states[1].items() if not moving & {place[:n] for n in range(len(place) + 1)}]
    return fingerprint([found, steady])


def answer(ask: Callable[[], Any]) -> Any:
    """Return what `ask` returns, if it does so twice alike. Otherwise raise `UnknownCodeError`, which says why."""
    try:
        digest = fingerprint(ask())  # at once, since the next call may use the same memory
        found = ask()
    except Exception as error:
        raise UnknownCodeError(f"it fails on a test input ({type(error).__name__}: {error})") from error
    if fingerprint(found) != digest:
        raise UnknownCodeError("it gives different answers to the same test input")
    return found
