"""Keeping training scenes where patches can be cut from them quickly."""

import contextlib
import functools
import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import torch
from array_api_compat import array_namespace
from torch import Tensor

from ..._base.messages import option
from ..._dispatch.arrays import WITHOUT_FLOAT64, Array, upload
from ..._kernels.gathering import rows_of
from ..._kernels.padding import source_lines

HOST_BYTES = 2 << 30
"""The most that scenes take of the host's memory."""
_SHARE_OF_GPU = 0.45  # of its free memory, since joining the scenes needs as much again for a moment


@dataclass(frozen=True)
class Kept:
    """Where a scene's pixels lie, among all those on the device or in the file."""

    on_disk: bool
    first: int
    count: int


def _pixel_numbers(layouts: Array, sides: tuple[int, int], boundary: str) -> tuple[Array, Array | None]:
    """Return the (window, y, x) numbers of the windows' pixels, and which of them lie in darkness, if any can."""
    starts, sizes, strides, offsets = (layouts[:, :, index, None] for index in range(4))
    lines = source_lines(starts + array_namespace(layouts).arange(max(sides), device=layouts.device), sizes, boundary)
    numbers = lines.clip(min=0) * strides + offsets

    def crossed(values: Array) -> Array:
        return values[:, 0, : sides[0], None] + values[:, 1, None, : sides[1]]

    return crossed(numbers), crossed(lines < 0) if boundary == "constant" else None


def _darkened(windows: np.ndarray, dark: np.ndarray | None) -> np.ndarray:
    if dark is not None:
        windows[dark] = 0
    return windows


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        Path(path).unlink(missing_ok=True)


class SceneCache(contextlib.AbstractContextManager["SceneCache"]):
    """Holds scenes on the device while they fit, and the others in a file that has no name, and so outlives no run.

    Simulation needs float64, so for a device without it the scenes stay on the CPU. A cache that `is_shared` can be
    used and pickled after its ``with`` block, so its file has a name until the cache is collected.
    """

    def __init__(self, device: torch.device, folder: Path | None, *, is_shared: bool = False) -> None:
        self._is_shared = is_shared
        self._path: str | None = None
        self.device, self._folder = torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device, folder
        self._room = torch.cuda.mem_get_info(device)[0] * _SHARE_OF_GPU if device.type == "cuda" else HOST_BYTES
        self._file: IO[bytes] | None = None
        self._held: list[Tensor] = []
        self._counts, self._depth = {False: 0, True: 0}, 0

    def __exit__(self, kind: object, *_: object) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # on a full disk, closing fails as writing did
                self._file.close()
        if self._is_shared and not kind:
            self._file = None
            self._pixels  # noqa: B018 - joined now, and not once in each worker

    def put(self, values: np.ndarray) -> Kept:
        """Take a (y, x, depth) array, and return the handle for `take`. All scenes come before the first `take`."""
        pixels = np.require(values, np.float32, ["C", "W"]).reshape(-1, values.shape[-1])
        if on_disk := pixels.nbytes > self._room:
            self._write(pixels)
        else:
            self._room -= pixels.nbytes
            self._held.append(torch.from_numpy(pixels).to(self.device))
        kept = Kept(on_disk, self._counts[on_disk], len(pixels))
        self._counts[on_disk], self._depth = kept.first + kept.count, pixels.shape[1]
        return kept

    def _new_file(self) -> IO[bytes]:
        if not self._is_shared:
            return tempfile.TemporaryFile(dir=self._folder)
        descriptor, self._path = tempfile.mkstemp(prefix="spectra-scenes-", dir=self._folder)
        weakref.finalize(self, _remove, self._path, os.getpid())
        return os.fdopen(descriptor, "wb")

    def _write(self, pixels: np.ndarray) -> None:
        try:
            self._file = self._file or self._new_file()
            self._file.write(pixels.data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"the scenes that do not fit in memory cannot be kept in {self._folder or tempfile.gettempdir()} "
                f"({error.strerror}); name a folder with room for them as " + option("cache")
            ) from None

    @functools.cached_property
    def _pixels(self) -> Tensor:
        """All scenes on the device as one (pixels, depth) table, from which one launch cuts a whole batch."""
        pixels = torch.empty((self._counts[False], self._depth), dtype=torch.float32, device=self.device)
        for part in reversed(pixels.split([len(scene) for scene in self._held])):
            part.copy_(self._held.pop())
        torch.cuda.empty_cache()  # CuPy cannot use what torch keeps in reserve
        return pixels

    def _from_device(self, sources: list[Kept], layouts: np.ndarray, sides: tuple[int, int], boundary: str) -> Tensor:
        layouts[:, 0, 3] += [source.first for source in sources]
        if self._pixels.is_cpu:  # in NumPy, since torch's threads would spin against ours
            numbers, dark = _pixel_numbers(layouts, sides, boundary)
            windows = rows_of(self._pixels.numpy(), numbers.ravel()).reshape(*numbers.shape, -1)
            return torch.from_numpy(_darkened(windows, dark))
        numbers, dark = _pixel_numbers(upload(layouts, self._pixels), sides, boundary)
        windows = rows_of(self._pixels, numbers.flatten()).unflatten(0, numbers.shape)
        return windows if dark is None else windows.masked_fill_(dark[..., None], 0)

    def _from_disk(self, sources: list[Kept], layouts: np.ndarray, sides: tuple[int, int], boundary: str) -> Tensor:
        numbers, dark = _pixel_numbers(layouts, sides, boundary)
        windows = np.empty((*numbers.shape, self._depth), np.float32)
        for source, own, window in zip(sources, numbers, windows, strict=True):
            # Mapped for this patch alone: pages that stayed mapped would count as the process's memory.
            start, shape = source.first * self._depth * windows.itemsize, (source.count, self._depth)
            np.memmap(self._path or self._file, np.float32, "r", start, shape).take(own, 0, window, "clip")  # type: ignore[call-overload]
        return upload(_darkened(windows, dark), self._pixels)

    def upload(self, values: np.ndarray) -> Tensor:
        """Return values on the scenes' device, without waiting for it."""
        return upload(values, self._pixels)

    def take(self, sources: list[Kept], layouts: np.ndarray, sides: tuple[int, int], boundary: str) -> Tensor:
        """Return (window, y, x, depth) values, given each window's scene and its (window, 2, 4) layout.

        For y and for x, a layout has the window's first line, the scene's number of lines, and the stride and the
        offset that turn a line into its part of a pixel's number.
        """
        parts = []
        for on_disk, cut in ((False, self._from_device), (True, self._from_disk)):
            if own := [index for index, source in enumerate(sources) if source.on_disk == on_disk]:
                parts.append((own, cut([sources[index] for index in own], layouts[own], sides, boundary)))
        if len(parts) == 1:
            return parts[0][1]
        windows = self._pixels.new_empty((len(sources), *sides, self._depth))
        for own, part in parts:
            windows.index_copy_(0, self.upload(np.array(own)), part)
        return windows
