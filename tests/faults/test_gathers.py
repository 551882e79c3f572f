"""A stage that is gathered from inside its reader's loop computes no more than it holds."""

import numpy as np
import pytest

import treadle
from treadle import te, tir


def attached(dtype):
    n = te.var("n")
    table, picks = te.placeholder((n,), "int32"), te.placeholder((n,), dtype)
    doubled = te.compute((n,), lambda i: table[i] * 2, "doubled")
    picked = te.compute((n,), lambda i: doubled[picks[i].astype("int32")] + doubled[i], "picked")
    schedule = te.create_schedule(picked.op)
    outer, inner = schedule[picked].split(picked.op.axis[0], 8)
    schedule[picked].reorder(inner, outer)
    schedule[doubled].compute_at(schedule[picked], inner)
    return schedule, [table, picks, picked]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32"])
def test_every_pick_is_computed(dtype):
    kernel = treadle.build(*attached(dtype))
    for size in (4, 300, 70_000):
        table = np.arange(size, dtype="int32")
        picks = table[::-1].clip(0, np.iinfo(dtype).max).astype(dtype)
        kernel(table, picks, out := np.empty(size, "int32"))
        np.testing.assert_array_equal(out, 2 * (table[picks] + table))


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_a_short_table_gets_a_short_buffer(dtype):
    schedule, args = attached(dtype)
    sizes = []
    body = treadle.lower(schedule, args)["main"].body
    tir.stmt_functor.post_order_visit(body, lambda x: sizes.extend(x.extents if isinstance(x, tir.Allocate) else ()))
    at_nine = [tir.stmt_functor.substitute(size, {args[0].shape[0]: tir.const(9)}) for size in sizes]
    assert [int(treadle.arith.Analyzer().simplify(size)) for size in at_nine] == [9]
