"""Taking rows from a table. On the CPU this uses recycled memory, and none of torch's threads."""

import numpy as np
from array_api_compat import array_namespace, is_torch_array

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.scratch import empty_like
from .._dispatch.threads import in_spans

_ROWS_PER_SPAN = 1 << 16


def _rows_on_cpu(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    table = np.ascontiguousarray(table)
    out = empty_like(table, shape=(len(numbers), table.shape[1]), order="C")
    in_spans(lambda i, j: table.take(numbers[i:j], 0, out[i:j], "clip"), len(numbers), _ROWS_PER_SPAN)
    return out


@accelerated(_rows_on_cpu)
def rows_of(table: Array, numbers: Array) -> Array:
    """Return the rows of a two-dimensional table that have some numbers, none of which is negative."""
    if is_torch_array(table):  # whose portable `take` spends three more launches on negative numbers
        return table.index_select(0, numbers)
    return array_namespace(table).take(table, numbers, axis=0)
