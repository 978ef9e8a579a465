"""Compare a vector's lanes at once, and visit only those that pass."""

from typing import Any

from llvmlite import ir
from numba import types

from dmvf.kernels.vectors import intrinsic

_INT = ir.IntType(32)


@intrinsic
def lanes_above(_: Any, vector: Any, bars: Any) -> Any:
    """Return an integer with a bit for each of up to 32 lanes that is above its bar. `bars` may be one number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, limits = args
        if bars != vector:
            blank, zeros = ir.Constant(values.type, None), ir.Constant(ir.VectorType(_INT, vector.length), None)
            limits = builder.shuffle_vector(builder.insert_element(blank, limits, _INT(0)), blank, zeros)
        bits = builder.bitcast(builder.fcmp_ordered(">", values, limits), ir.IntType(vector.length))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, bars), generate


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """Return the place of the lowest set bit, which `mask &= mask - 1` clears."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
