"""What differs between array libraries: float types, devices, gradients and the way to the host."""

import sys
from typing import Any, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np
from array_api_compat import array_namespace, is_dask_array, is_torch_array

from .elementwise import converted

Array: TypeAlias = Any
"""A bare NumPy, CuPy, Dask, torch or other array-API array."""

ArrayT = TypeVar("ArrayT")
"""In a public signature, a labelled or bare array whose kind the result shares."""

Namespace: TypeAlias = Any
"""The module of array functions that a formula is written against."""


WITHOUT_FLOAT64 = {"mps"}
"""The kinds of torch device that have no float64."""


def is_traced(values: Any) -> bool:
    """Tell whether `values` is a tensor that torch.compile is tracing."""
    return hasattr(values, "requires_grad") and sys.modules["torch"].compiler.is_compiling()


def namespace_of(array: Array) -> Namespace:
    """Do what `array_namespace` does, without the caches of which torch.compile warns."""
    if not is_traced(array):
        return array_namespace(array)
    from array_api_compat import torch as xp

    return xp


def _float_type(xp: Namespace, dtype: Any, name: str) -> Any:
    dtype = dtype if getattr(dtype, "isnative", True) else dtype.newbyteorder("=")
    if xp.isdtype(dtype, "real floating"):
        return dtype
    if not xp.isdtype(dtype, ("integral", "bool")):
        raise TypeError(f"{name} holds {dtype} values; pass an array of real numbers")
    return xp.float32 if dtype == xp.bool or xp.iinfo(dtype).bits <= 16 else xp.float64


def as_float(values: Any, name: str) -> Array:
    """Return `values` as a float array of its own library: float32 for small integers, else float64."""
    if type(values) is np.ndarray and values.dtype in (np.float32, np.float64):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return as_float(values.data, name) + np.where(values.mask, np.float32("nan"), np.float32(0))
    if isinstance(values, np.generic) or not compat.is_array_api_obj(values):
        values = np.asarray(values)
    xp = array_namespace(values)
    if (dtype := _float_type(xp, values.dtype, name)) == values.dtype:
        return values
    if isinstance(values, np.ndarray):
        return converted(values, dtype)
    if is_torch_array(values) and values.is_cpu:  # torch's threads would go on spinning against ours
        return xp.from_dlpack(as_float(values.numpy(), name))
    return xp.astype(values, dtype)


def as_fractions(image: Any) -> Any:
    """Return an image of unsigned integers over its type's maximum, as a file of them opens, and any other as it is."""
    data = image.data if hasattr(image, "dims") else image
    if not compat.is_array_api_obj(data) or "int" not in str(data.dtype):
        return image
    if (limits := array_namespace(data).iinfo(data.dtype)).min < 0:
        return image
    scaled = as_float(data, "image") / limits.max
    return scaled if data is image else image.copy(data=scaled)


def widened(array: Array) -> Array:
    """Return half-precision arrays as float32, in which sums are safe, and others unchanged."""
    xp = array_namespace(array)
    return array if array.dtype in (xp.float32, xp.float64) else xp.astype(array, xp.float32)


def cast(array: Array, dtype: Any) -> Array:
    """Return `array` in `dtype`, without a copy if it already is."""
    return array if array.dtype == dtype else array_namespace(array).astype(array, dtype)


def meta_of(array: Array) -> Array:
    """Return an empty array of the kind that a Dask array's blocks are."""
    from dask.array.utils import meta_from_array

    return meta_from_array(array)


def asarray_like(values: Any, array: Array, dtype: Any = None) -> Array:
    """Return `values` in the library and on the device of `array`, and by default in its type."""
    xp = array_namespace(array)
    dtype = array.dtype if dtype is None else dtype
    if is_torch_array(values) and is_torch_array(array):
        return values.to(device=array.device, dtype=dtype)
    if needs_gradient(values):
        raise ValueError(
            "a tensor that needs a gradient was combined with a cube that is not a tensor; make both tensors, "
            "or detach it"
        )
    if is_dask_array(array):
        import dask.array as da

        return cast(
            values if is_dask_array(values) else da.from_array(asarray_like(values, meta_of(array)), name=False), dtype
        )
    if is_dask_array(values):
        values = values.compute()
    if is_torch_array(values) or (compat.is_cupy_array(values) and isinstance(array, np.ndarray)):
        values = to_host(values)
    if isinstance(values, np.ndarray) and not isinstance(array, np.ndarray):
        values = values.copy()  # torch takes neither read-only memory nor negative strides
    return xp.asarray(values, dtype=dtype, device=compat.device(array))


def is_on_gpu(array: Array) -> bool:
    """Tell whether an eager array lies where the host must wait to read it."""
    return not array.is_cpu if is_torch_array(array) else compat.is_cupy_array(array)


def lacks_float64(array: Any) -> bool:
    """Tell whether an array is on a device that has no float64, such as Apple's GPUs."""
    return is_torch_array(array) and array.device.type in WITHOUT_FLOAT64


def upload(values: np.ndarray, array: Array) -> Array:
    """Return a new array of the same type on the device of `array`. For a tensor, the host does not wait for it."""
    xp = array_namespace(array)
    if not is_torch_array(array):
        return xp.asarray(values, device=compat.device(array))
    tensor = xp.from_numpy(values)
    return (tensor.pin_memory() if array.is_cuda else tensor).to(array.device, non_blocking=True)


def to_host(values: Any) -> np.ndarray:
    """Return `values` as a NumPy array, with no gradient."""
    if type(values) is np.ndarray:
        return values
    if is_torch_array(values):
        return widened(values).numpy(force=True) if values.is_floating_point() else values.numpy(force=True)
    if is_dask_array(values):
        return to_host(values.compute())
    return values.get() if compat.is_cupy_array(values) else np.asarray(values)


def on_host(values: Array) -> Array:
    """Return `values` in host memory, and lazy if they were."""
    if not is_dask_array(values):
        return to_host(values)
    return (
        values
        if isinstance(meta_of(values), np.ndarray)
        else values.map_blocks(to_host, meta=np.empty(0, values.dtype))
    )


def host_constant(values: Any, name: str) -> np.ndarray:
    """Return a small, finite array as float64 in NumPy, for work through which no gradient can pass."""
    if needs_gradient(values):
        raise ValueError(f"no gradient can reach {name} here; pass {name}.detach()")
    array = np.array(to_host(as_float(values, name)), np.float64, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds {array[~np.isfinite(array)][0]}; replace such values with finite ones")
    return array


def needs_gradient(values: Any) -> bool:
    """Tell whether autograd follows `values`."""
    return getattr(values, "requires_grad", False)


def detached(values: Array) -> Array:
    """Return the same values, hidden from autograd."""
    return values.detach() if needs_gradient(values) else values


def with_gradient_of(smooth: Array, values: Array) -> Array:
    """Return `values`, with the gradient that `smooth` has."""
    return detached(values) + (smooth - smooth.detach()) if needs_gradient(smooth) else values


def safe_sqrt(values: Array) -> Array:
    """Return the square root, with a gradient of zero and not NaN at zero."""
    xp = namespace_of(values)
    if not needs_gradient(values):
        return xp.sqrt(values)
    return xp.where(values == 0, 0.0, xp.sqrt(xp.where(values == 0, 1.0, values)))
