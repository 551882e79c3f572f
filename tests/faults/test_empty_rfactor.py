"""Factoring a reduction that may be empty must not lose its init."""

import numpy as np
import pytest

import treadle
from treadle import te, tir


def fused_with_a_unit_loop(*others):
    n = te.var("n")
    a, axes = te.placeholder((n,)), [te.reduce_axis((0, extent)) for extent in (n, *others)]
    total = te.compute((1,), lambda i: te.sum(a[axes[0]], axis=axes), "total")
    schedule = tir.Schedule(te.create_prim_func([a, total]))
    block = schedule.get_block("total")
    schedule.fuse(*schedule.get_loops(block)[:2])
    return schedule, schedule.get_loops(block)


@pytest.mark.parametrize("others", [(), (3,)], ids=["the fused loop", "another loop"])
def test_it_is_refused_once_only_the_predicate_shows_the_emptiness(others):
    schedule, loops = fused_with_a_unit_loop(*others)
    with pytest.raises(treadle.TreadleError, match="call rfactor before fusing"):
        schedule.rfactor(loops[-1], 0)
    treadle.build(schedule.mod["main"])(np.empty(0, "float32"), out := np.ones(1, "float32"))
    assert out == 0
