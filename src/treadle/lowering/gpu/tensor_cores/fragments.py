"""Which thread holds which sums of a tile, and the instructions that update them.

In the calls made here, a read stands for the address of that element:

    tir.ldmatrix(registers, row in shared memory, whether to transpose)    four 8 x 8 matrices, by a warp
    tir.mma(sums, left registers, right registers, type)                   16 x 8 sums, by a warp
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.ir import op
from treadle.lowering.gpu.forms import effect
from treadle.lowering.gpu.tensor_cores.match import Operand, Product, refusal
from treadle.target.gpu import WARP
from treadle.target.tensor_cores import CHUNK, LINE, STEP, warp_grid

#: More sums than this leave a thread too few registers for anything else.
MOST_SUMS = 192


def can_swizzle(buffer: ir.Buffer) -> bool:
    """Whether the buffer is an unpadded matrix of whole lines."""
    sides = [getattr(extent, "value", 0) for extent in buffer.shape if not ir.is_const(extent, 1)]
    return not buffer.strides and len(sides) == 2 and all(sides) and not (sides[0] % CHUNK or sides[1] % LINE)


def swizzled(buffer: ir.Buffer, indices: Sequence[ir.Expr]) -> ir.Expr:
    """The place of an element if the matrix is cut into panels a line wide, and each row's chunks are permuted.

    The same chunk of eight neighbouring rows then lies in different banks.
    """
    (height, row), (_, column) = (pair for pair in zip(buffer.shape, indices) if not ir.is_const(pair[0], 1))
    chunk = op.bitwise_xor(column % LINE // CHUNK, row % CHUNK) % CHUNK  # the last step shows its range
    return (column // LINE * height + row) * LINE + chunk * CHUNK + column % CHUNK


def _unrolled(name: str, count: int, body: Callable[[Any], ir.Stmt]) -> ir.Stmt:
    var = ir.Var(name, "int32")
    return ir.For(var, 0, count, ir.ForKind.UNROLLED, body(var))


class Fragments:
    """A block's sums, spread over its threads. Warps take strips of 16 rows in turn, and columns in runs."""

    def __init__(self, product: Product, warps: int) -> None:
        self.product, (rows, columns, _) = product, product.shape
        if (grid := warp_grid(rows, columns, warps)) is None:
            raise refusal(product.name, f"{warps} warps cannot share {rows} x {columns} sums in squares of {STEP}")
        self.down, across = grid
        self.strips, self.width = rows // (STEP * self.down), columns // across
        self.count = rows * columns // (warps * WARP)
        if self.count > MOST_SUMS:
            raise refusal(product.name, f"each thread would hold {self.count} sums; use more warps or a smaller tile")
        self.sums = ir.decl_buffer(
            [self.strips, self.width // CHUNK, 2, 2], "float32", product.total.name, scope="local"
        )
        self.thread = ir.Var("thread", "int32")
        self.warp, self.lane = self.thread // WARP, self.thread % WARP
        self.first_column = self.warp // self.down * self.width

    def _first_row(self, strip: ir.Expr) -> ir.Expr:
        return (strip * self.down + self.warp % self.down) * STEP

    def each(self, body: Callable[[ir.Expr, ir.Expr, list[ir.Expr]], ir.Stmt], in_pairs: bool) -> ir.Stmt:
        """Loops over a thread's sums. `body` is given the row, the column, and the indices in `sums`."""
        own = [ir.Var(name, "int32") for name in ("strip", "piece", "half", "pair")]
        strip, piece, half, pair = own
        row = self._first_row(strip) + half * CHUNK + self.lane // 4
        result = body(row, self.first_column + piece * CHUNK + self.lane % 4 * 2 + pair, list(own))
        for var, extent in zip(reversed(own), reversed(self.sums.shape)):
            kind = ir.ForKind.VECTORIZED if in_pairs and var is pair else ir.ForKind.UNROLLED
            result = ir.For(var, 0, extent, kind, result)
        return result

    def _load(self, registers: ir.Buffer, at: ir.Expr, tile: Operand, outer: ir.Expr, depth: ir.Expr) -> ir.Stmt:
        """Each eight lanes name the rows of the matrix that starts at `outer` and `depth`."""
        line = self.lane % CHUNK
        indices = tile.indices(outer, depth + line) if tile.is_transposed else tile.indices(outer + line, depth)
        source = ir.BufferLoad(tile.buffer, indices)
        return effect("ldmatrix", ir.BufferLoad(registers, [at * 4]), source, int(tile.is_transposed))

    def _step(self, depth: ir.Expr) -> ir.Stmt:
        left, right, squares = self.product.left, self.product.right, self.width // STEP
        a = ir.decl_buffer([self.strips * 4], "uint32", "left", scope="local")
        b = ir.decl_buffer([squares * 4], "uint32", "right", scope="local")
        fast, slow = self.lane // CHUNK % 2 * CHUNK, self.lane // STEP * CHUNK

        def multiply(i: ir.Expr, j: ir.Expr) -> ir.Stmt:
            sums = ir.BufferLoad(self.sums, [i, j, ir.ZERO, ir.ZERO])
            return effect("mma", sums, ir.BufferLoad(a, [i * 4]), ir.BufferLoad(b, [j * 2]), left.buffer.dtype)

        parts = [
            _unrolled("i", self.strips, lambda i: self._load(a, i, left, self._first_row(i) + fast, depth + slow)),
            _unrolled(
                "j", squares, lambda j: self._load(b, j, right, self.first_column + j * STEP + slow, depth + fast)
            ),
            _unrolled("i", self.strips, lambda i: _unrolled("j", squares * 2, lambda j: multiply(i, j))),
        ]
        return ir.scope_block(self.product.name, ir.sequence(parts), [a, b])

    def update(self) -> ir.Stmt:
        """Add the product of the tiles to the sums."""
        return _unrolled("step", self.product.shape[2] // STEP, lambda k: self._step(k * STEP))
