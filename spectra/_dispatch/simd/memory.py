"""Reading, writing and reordering lanes at raw addresses, in compiled code. Nothing checks the bounds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
)

from .lanes import WIDTH, Lanes, converted, shuffled


def _at(context: Any, builder: Any, array: Any, address: Any) -> Any:
    return builder.inttoptr(address, context.get_value_type(Lanes(array.dtype)).as_pointer())


@intrinsic
def read(_typing: Any, array: Any, address: Any) -> Any:
    """Return the lanes that lie at an address inside `array`."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_at(context, builder, array, values[1]), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def write(_typing: Any, array: Any, address: Any, lanes: Any) -> Any:
    """Put `lanes` at an address inside `array`."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        numbers = converted(context, builder, values[2], lanes, array.dtype)
        builder.store(numbers, _at(context, builder, array, values[1]), align=1)

    return types.void(array, types.intp, lanes), emit


def _masked(builder: Any, action: str, pointer: Any, count: Any, numbers: Any = None) -> Any:
    """Load or store the first `count` lanes. The memory of the others is not touched, and they load as zero."""
    vector, counts = pointer.type.pointee, ir.VectorType(cgutils.int32_t, WIDTH)
    limit = builder.insert_element(counts(None), builder.trunc(count, cgutils.int32_t), cgutils.int32_t(0))
    mask = builder.icmp_signed("<", counts(list(range(WIDTH))), shuffled(builder, limit, limit, [0] * WIDTH))
    element = "i64" if isinstance(vector.element, ir.IntType) else vector.element.intrinsic_name
    aligned = pointer, cgutils.int32_t(1), mask
    arguments = [*aligned, vector(None)] if numbers is None else [numbers, *aligned]
    signature = ir.FunctionType(vector if numbers is None else ir.VoidType(), [value.type for value in arguments])
    name = f"llvm.masked.{action}.v{WIDTH}{element}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def read_some(_typing: Any, array: Any, address: Any, count: Any) -> Any:
    """Do what `read` does for no more than `count` numbers."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _masked(builder, "load", _at(context, builder, array, values[1]), values[2])

    return Lanes(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def write_some(_typing: Any, array: Any, address: Any, lanes: Any, count: Any) -> Any:
    """Do what `write` does for no more than `count` numbers."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        numbers = converted(context, builder, values[2], lanes, array.dtype)
        _masked(builder, "store", _at(context, builder, array, values[1]), values[3], numbers)

    return types.void(array, types.intp, lanes, types.intp), emit


@intrinsic
def prefetch_line(_typing: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        as_data_for_reading_into_l2 = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), *as_data_for_reading_into_l2])

    return types.void(types.intp), emit


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    side, half = len(lines), len(lines) // 2
    interleaved = [[first + lane // 2 + side * (lane % 2) for lane in range(side)] for first in (0, half)]
    for _ in range(half.bit_length()):
        lines = [shuffled(builder, lines[i], lines[i + half], order) for i in range(half) for order in interleaved]
    return lines


@intrinsic
def transpose(_typing: Any, array: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    """Transpose a square of numbers from one address to another, or to the same, in registers."""
    size = array.dtype.bitwidth // 8
    # Wide numbers go a quarter at a time, or they would not fit. Quarters that change places go together.
    side = WIDTH if size == 4 else WIDTH // 2
    rounds = [[(0, 0)]] if size == 4 else [[(0, 0)], [(side, side)], [(0, side), (side, 0)]]

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        pointer = ir.VectorType(context.get_value_type(array.dtype), side).as_pointer()

        def lines(address: Any, step: Any, top: int, left: int) -> list[Any]:
            corner = builder.add(address, step.type(left * size))
            starts = (builder.add(corner, builder.mul(step, step.type(top + row))) for row in range(side))
            return [builder.inttoptr(start, pointer) for start in starts]

        for corners in rounds:
            blocks = [[builder.load(line, align=1) for line in lines(values[1], values[2], *at)] for at in corners]
            for (top, left), block in zip(corners, blocks, strict=True):
                for numbers, line in zip(
                    _transposed(builder, block), lines(values[3], values[4], left, top), strict=True
                ):
                    builder.store(numbers, line, align=1)

    return types.void(array, *[types.intp] * 4), emit


def _shuffler(order: np.ndarray) -> Any:
    """Return a function that copies numbers from one address to another, in a new order."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = ir.VectorType(context.get_value_type(signature.args[0].dtype), order.size).as_pointer()
        numbers = builder.load(builder.inttoptr(values[1], pointer), align=1)
        ordered = shuffled(builder, numbers, numbers, order.ravel().tolist())
        builder.store(ordered, builder.inttoptr(values[2], pointer), align=1)

    return intrinsic(lambda _typing, array, source, target: (types.void(array, types.intp, types.intp), emit))


planes_from_rgb = _shuffler(np.arange(3 * WIDTH).reshape(WIDTH, 3).T)
rgb_from_planes = _shuffler(np.arange(3 * WIDTH).reshape(3, WIDTH).T)
