"""An empty reduction stores its initial value under every block schedule."""

import numpy as np
import pytest
from support.common import behind_fences

import treadle
from treadle import te, tir
from treadle.script import from_source


def row_sums():
    n = te.var("n")
    x, k = te.placeholder((6, n), name="x"), te.reduce_axis((0, n), "k")
    return tir.Schedule(te.create_prim_func([x, te.compute((6,), lambda i: te.sum(x[i, k], axis=k), "y")]))


def check(sch):
    module = behind_fences(treadle.build(sch.mod))
    for size in (0, 1, 5):
        module(np.ones((6, size), "float32"), result := np.full(6, np.nan, "float32"))
        assert result.tolist() == [size] * 6


def split_then_fuse(sch, i, k, factors):
    return [sch.fuse(i, sch.split(k, factors)[0])]


def turned(sch, i, k):
    sch.reorder(k, i)
    return [sch.fuse(k, i)]


SHAPES = {
    "plain": lambda sch, i, k: [sch.fuse(i, k)],
    "turned": turned,
    "split after": lambda sch, i, k: sch.split(sch.fuse(i, k), [None, 4]),
    "outer part": lambda sch, i, k: split_then_fuse(sch, i, k, [None, 4]),
    "fixed outer part": lambda sch, i, k: split_then_fuse(sch, i, k, [4, None]),
    "both parts": lambda sch, i, k: [sch.fuse(i, sch.fuse(*sch.split(k, [3, None])))],
    "in a tile": lambda sch, i, k: [(parts := sch.split(i, [None, 4]))[0], sch.fuse(parts[1], k)],
}
STEPS = {
    "alone": lambda sch, loop: None,
    "cached": lambda sch, loop: sch.cache_write("y", 0, "local"),
    "decomposed": lambda sch, loop: sch.decompose_reduction("y", loop),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("shape", SHAPES)
def test_fused_with_a_spatial_loop(shape, step):
    sch = row_sums()
    STEPS[step](sch, SHAPES[shape](sch, *sch.get_loops("y"))[0])
    check(sch)


def test_a_consumer_inside_the_fused_loop():
    sch = row_sums()
    copy = sch.cache_write("y", 0, "local")
    sch.reverse_compute_at(copy, sch.fuse(*sch.get_loops("y")))
    check(sch)


def test_a_loop_fused_by_hand():
    sch = tir.Schedule(
        from_source("""
@T.prim_func
def main(a: T.handle, y: T.Buffer[(6,), "float32"]) -> None:
    n = T.var("int32")
    x = T.match_buffer(a, (6, n))
    for f in T.serial(0, 6 * n):
        with T.block("y"):
            i = T.axis.spatial(6, f // n)
            k = T.axis.reduce(n, f % n)
            with T.init():
                y[i] = T.float32(0)
            y[i] = y[i] + x[i, k]
""")
    )
    check(sch)
    for step in ("cached", "decomposed"):
        with pytest.raises(tir.ScheduleError, match="join them with fuse"):
            STEPS[step](sch, sch.get_loops("y")[0])
