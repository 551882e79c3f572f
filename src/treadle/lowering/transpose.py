"""A square tile transposed in registers, by the shuffles that vector units have."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import ir
from treadle.ir.dtype import info

#: Interleaving is cheap within this many bytes; across them, only whole groups move cheaply.
GROUP_BYTES = 16


def transposed(rows: Sequence[ir.Expr]) -> tuple[list[tuple[ir.Var, ir.Expr]], list[ir.Var]]:
    """Bindings that transpose `rows` (as many as lanes, a power of two), and the columns that they end in."""
    size, bindings = len(rows), []

    def held(value: ir.Expr) -> ir.Var:
        bindings.append((ir.Var("row", value.dtype), value))
        return bindings[-1][0]

    current = list(map(held, rows))
    group = min(size, GROUP_BYTES // info(rows[0].dtype).bytes)
    half = group // 2
    for _ in range(group.bit_length() - 1):  # each round interleaves; together they transpose every group
        following = []
        for row in range(size):
            source = row - row % group + row % group // 2
            picks = [lane - lane % group + row % 2 * half + lane % group // 2 + lane % 2 * size for lane in range(size)]
            following.append(held(ir.Shuffle([current[source], current[source + half]], picks)))  # type: ignore[arg-type]
        current = following
    while group < size:  # then swap the off-diagonal blocks, of doubling size
        following = []
        for row in range(size):
            picks = [(lane & ~group | row & group) + (size if lane & group else 0) for lane in range(size)]
            following.append(held(ir.Shuffle([current[row & ~group], current[row | group]], picks)))  # type: ignore[arg-type]
        current, group = following, group * 2
    return bindings, current
