"""A vector of float32 for Numba, so that a kernel says what stays in registers.

LLVM splits a vector over as many registers as the processor needs. Numba's cache watches only
a kernel's own file: after editing this one, delete the cached kernels in __pycache__.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Lanes = tuple[int, ...]
"""A vector's width, carried in a type so that kernels specialise on it: 2 ** (len − 1) floats."""

# The kernels keep four accumulators, and those must leave registers to spare.
_WIDEST = 64 if binding.get_host_cpu_features().get("avx512f") else 16

inlined = njit(forceinline=True, error_model="numpy")
kernel = njit(cache=True, parallel=True, nogil=True, error_model="numpy")


def lanes_for(size: int) -> Lanes:
    """Choose the widest vector that divides rows of this size."""
    return (0,) * math.gcd(size, _WIDEST).bit_length()


class Vector(types.Type):
    """Numba's type for `width` floats that are computed on at once."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.ir = ir.VectorType(ir.FloatType(), width)
        super().__init__(f"Vector({width})")

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Vector, (self.width,)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.ir)


def _vector(lanes: Any) -> Vector:
    return Vector(2 ** (len(lanes) - 1))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Copy a number into every lane. A vector is returned unchanged."""
    if isinstance(kind, Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(vector.ir(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.width)(None))


@intrinsic
def width(_: Any, lanes: Any) -> Any:
    """The number of floats in a vector, as a compile-time constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, _vector(lanes).width)

    return types.intp(lanes), generate


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """A vector of zeros."""
    return _vector(lanes)(lanes), lambda *_: _vector(lanes).ir(None)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + width] of a C-ordered float32 matrix, with no bounds check."""
    vector = _vector(lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(builder.bitcast(address, vector.ir.as_pointer()), align=4)

    return vector(matrix, row, column, lanes), generate


@intrinsic
def item(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column], without the test for a negative index that would slow a tight loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return types.float32(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector to matrix[row, column : column + width], with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        builder.store(args[3], builder.bitcast(address, vector.ir.as_pointer()), align=4)

    return types.void(matrix, row, column, vector), generate


@intrinsic
def _prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # The numbers mean: to read, into the second level, as data.
        builder.call(function, [address, number(0), number(2), number(1)])

    return types.void(matrix, row, column), generate


@inlined
def prefetch(matrix: Any, row: int) -> None:
    """Start fetching a row that is needed soon, in an order that the processor cannot guess."""
    for column in range(0, matrix.shape[1], 16):
        _prefetch(matrix, row, column)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), vector.ir])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [ir.FloatType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float32(vector), generate


def _lane_wise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Make a function of two vectors, or a vector and a number, from an LLVM instruction."""

    @intrinsic
    def function(_: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return instruction(
                builder, *(_spread(context, builder, *pair, vector) for pair in pairs)
            )

        return vector(a, b), generate

    return function


def _overload_arithmetic(name: str, instruction: str) -> None:
    function = _lane_wise(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
    )

    # Without annotations, since Numba requires this signature to equal the lambda's.
    def choose(a, b):  # type: ignore[no-untyped-def]

        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: function(a, b)
        return None

    overload(getattr(operator, name))(choose)
    overload(getattr(operator, "i" + name))(choose)


_overload_arithmetic("add", "fadd")
_overload_arithmetic("sub", "fsub")
_overload_arithmetic("mul", "fmul")
_overload_arithmetic("truediv", "fdiv")

# A NaN in the first argument of `minimum` or `maximum` comes through.
minimum = _lane_wise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
maximum = _lane_wise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
at_least = _lane_wise(
    lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">=", a, b), a.type)
)
"""1 where a ≥ b, else 0."""


@inlined
def tanh(x: Any) -> Any:
    """A minimax rational fit on [−8, 8], within float32 rounding of tanh everywhere."""
    x = maximum(minimum(x, 8.0), -8.0)
    s = x * x
    p = 0.134437400108 + s * (3.57069463358e-3 + s * (2.18796446009e-5 + s * 1.52090969662e-8))
    q = 0.467770678605 + s * (2.61610136744e-2 + s * (3.40980900914e-4 + s * 8.51384498835e-7))
    return x * (1 + s * p) / (1 + s * q)


@inlined
def sigmoid(x: Any) -> Any:
    """The logistic function of a vector."""
    return 0.5 + 0.5 * tanh(0.5 * x)
