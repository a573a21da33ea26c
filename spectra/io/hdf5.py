"""HDF5, which is also what a MATLAB v7.3 file is."""

import io
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import imagecodecs
import numpy as np

from .._dispatch.threads import in_spans
from .._dispatch.upstream import hdf5_lock
from .bands import is_unit_name, is_wavelength_name
from .files import reading
from .stored import CF_ATTRS

_DEFLATE, _SHUFFLE, _CHECKSUM = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32
_MOST_EXPANSION = 10_000  # of a file's size; deflate itself manages about 1,000
_LEVEL = 6
_SMALL = 1 << 16
_UNIT_ATTRS = ("unit", "units")


def _inflated(dataset: h5py.Dataset) -> np.ndarray | None:
    """Read a whole deflated array with libdeflate on all cores. Return None for any other storage."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    if filters[filters[:1] == [_SHUFFLE] :] not in ([_DEFLATE], [_DEFLATE, _CHECKSUM]):
        return None
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    shape, dtype = dataset.chunks, dataset.dtype
    if len(chunks) != math.prod(-(-size // side) for size, side in zip(dataset.shape, shape, strict=True)):
        return None
    if any(chunk.filter_mask for chunk in chunks):
        return None
    out, size = np.empty(dataset.shape, dtype), math.prod(shape) * dtype.itemsize

    def inflate(first: int, last: int) -> None:
        with hdf5_lock():
            packed = [dataset.id.read_direct_chunk(chunk.chunk_offset)[1] for chunk in chunks[first:last]]
        plain, ordered = np.empty(size, np.uint8), np.empty((size // dtype.itemsize, dtype.itemsize), np.uint8)
        for chunk, content in zip(chunks[first:last], packed, strict=True):
            # The stream's own checksum is verified, so HDF5's after it adds nothing.
            if (
                len(imagecodecs.deflate_decode(content[: len(content) - 4 * (_CHECKSUM in filters)], out=plain.data))
                != size
            ):
                raise ValueError("a chunk is too short")
            for byte, plane in enumerate(plain.reshape(dtype.itemsize, -1) if _SHUFFLE in filters else ()):
                ordered[:, byte] = plane
            part = out[tuple(slice(at, at + side) for at, side in zip(chunk.chunk_offset, shape, strict=True))]
            part[...] = (
                (ordered if _SHUFFLE in filters else plain).view(dtype).reshape(shape)[tuple(map(slice, part.shape))]
            )

    in_spans(inflate, len(chunks), max(1, (1 << 20) // size))
    return out


def create_deflated(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    """Store an array shuffled and deflated, with libdeflate on all cores."""
    dataset = group.create_dataset(name, values.shape, values.dtype, compression="gzip", shuffle=True)
    places, shape = list(dataset.iter_chunks()), dataset.chunks

    def deflate(first: int, last: int) -> None:
        chunks = np.zeros((last - first, *shape), values.dtype)
        for chunk, place in zip(chunks, places[first:last], strict=True):
            chunk[tuple(map(slice, values[place].shape))] = values[place]
            content = imagecodecs.deflate_encode(chunk.view(np.uint8).reshape(-1, values.itemsize).T.copy(), _LEVEL)
            with hdf5_lock():
                dataset.id.write_direct_chunk([part.start for part in place], content)

    in_spans(deflate, len(places), 8)
    return dataset


@dataclass(frozen=True)
class Hdf5Array:
    """An array in a file that is open only while it is read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    from_matlab: bool
    attrs: dict[str, Any]
    """Those of its attributes that say what its numbers mean."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with h5py.File(self.path, "r", locking=False) as file:
            is_whole = all(part.indices(size) == (0, size, 1) for part, size in zip(key, self.shape, strict=True))
            values = _inflated(file[self.name]) if is_whole else None
            return file[self.name][key] if values is None else values


def read_hdf5(path: Path) -> dict[str, Any]:
    """Return a file's numeric arrays as h5py sees them: small lists read, and the others not yet."""
    arrays: dict[str, Any] = {}
    noted: dict[str, Any] = {}

    def note(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "fiu" or not item.shape or name.startswith("#"):
            return
        if item.attrs.get("MATLAB_empty") or item.attrs.get("MATLAB_class") in (b"char", "char"):
            if is_unit_name(name) and item.size < _SMALL and not item.attrs.get("MATLAB_empty"):
                arrays[name] = "".join(map(chr, item[...].ravel()))
            return  # an empty array holds its shape, and a text its characters' codes
        if item.external or item.is_virtual:
            raise ValueError(f"{name} is kept in other files")
        if item.nbytes > _MOST_EXPANSION * path.stat().st_size + (1 << 28):
            raise ValueError(f"{name} claims the shape {item.shape}, which is far more than the file can hold")
        if item.ndim >= 3 or item.size >= _SMALL:
            scale = {key: item.attrs[key] for key in CF_ATTRS if key in item.attrs}
            arrays[name] = Hdf5Array(path, name, item.shape, item.dtype, "MATLAB_class" in item.attrs, scale)
            noted.update(wavelengths_in(item) | wavelengths_in(item.parent))
        elif is_wavelength_name(name):
            arrays[name] = item[...]
            arrays.update({f"{name}_units": item.attrs[key] for key in item.attrs if key.casefold() in _UNIT_ATTRS})
        else:
            arrays[name.rpartition("/")[2]] = item[...]

    def wavelengths_in(item: Any) -> dict[str, Any]:
        """Return the wavelengths and their units among the attributes of an array or a group."""
        names = {key: key.casefold().replace(" ", "_") for key in item.attrs}
        found = {
            name: item.attrs[key] for key, name in names.items() if is_wavelength_name(name.removesuffix("_units"))
        }
        return {
            f"{item.name}/{name}".lstrip("/"): value if name.endswith("_units") else np.asarray(value)
            for name, value in found.items()
            if name.endswith("_units") or np.asarray(value).dtype.kind in "fiu"
        }

    with reading(path, "an HDF5 or MATLAB v7.3 file"), h5py.File(path, "r", locking=False) as file:
        file.visititems(note)
        return wavelengths_in(file) | noted | arrays


class _Unfailing(io.FileIO):
    """A file that keeps its first failure to itself, and from then on only pretends to write."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return 0 if self.failure else super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


def write_hdf5(path: Path, write: Callable[[Any], None]) -> None:
    """Call `write` with a file for the HDF5 library, which may crash the process once it has seen a write fail.

    So a full disk is reported only after the library is done, and it works in a thread, where Ctrl-C does not strike.
    """
    with _Unfailing(path, "r+" if path.exists() else "x+") as file, ThreadPoolExecutor(1) as thread:
        error = thread.submit(write, file).exception()
    if error := file.failure or error:
        raise error
