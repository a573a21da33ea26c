"""The file format of our checkpoints, which docs/formats.md describes."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
import xarray as xr
from torch import Tensor

from ..io.files import PathLike, atomic, reading, require_version
from ..models.storage import plain

LAST, BEST, RESULT = "last.safetensors", "best.safetensors", "model.safetensors"
KIND = "a network saved by spectra"
FACTS = "scaling", "multiple", "training", "light"
"""The fields of a `Network` that stand in the header as they are, beside its name."""
_FORMAT, _VERSION = "spectra-network", 1


def within(tensors: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries under a prefix, without it."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}


def under(prefix: str, tensors: Mapping[Any, Any]) -> dict[str, Any]:
    """Return entries with a prefix on their names."""
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of the header, and of each tensor's name, type, shape and bytes."""
    crc = zlib.crc32(header.encode())
    for name, values in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {values.dtype} {list(values.shape)}".encode(), crc)
        crc = zlib.crc32(values.reshape(-1).view(torch.uint8).numpy().data, crc) if values.numel() else crc
    return f"{crc:08x}"


def _write_in_order(file: BinaryIO, content: bytes) -> None:
    """Sort the metadata, which safetensors shuffles, so that one model always gives the same bytes."""
    end = 8 + int.from_bytes(content[:8], "little")
    index = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    index += b" " * (-len(index) % 8)
    file.writelines([len(index).to_bytes(8, "little"), index, memoryview(content)[end:]])


def write_checkpoint(path: PathLike, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write a header of plain values, and tensors from any device."""
    # Copied, since the format takes neither tied weights nor another layout.
    tensors = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **header}, default=plain)
    content = safetensors.torch.save(tensors, {"spectra": text, "checksum": _checksum(text, tensors)})
    with atomic(path) as file:
        _write_in_order(file, content)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors of one of our checkpoints."""
    with reading(path, KIND), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    text = metadata.get("spectra", "{}")
    # The first release wrote the header alone. Any other entry calls for a checksum, whose own name may be damaged.
    if metadata.keys() - {"spectra", "format"} and metadata.get("checksum") != _checksum(text, tensors):
        raise ValueError(f"{path} is damaged: it does not match its checksum; copy it again, or use another checkpoint")
    with reading(path, KIND):
        if (header := json.loads(text)).get("format") != _FORMAT:
            raise ValueError("it has no header written by spectra")
    require_version(path, header, _VERSION)
    return header, tensors


def history_in(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> xr.Dataset | None:
    """Return the history that a checkpoint holds, if any."""
    if not (layout := header["history"]):
        return None
    variables = {name: (dims, tensors[f"history.{name}"].numpy()) for name, dims in layout["dims"].items()}
    return xr.Dataset(variables, attrs=layout["attrs"])
