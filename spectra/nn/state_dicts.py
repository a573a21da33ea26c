"""Finding the weights in a file that someone else's training script wrote."""

import collections
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from .._base._checks import MissingOptionError
from .._base.messages import option
from ..io.files import reading, require_small_archive

State = dict[str, Tensor]

BARE, USUAL = "", "state_dict"
"""The places of weights that are all that a file holds, and of those that the MST++ scripts save."""
_DEEPEST, _MOST_ENTRIES = 3, 100_000


class _Skipped:
    """Takes the place of a setting or a score that was saved beside the weights, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _PlainMapping:
    """Takes the place of a kind of dict, since PyTorch's safe loader fills only the plain kinds."""

    def __new__(cls, *_: Any) -> Any:
        return collections.OrderedDict()


_SKIPPED = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{kind}Path" for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")),
    *(f"builtins.{name}" for name in ("dict", "list", "int", "float", "range", "slice", "frozenset")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "types.SimpleNamespace"),
    *("datetime.datetime", "datetime.date", "datetime.timedelta", "torch.torch_version.TorchVersion"),
]
_STAND_INS: list[Any] = [(_Skipped, name) for name in _SKIPPED]
_STAND_INS += [(_PlainMapping, name) for name in ("collections.defaultdict", "easydict.EasyDict")]


def is_safetensors(path: Path) -> bool:
    """Tell this format from a pickle, whatever the file is called."""
    with reading(path, "a checkpoint"), path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _require_intact(stream: BinaryIO) -> None:
    """Compare the checksums that PyTorch writes, unless told not to, but never reads."""
    require_small_archive(stream)
    with zipfile.ZipFile(stream) as archive:
        if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
            raise ValueError(f"{damaged} in it does not match its checksum")


def _content(file: Path) -> Any:
    if is_safetensors(file):
        with reading(file, "a safetensors file"):
            return safetensors.torch.load_file(file)
    with reading(file, "a PyTorch checkpoint"), file.open("rb") as stream:
        if zipfile.is_zipfile(stream):
            _require_intact(stream)
        stream.seek(0)
        try:
            with torch.serialization.safe_globals(_STAND_INS):
                return torch.load(stream, weights_only=True, map_location="cpu")
        except pickle.UnpicklingError as error:  # PyTorch's own message suggests running the file's code
            found = re.search(r"GLOBAL (\S+)", str(error))
            raise ValueError(
                f"it holds {found[1] if found else 'more than tensors and plain values'}, and loading that could "
                "run code; save the network's state_dict() alone"
            ) from None


def _state_dicts(content: Any) -> Iterator[tuple[str, State]]:
    """Yield each group of named tensors and its place, such as ``model/ema``."""
    level, seen = [(BARE, content)], set()
    for _ in range(_DEEPEST + 1):
        inner = []
        for place, entry in level[:_MOST_ENTRIES]:
            if isinstance(entry, Mapping) and id(entry) not in seen:
                seen.add(id(entry))
                named = {key: value for key, value in entry.items() if isinstance(key, str)}
                if tensors := {key: value for key, value in named.items() if isinstance(value, Tensor)}:
                    yield place, tensors
                inner += [(f"{place}/{key}".removeprefix("/"), value) for key, value in named.items()]
        level = inner


def _unwrapped(state: State, likeness: Callable[[Iterable[str]], float]) -> State:
    """Drop what wrappers put before every name, such as DataParallel's ``module.``, as far as that helps."""
    choices = [state]
    while len(choices) <= _DEEPEST and len({key.partition(".")[0] for key in state}) == 1:
        choices.append(state := {key.partition(".")[2]: values for key, values in state.items()})
    return max(choices, key=likeness)


def _same(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(torch.equal(values, second[key]) for key, values in first.items())


def find_weights(file: Path, likeness: Callable[[Iterable[str]], float], wanted: str | None) -> tuple[str, State]:
    """Return the place and the tensors of the state dict whose names have the greatest `likeness`, from 0 to 1."""
    content = _content(file)
    found = {place: _unwrapped(state, likeness) for place, state in _state_dicts(content)}
    if not found:
        inside = f" under {', '.join(map(repr, list(content)[:8]))}" if isinstance(content, Mapping) and content else ""
        raise ValueError(f"{file} holds no state dict{inside}; save the network's state_dict()")
    if wanted is not None:
        if wanted not in found:
            raise ValueError(f"weights is {wanted!r}, but {file} has tensors only under {list(found)}; name one")
        return wanted, found[wanted]
    ranks = {place: (likeness(state), len(state)) for place, state in found.items()}
    best = max(ranks.values())
    first, *rivals = (place for place, rank in ranks.items() if rank == best)
    if USUAL in (first, *rivals):
        return USUAL, found[USUAL]
    if best[0] and not all(_same(found[first], found[rival]) for rival in rivals):
        raise MissingOptionError(
            f"{file} holds different weights under {', '.join(map(repr, (first, *rivals)))}; "
            "choose, as with " + option("weights", rivals[0])
        )
    return first, found[first]
