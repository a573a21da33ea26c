"""The array namespace of compiled loops: one number from each of 16 pixels, held in SIMD registers.

With it a loop reads as if it handled one pixel, calls the same formulas as the array form, and does not depend
on the compiler finding the parallelism. LLVM maps the vectors to whatever registers the CPU has. Operators
and functions follow the array API: plain numbers take the type of the lanes that they meet.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .compiled import helper

WIDTH = 16

inf = math.inf
float64, int64 = np.float64, np.int64


class Lanes(types.Type):
    """Numba's type for `WIDTH` numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


def shuffled(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    """Emit a choice of lanes from two vectors, which are numbered as one."""
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


_BY_RANK = [types.boolean, types.int64, types.float32, types.float64]


def _common(*kinds: Any) -> Any:
    """Return the number type of an operation: that of its widest lanes, or float64 for floats with integers."""
    dtype = max((kind.dtype for kind in kinds if isinstance(kind, Lanes)), key=_BY_RANK.index, default=None)
    if not isinstance(dtype, types.Float) and {types.float32, types.float64} & set(kinds):
        return types.float64
    return dtype


def converted(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    """Emit the conversion of lanes, or of one number, to lanes of `dtype`."""
    vector = context.get_value_type(Lanes(dtype))
    if not isinstance(kind, Lanes):
        number = context.cast(builder, value, kind, dtype)
        first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
        return shuffled(builder, first, first, [0] * WIDTH)
    if kind.dtype == dtype:
        return value
    if not isinstance(dtype, types.Float):
        return (builder.zext if kind.dtype == types.boolean else builder.fptosi)(value, vector)
    widen = builder.fpext if dtype == types.float64 else builder.fptrunc
    return {types.boolean: builder.uitofp, types.int64: builder.sitofp}.get(kind.dtype, widen)(value, vector)


def _define(operation: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    @type_callable(operation)
    def _type(_context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if isinstance(left, Lanes) or isinstance(right, Lanes):
                return Lanes(types.boolean if compares else _common(left, right))
            return None

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = _common(*signature.args)
        operands = [converted(context, builder, *pair, dtype) for pair in zip(values, signature.args, strict=True)]
        return emit(builder, isinstance(dtype, types.Float), *operands)

    for other in (Lanes, types.Number, types.Boolean):
        lower_builtin(operation, Lanes, other)(lower)
        if other is not Lanes:
            lower_builtin(operation, other, Lanes)(lower)


def _arithmetic(name: str, for_integers: str | None, for_floats: str | None = None) -> None:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if is_float:
            return getattr(builder, str(for_floats))(left, right, flags=["contract"])  # fuse multiply and add
        return getattr(builder, str(for_integers))(left, right)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _comparison(name: str, symbol: str) -> None:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        on_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (on_floats if is_float else builder.icmp_signed)(symbol, left, right)

    _define(getattr(operator, name), emit, compares=True)


_arithmetic("add", "add", "fadd")
_arithmetic("sub", "sub", "fsub")
_arithmetic("mul", "mul", "fmul")
_arithmetic("truediv", None, "fdiv")
_arithmetic("and", "and_")
_arithmetic("or", "or_")
_arithmetic("xor", "xor")
_arithmetic("lshift", "shl")
_arithmetic("rshift", "ashr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _comparison(_name, _symbol)


def _call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    element = values[-1].type.element
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{WIDTH}{element.intrinsic_name}"
    )
    return builder.call(function, values)


def _unary(name: str) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _call_llvm(builder, name, values[0].type, values[0])

    return intrinsic(lambda _typing, x: (x(x), emit))


abs, floor, sqrt = _unary("fabs"), _unary("floor"), _unary("sqrt")


def _within_pairs(first: int, second: int) -> Any:
    order = [pair + choice for pair in range(0, WIDTH, 2) for choice in (first, second)]
    return intrinsic(
        lambda _typing, x: (x(x), lambda _, builder, __, values: shuffled(builder, values[0], values[0], order))
    )


# For lanes that hold complex numbers as pairs.
real_parts, imaginary_parts = _within_pairs(0, 0), _within_pairs(1, 1)


@intrinsic
def times_i(_typing: Any, x: Any) -> Any:
    order = [index for pair in range(0, WIDTH, 2) for index in (WIDTH + pair + 1, pair)]
    return x(x), lambda _, builder, __, values: shuffled(builder, values[0], builder.fneg(values[0]), order)


@intrinsic
def zeros_like(_typing: Any, x: Any) -> Any:
    return x(x), lambda _context, _builder, _signature, values: values[0].type(None)


@intrinsic
def logical_not(_typing: Any, mask: Any) -> Any:
    return mask(mask), lambda _context, builder, _signature, values: builder.not_(values[0])


@intrinsic
def any(_typing: Any, mask: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.or", ir.IntType(1), values[0])

    return types.boolean(mask), emit


@intrinsic
def sum(_typing: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        wide = converted(context, builder, values[0], x, types.float64)
        for half in (WIDTH >> shift for shift in range(1, WIDTH.bit_length())):
            wide = builder.fadd(*(shuffled(builder, wide, wide, list(range(at, at + half))) for at in (0, half)))
        return builder.extract_element(wide, ir.IntType(32)(0))

    return types.float64(x), emit


@intrinsic
def where(_typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    dtype = _common(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, (types.boolean, dtype, dtype), strict=True)
        return builder.select(*[converted(context, builder, *operand) for operand in operands])

    return Lanes(dtype)(condition, chosen, otherwise), emit


@intrinsic
def astype(_typing: Any, x: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return converted(context, builder, values[0], x, dtype.dtype)

    return Lanes(dtype.dtype)(x, dtype), emit


@intrinsic
def _view(_typing: Any, x: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return Lanes(dtype.dtype)(x, dtype), emit


@helper
def clip(x: Any, low: Any, high: Any) -> Any:
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


def _polynomial(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int) -> Any:
    """Compile the Chebyshev interpolant of a function. The degrees below give the precision of float64."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    powers = np.polynomial.chebyshev.cheb2poly(series.coef)
    offset, scale = series.mapparms()
    pairs = np.pad(powers, (0, len(powers) % 2)).reshape(-1, 2)[::-1].copy()

    @helper
    def evaluate(x: Any) -> Any:
        x = offset + scale * x
        square, total = x * x, pairs[0, 0] + pairs[0, 1] * x
        for index in range(1, len(pairs)):  # two terms a step halve the chain of dependent operations
            total = total * square + (pairs[index, 0] + pairs[index, 1] * x)
        return total

    return evaluate


# The functions below take float64 lanes.
_angle_over_root = _polynomial(lambda x: np.arccos(x) / np.sqrt(1 - x), 0, 1, 17)
_atanh_over_ratio = _polynomial(lambda square: np.arctanh(np.sqrt(square)) / np.sqrt(square), 0, 0.03, 7)
_power_of_two = _polynomial(np.exp2, 0, 1, 11)

sin = _polynomial(np.sin, 0, 1.1, 13)
"""The sine, from 0 to 1.1 only."""


@helper
def acos(x: Any) -> Any:
    angle = sqrt(1 - abs(x)) * _angle_over_root(abs(x))
    return where(x < 0, math.pi - angle, angle)


@helper
def log(x: Any) -> Any:
    """Return the logarithm of positive, normal numbers."""
    bits = _view(x, int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = _view(bits - (exponent << 52), float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return exponent * math.log(2) + 2 * ratio * _atanh_over_ratio(ratio * ratio)


@helper
def exp(x: Any) -> Any:
    """Return the exponential of numbers between −700 and 700."""
    binary = x * (1 / math.log(2))
    whole = floor(binary)
    return _power_of_two(binary - whole) * _view(_view(whole + (2.0**52 + 1023), int64) << 52, float64)


@helper
def cbrt(x: Any) -> Any:
    """Return the cube root of positive, normal numbers, by Newton's method for its inverse."""
    high_bits = _view(x, int64) >> 32
    inverse = _view((0x553EF0FF - ((high_bits * 0x55555556) >> 32)) << 32, float64)  # a third of the exponent
    for _ in range(4):
        inverse = inverse * (4 / 3) - (x * (1 / 3) * inverse) * (inverse * inverse) * inverse
    return x * inverse * inverse
