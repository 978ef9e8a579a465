"""Vectors of a few cache lines, held in registers.

Numba cannot keep a running sum of an array's row in registers, but LLVM can if the row is a vector value.
LLVM splits these vectors to whatever the processor has, so nothing here needs a particular instruction set.
Callers pass padded arrays and validated indices: as in Numba, only NUMBA_BOUNDSCHECK=1 checks bounds.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from dmvf.kernels.blocks import CACHE_LINE

_INT = ir.IntType(32)
# Untyped, because callers leave out the first argument, which Numba supplies.
intrinsic: Any = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any, lines: int) -> None:
        self.dtype = dtype
        self.length = lines * CACHE_LINE * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.length))


def emit_spread(builder: Any, number: Any, like: Any) -> Any:
    """Emit the code for a vector with the number in every lane."""
    blank = ir.Constant(like.type, None)
    first = builder.insert_element(blank, number, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, like.type.count), None))


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: list[Any], run: Any = None) -> Any:
    """Emit the code for a pointer to `array[*index]`: to a `run` of values along the last axis, or to a byte.

    Only a run is bounds-checked.
    """
    array = context.make_array(array_type)(context, builder, array)
    point_at = partial(cgutils.get_item_pointer, context, builder, array_type, array)
    if run is None:
        return builder.bitcast(point_at(index), ir.IntType(8).as_pointer())
    first = point_at(index, boundscheck=context.enable_boundscheck)
    if context.enable_boundscheck:
        step = index[-1].type(run.count - 1)
        end = builder.add(index[-1], step)
        # In a row with gaps, the run would take in values that are not the array's.
        has_gaps = builder.icmp_unsigned("!=", point_at([*index[:-1], end]), builder.gep(first, [step]))
        point_at([*index[:-1], builder.select(has_gaps, end.type(-1), end)], boundscheck=True)
    return builder.bitcast(first, run.as_pointer())


def _address(context: Any, builder: Any, signature: Any, args: Any, run: Any = None) -> Any:
    """Point at `array[row, column]`, the first three arguments."""
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    return emit_address(context, builder, signature.args[0], args[0], index, run)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, lines: Any) -> Any:
    """Return a zero vector with the array's element type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(array.dtype, lines.literal_value)(array, lines), generate


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, row: Any, column: Any, lines: Any) -> Any:
    """Return `lines` cache lines' worth of `array[row, column:]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=4)

    return Vector(array.dtype, lines.literal_value)(array, row, column, lines), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write the vector at `array[row, column:]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, args[3].type), align=4)

    return types.void(array, row, column, vector), generate


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """Return `total + scale * vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(emit_spread(builder, args[1], args[0]), args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, total.dtype, vector), generate


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, row: Any, column: Any, lines: Any) -> Any:
    """Start fetching what `load` will be asked for. This never faults, so it may reach beyond the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _address(context, builder, signature, args)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(lines.literal_value):
            for_reading, keep_close, is_data = _INT(0), _INT(3), _INT(1)
            address = builder.gep(start, [_INT(line * CACHE_LINE)])
            builder.call(function, [address, for_reading, keep_close, is_data])

    return types.void(array, row, column, lines), generate
