"""Comparing and rearranging the lanes of `vectors`, which LLVM does not work out from plain loops."""

from typing import Any

from llvmlite import ir
from numba import types

from dmvf.kernels.simd.vectors import emit_address, emit_spread, intrinsic

_INT, _INDEX = ir.IntType(32), ir.IntType(64)


def _pick(builder: Any, vector: Any, lanes: Any, appended: Any = None) -> Any:
    return builder.shuffle_vector(vector, appended or vector, ir.VectorType(_INT, len(lanes))(list(lanes)))


@intrinsic
def where_less(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `np.where(left < right, chosen, otherwise)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return chosen(left, right, chosen, otherwise), generate


@intrinsic
def shift(_: Any, vector: Any, number: Any) -> Any:
    """Add the number to every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], emit_spread(builder, args[1], args[0]))

    return vector(vector, vector.dtype), generate


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(*args, flags=["contract"])

    return left(left, right), generate


@intrinsic
def load_columns(_: Any, block: Any, rows: Any, column: Any, like: Any) -> Any:
    """Return the four vectors `block[rows, column + k]`. `rows` starts with an int64 for each lane of `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        piece, indices = ir.VectorType(context.get_value_type(block.dtype), 4), ir.ArrayType(_INDEX, like.length)
        chosen = emit_address(context, builder, rows, args[1], [_INDEX(0)] * rows.ndim, indices)
        parts = []
        for lane in range(like.length):
            row = builder.load(builder.gep(chosen, [_INT(0), _INT(lane)]), align=8)
            parts.append(builder.load(emit_address(context, builder, block, args[0], [row, args[2]], piece), align=4))
        # Four vectors, each with every fourth row's piece, are transposed in squares of four by four.
        quarters = [parts[k::4] for k in range(4)]
        while len(quarters[0]) > 1:
            joined = range(2 * quarters[0][0].type.count)
            quarters = [[_pick(builder, a, joined, b) for a, b in zip(q[::2], q[1::2], strict=True)] for q in quarters]

        def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
            lanes = [start + k % 4 + k // 4 * like.length for start in range(0, like.length, 4) for k in pattern]
            return _pick(builder, left, lanes, right)

        (a,), (b,), (c,), (d,) = quarters
        pairs = [(mix(a, b, pattern), mix(c, d, pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mix(*pair, pattern) for pair in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(like, 4)(block, rows, types.intp, like), generate


@intrinsic
def lanes_above(_: Any, vector: Any, bars: Any) -> Any:
    """Return an integer with a bit for each of up to 32 lanes that is above its bar. `bars` may be one number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, limits = args
        if bars != vector:
            limits = emit_spread(builder, limits, values)
        bits = builder.bitcast(builder.fcmp_ordered(">", values, limits), ir.IntType(vector.length))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, bars), generate


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """Return the place of the lowest set bit, which `mask &= mask - 1` clears."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
