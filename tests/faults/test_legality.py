"""Steps that would change the result are refused, and their harmless neighbours are not."""

import functools

import numpy as np
import pytest
from support.common import matmul
from support.exact import blocks_of, require_exact, whole

import treadle
from treadle import te
from treadle.errors import ScheduleError

#: Reducers whose result depends on the order of their terms.
ORDERED = {
    "horner": lambda x, y: x * 2 + y,
    "last": lambda x, y: y,
    "alternating": lambda x, y: y - x,
}


@pytest.mark.parametrize("mark", ["parallel", "vectorize"])
@pytest.mark.parametrize("part", [0, 1])
def test_no_part_of_a_reduction_loop_runs_at_once(mark, part):
    a, b, c = matmul(4, 8, 4)
    stage, sch = te.create_schedule(c.op)[c], blocks_of(a, b, c)
    with pytest.raises(ScheduleError, match="reduc"):
        getattr(stage, mark)(stage.split(c.op.reduce_axis[0], 2)[part])
    with pytest.raises(ScheduleError, match="reduc"):
        getattr(sch, mark)(sch.split(sch.get_loops("C")[2], [None, 2])[part])


@pytest.mark.parametrize("mark", ["parallel", "vectorize"])
def test_fusing_does_not_hide_a_reduction_loop(mark):
    a, b, c = matmul(4, 8, 4)
    s, sch, x, y = te.create_schedule(c.op), blocks_of(a, b, c), whole(4, 8), whole(8, 4)
    for schedule, on, (_, j, k) in ((s, s[c], s[c].leaf_iter_vars), (sch, sch, sch.get_loops("C"))):
        if on is not sch:
            getattr(on, mark)(j)
        fused = on.fuse(j, k)
        with pytest.raises(ScheduleError, match=r"reduc|not spatial"):
            getattr(on, mark)(fused)
        require_exact(schedule, [a, b, c], [x, y], [x @ y])


def ordered(name):
    a, k, r = te.placeholder((3, 2, 5), name="A"), te.reduce_axis((0, 2), "k"), te.reduce_axis((0, 5), "r")
    reducer, x = te.comm_reducer(ORDERED[name], lambda _: 0.0), whole(3, 2, 5)
    b = te.compute((3,), lambda i: reducer(a[i, k, r], axis=[k, r]), "B")
    return a, b, x, functools.reduce(ORDERED[name], x.reshape(3, -1).T, np.zeros(3, "float32"))


@pytest.mark.parametrize("name", ORDERED)
def test_an_ordered_reducer_is_neither_reordered_nor_factored(name):
    a, b, x, expected = ordered(name)
    s, sch = te.create_schedule(b.op), blocks_of(a, b)
    (i, k, r), (bi, bk, br) = s[b].leaf_iter_vars, sch.get_loops("B")
    (r0, r1), (br0, br1) = s[b].split(r, 2), sch.split(br, [None, 2])
    for step in (
        *(lambda: s[b].reorder(r1, r0), lambda: s[b].reorder(r0, i), lambda: s[b].tile(k, r0, 2, 2)),
        *(
            lambda: s.rfactor(b, k),
            lambda: s.rfactor(b, r1),
            lambda: s[b].accumulate(r0),
            lambda: s[b].accumulate(k, [r1]),
        ),
        *(
            lambda: sch.reorder(br1, br0),
            lambda: sch.reorder(br0, bi),
            lambda: sch.rfactor(bk, 0),
            lambda: sch.rfactor(br1, 0),
        ),
    ):
        with pytest.raises(ScheduleError, match=r"commut|partial|min or max"):
            step()
    for on, loops in ((s[b], (k, r0, r1, i)), (sch, (bk, br0, br1, bi))):
        on.reorder(*loops)
        on.vectorize(loops[-1])
    for schedule in (s, sch):
        require_exact(schedule, [a, b], [x], [expected])


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_80"])
@pytest.mark.parametrize("name", ["last", "alternating"])
@pytest.mark.parametrize("length", [300, pytest.param(70_000, marks=pytest.mark.slow)])
def test_compile_keeps_the_order_of_an_ordered_reducer(name, target, length):
    a, k, x = te.placeholder((length,), name="A"), te.reduce_axis((0, length), "k"), whole(length)
    b = te.compute((), lambda: te.comm_reducer(ORDERED[name], lambda _: 0.0)(a[k], axis=k), "B")
    kernel = treadle.compile([a, b], target)
    if target == "llvm":
        assert kernel(x) == functools.reduce(ORDERED[name], x, 0)
    else:
        assert "shfl" not in kernel.module.get_source()
        assert kernel.module.get_source().count("__global__") == 1


@pytest.mark.parametrize("at", range(3))
def test_a_write_cache_that_is_copied_out_inside_the_reduction_keeps_its_running_results(at):
    a, b, c = matmul(3, 6, 5)
    x, y, sch = whole(3, 6), whole(6, 5), blocks_of(a, b, c)
    copy, (i, j, k) = sch.cache_write("C", 0, "local"), sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])
    k0, k1 = sch.split(k, [None, 4])
    sch.reorder(i, k0, j, k1)
    with pytest.raises(ScheduleError, match="not known to produce"):  # some of its steps are skipped
        sch.reverse_compute_at(copy, k1)
    sch.reverse_compute_at(copy, (i, k0, j)[at])
    require_exact(sch, None, [x, y], [x @ y])


@pytest.mark.parametrize("cache", ["cache_read", "cache_write"])
def test_a_cache_of_an_update_does_not_lose_its_running_result(cache):
    a, b, c = matmul(3, 6, 5)
    x, y, sch = whole(3, 6), whole(6, 5), blocks_of(a, b, c)
    update, (i, j, k) = sch.get_block("C"), sch.get_loops("C")
    sch.reorder(i, k, j)
    sch.decompose_reduction(update, k)
    with pytest.raises(ScheduleError):
        getattr(sch, cache)(update, 0, "local")
    require_exact(sch, None, [x, y], [x @ y])


@pytest.mark.parametrize("at", ["outer", "inner"])
def test_a_write_cache_of_a_producer_inside_its_readers_reduction(at):
    a, b, c = matmul(3, 6, 5)
    k, x, y = te.reduce_axis((0, 5), "r"), whole(3, 6), whole(6, 5)
    d = te.compute((3,), lambda i: te.sum(c[i, k], k), "D")
    s = te.create_schedule(d.op)
    cache, loops = s.cache_write(c, "local"), s[d].split(k, 2)
    s[c].compute_at(s[d], loops[0])
    s[cache].compute_at(*((s[d], loops[0]) if at == "outer" else (s[c], s[c].op.axis[1])))
    require_exact(s, [a, b, d], [x, y], [(x @ y).sum(1)])


def visible():
    """An argument B, of which C reads only a part."""
    a, x = te.placeholder((9,), name="A"), whole(9)
    b = te.compute((9,), lambda i: a[i] * 2, "B")
    return [a, b, te.compute((3,), lambda i: b[2 * i + 1] + 1, "C")], [x], [2 * x, 2 * x[1:7:2] + 1]


def test_no_block_step_takes_a_visible_output_away():
    tensors, inputs, expected = visible()
    sch = blocks_of(*tensors)
    for step in (
        lambda: sch.compute_inline("B"),
        lambda: sch.compute_inline("C"),
        lambda: sch.reverse_compute_inline("C"),
        lambda: sch.compute_at("B", sch.get_loops("C")[0]),
        lambda: sch.set_scope("B", 0, "local"),
    ):
        with pytest.raises(ScheduleError):
            step()
    sch.cache_write(block := sch.get_block("B"), 0, "local")
    sch.compute_inline(block)
    require_exact(sch, tensors, inputs, expected)


@pytest.mark.parametrize("how", ["inline", "cached", "at"])
def test_a_visible_stage_is_written_in_full(how):
    (a, b, c), inputs, expected = visible()
    s = te.create_schedule(c.op)
    if how == "cached":
        s[s.cache_write(b, "local")].compute_inline()
    s[b].compute_at(s[c], c.op.axis[0]) if how == "at" else s[b].compute_inline()
    require_exact(s, [a, b, c], inputs, expected)


@pytest.mark.parametrize("kind", ["stages", "blocks"])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("guard", ["padding", "concatenation", "where", "data"])
@pytest.mark.parametrize("at", [0, 1])
def test_a_guarded_read_does_not_stretch_its_producer(kind, symbolic, guard, at):
    n, x, k = te.size_var("n") if symbolic else 7, whole(7), te.reduce_axis((-5, 1), "k")
    a = te.placeholder((n,), name="A")
    b = te.compute((n,), lambda i: a[i] + 1, "B")
    inside = lambda i: te.all(i >= 0, i < n)  # noqa: E731
    extent, body, expected = {
        "padding": (n + 10, lambda i: te.if_then_else(inside(i - 5), b[i - 5], 0.0), np.pad(x + 1, 5)),
        "concatenation": (2 * n, lambda i: te.if_then_else(i < n, b[i], b[2 * n - 1 - i]), np.r_[x, x[::-1]] + 1),
        "where": (n + 5, lambda i: te.sum(b[i + k], k, where=inside(i + k)), np.convolve(x + 1, np.ones(6, "float32"))),
        "data": (
            n,
            lambda i: te.if_then_else(inside(a[i].astype("int32")), b[a[i].astype("int32")], 0.0),
            np.pad(x + 1, 10)[x.astype(int) + 10],
        ),
    }[guard]
    c = te.compute((extent,), body, "C")
    if kind == "stages":
        s = te.create_schedule(c.op)
        s[b].compute_at(s[c], s[c].split(c.op.axis[0], 4)[at])
    else:
        s = blocks_of(a, c)
        s.compute_at("B", s.split(s.get_loops("C")[0], [None, 4])[at])
    require_exact(s, [a, c], [x], [expected])


def test_a_producer_cannot_be_computed_between_two_panels_of_it():
    a, k = te.placeholder((4, 4), name="A"), te.reduce_axis((0, 4), "k")
    b = te.compute((4, 4), lambda i, j: a[i, j] + 1, "B")
    c = te.compute((4, 4), lambda i, j: te.sum(b[k, i], axis=k), "C")
    s = te.create_schedule(c.op)
    s[c].pack(b, c.op.axis[0])
    s[b].compute_at(s[c], c.op.axis[1])
    s[c].pack(b, c.op.axis[1])
    with pytest.raises(ScheduleError, match="packs it outside that loop"):
        treadle.build(s, [a, c])


@pytest.mark.parametrize("is_fed_in_steps", [False, True])
def test_a_sum_moved_inside_its_own_reduction_loop_needs_all_its_terms(is_fed_in_steps):
    a, k, x = te.placeholder((3, 4), name="A"), te.reduce_axis((0, 4), "k"), whole(3, 4)
    b = te.compute((3, 4), lambda i, j: a[i, j] * 2, "B")
    c = te.compute((3,), lambda i: te.sum(b[i, k], axis=k), "C")
    sch = blocks_of(a, c)
    total = sch.get_block("C")
    copy = sch.cache_write(total, 0, "global")
    sch.reverse_compute_at(copy, sch.get_loops(total)[1], preserve_unit_loops=True)
    sch.compute_at(sch.get_block("B"), sch.get_loops(total)[1 if is_fed_in_steps else 0])
    if is_fed_in_steps:
        with pytest.raises(ScheduleError, match="not known to produce all"):
            sch.compute_at(total, sch.get_loops(copy)[-1])
    else:
        sch.compute_at(total, sch.get_loops(copy)[-1])
    require_exact(sch, [a, c], [x], [(x * 2).sum(1)])
