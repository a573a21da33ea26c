"""The private parts of other libraries for which no public one serves. Each is tested in test_upstream.py."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing


def reference_counting(is_wanted: bool) -> dict[str, bool]:
    """Return Numba's option for counting references. Where small functions count them, loops take a third longer."""
    return {"_nrt": is_wanted}


def is_in_torch_func(torch: Any, tensor: Any) -> bool:
    """Tell whether a transform of `torch.func` is running, or a tensor is one of a batch of gradients."""
    return torch._C._are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(tensor)


def hdf5_lock() -> Any:
    """Return the lock that keeps threads out of HDF5. Older h5py does not take it to read or write a raw chunk."""
    from h5py._objects import phil

    return phil


def as_dask_tasks(graph: dict[Any, Any]) -> dict[Any, Any]:
    """Return a graph with a `Task` for each tuple. Dask's own arrays still make both kinds."""
    from dask._task_spec import convert_legacy_graph

    return convert_legacy_graph(graph)


def unchecked_data_array(variable: xr.Variable, coords: Any, indexes: Any, name: Hashable) -> xr.DataArray:
    """Return a DataArray whose coordinates are known to fit. Checking them would double the time of a small call."""
    return xr.DataArray(variable, coords, name=name, indexes=indexes, fastpath=True)


class ReadOnDemand(xr.backends.BackendArray):
    """The base of arrays of which xarray reads only the parts that are asked for."""

    shape: tuple[int, ...]
    read: Callable[..., np.ndarray]
    """Returns a part, given by a tuple of slices and whole numbers."""

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self.read)

    def as_data(self) -> Any:
        """Return the data for a Variable, which keeps the values once it has read them all."""
        return indexing.MemoryCachedArray(indexing.LazilyIndexedArray(self))
