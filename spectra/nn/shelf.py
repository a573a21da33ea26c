"""Keeping training scenes where patches can be cut from them quickly."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import torch
from torch import Tensor

HOST_BYTES = 2 << 30
"""The most that scenes take of the host's memory."""


@dataclass(frozen=True)
class _OnDisk:
    offset: int
    shape: tuple[int, int]


Kept: TypeAlias = Tensor | _OnDisk


class Shelf(contextlib.AbstractContextManager["Shelf"]):
    """Holds scenes on the device while they fit, and the others in a file that has no name, and so outlives no run."""

    def __init__(self, device: torch.device, folder: Path | None) -> None:
        self.device, self._folder = device, folder
        self._room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else HOST_BYTES
        self._file: IO[bytes] | None = None

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # on a full disk, closing fails as writing did
                self._file.close()

    def put(self, values: np.ndarray) -> Kept:
        """Take a (y, x, depth) array, and return the handle for `take`."""
        pixels = np.require(values, np.float32, ["C", "W"]).reshape(-1, values.shape[-1])
        if pixels.nbytes <= self._room:
            self._room -= pixels.nbytes
            return torch.from_numpy(pixels).to(self.device)
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            kept = _OnDisk(self._file.seek(0, 2), pixels.shape)
            self._file.write(pixels.data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"the scenes that do not fit in memory cannot be kept in {self._folder or tempfile.gettempdir()} "
                f"({error.strerror}); name a folder with room for them as cache="
            ) from None
        return kept

    def take(self, sources: list[Kept], places: np.ndarray) -> Tensor:
        """Return (patch, y, x, depth) values, given each patch's scene and the (patch, y, x) numbers of its pixels."""
        indices = torch.from_numpy(places).to(self.device).flatten(1)
        patches = torch.empty((*indices.shape, sources[0].shape[1]), dtype=torch.float32, device=self.device)
        for source, on_host, on_device, patch in zip(sources, places, indices, patches, strict=True):
            if isinstance(source, _OnDisk):
                # Mapped for this patch alone: pages that stayed mapped would count as the process's memory.
                pixels = np.memmap(self._file, np.float32, "r", source.offset, source.shape)  # type: ignore[call-overload]
                patch.copy_(torch.from_numpy(np.asarray(pixels).take(on_host.ravel(), axis=0)))
            else:
                torch.index_select(source, 0, on_device, out=patch)
        return patches.unflatten(1, places.shape[1:])
