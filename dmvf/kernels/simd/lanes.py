"""Comparing and rearranging the lanes of `vectors`, which LLVM does not work out from plain loops."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dmvf.kernels.simd.vectors import emit_spread, intrinsic

_INT = ir.IntType(32)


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
    """Return the four vectors `block[rows, column + k]`. `rows` has a row for each lane of the vector `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, numbers = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1))
        piece = ir.VectorType(context.get_value_type(block.dtype), 4)
        parts = []
        for lane in range(like.length):
            place = [builder.load(builder.gep(numbers.data, [_INT(lane)])), args[2]]
            pointer = cgutils.get_item_pointer(context, builder, block, values, place)
            parts.append(builder.load(builder.bitcast(pointer, piece.as_pointer()), align=4))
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
