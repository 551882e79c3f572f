"""A stage that is gathered from inside its reader's loop computes no more than it holds."""

import numpy as np
import pytest

import treadle
from treadle import te, tir


def attached(dtype):
    n, m = te.var("n"), te.size_var("m")
    table, picks = te.placeholder((n,), "int32"), te.placeholder((n, m), dtype)
    doubled = te.compute((n,), lambda i: table[i] * 2, "doubled")
    picked = te.compute((n, m), lambda i, j: doubled[picks[i, j].astype("int32")] + doubled[i], "picked")
    schedule = te.create_schedule(picked.op)
    outer, inner = schedule[picked].split(schedule[picked].fuse(*picked.op.axis), 8)
    schedule[picked].reorder(inner, outer)
    schedule[doubled].compute_at(schedule[picked], inner)
    return schedule, [table, picks, picked]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32"])
def test_every_pick_is_computed(dtype):
    kernel = treadle.build(*attached(dtype))
    for size in (4, 300, 70_000):
        table = np.arange(size, dtype="int32")
        picks = table[::-1].clip(0, np.iinfo(dtype).max).astype(dtype)
        kernel(table, picks[:, None], out := np.empty((size, 1), "int32"))
        np.testing.assert_array_equal(out[:, 0], 2 * (table[picks] + table))


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_a_short_table_gets_a_short_buffer(dtype):
    schedule, args = attached(dtype)
    sizes = []
    body = treadle.lower(schedule, args)["main"].body
    tir.stmt_functor.post_order_visit(body, lambda x: sizes.extend(x.extents if isinstance(x, tir.Allocate) else ()))
    at_nine = [tir.stmt_functor.substitute(size, dict.fromkeys(args[1].shape, tir.const(9))) for size in sizes]
    assert [int(treadle.arith.Analyzer().simplify(size)) for size in at_nine] == [9]
