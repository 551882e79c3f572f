import numpy as np
import pytest
from support.common import check_schedule, matmul, rand

import treadle
from treadle import ir, te, tir
from treadle.errors import BoundsError, ScheduleError
from treadle.ir.traverse import find


def argmax_reducer():
    def combine(x, y):
        keep = x[1] >= y[1]
        return ir.Select(keep, x[0], y[0]), ir.Select(keep, x[1], y[1])

    return te.comm_reducer(combine, lambda index, value: (ir.const(-1, index), te.min_value(value)), "argmax")


def blocked(m, k, n, epilogue=False):
    a, b, c = matmul(m, k, n)
    out = te.compute(c.shape, lambda i, j: te.max(c[i, j], 0.0) + 1.0, "D") if epilogue else c
    s = te.create_schedule(out)
    if epilogue:
        s.inline_reduction(c, out)
    stage = s[out]
    (i0, i1), (j, lane) = stage.split(out.op.axis[0], 3), stage.split(out.op.axis[1], 4)
    (j0, j1), (k0, k1) = stage.split(j, 2), stage.split(stage.op.reduce_axis[0], 4)
    stage.reorder(j0, k0, i0, k1, i1, j1, lane)
    stage.parallel(j0)
    stage.pack(b, k0)
    stage.accumulate(k1)
    stage.unroll(i1)
    stage.unroll(j1)
    stage.vectorize(lane)
    return s, [a, b, out]


@pytest.mark.parametrize("epilogue", [False, True])
@pytest.mark.parametrize("shape", [(6, 8, 16), (7, 9, 13), (1, 1, 1), (2, 0, 3)])
def test_packed_register_tile(shape, epilogue):
    check_schedule(*blocked(*shape, epilogue))


@pytest.mark.parametrize("shape", [(7, 9, 13), (5, 0, 9), (0, 3, 3), (12, 4, 8)])
def test_packed_register_tile_with_symbolic_sizes(shape):
    sizes = [te.var(name) for name in "mkn"]
    check_schedule(*blocked(*sizes, epilogue=True), dict(zip(sizes, shape)), interpreted=False)


def test_a_loop_with_a_tail_still_vectorises_and_the_policy_picks_how():
    a = te.placeholder((21,), name="A")
    b = te.compute((21,), lambda i: a[i] * 2.0, "B")
    s = te.create_schedule(b)
    lane = s[b].split(b.op.axis[0], 8)[1]
    s[b].vectorize(lane)
    peeled = check_schedule(s, [a, b]).get_source()
    assert "store <8 x float>" in peeled and "store <5 x float>" in peeled
    s[b].set_tail(lane, "guard")
    guarded = check_schedule(s, [a, b]).get_source()
    assert "masked.store" in guarded and "store <8 x float>" not in guarded


def test_lower_gives_the_classic_view():
    a, b, c = matmul(4, 5, 6)
    func = treadle.lower(te.create_schedule(c.op), [a, b, c])["main"]
    assert [loop.loop_var.name for loop in find(func.body, tir.For)] == ["k", "j", "i"]
    assert isinstance(func.body, tir.For) and not find(func.body, (tir.Block, tir.BufferLoad))
    assert "C.data[i * 6 + j] = T.float32(0)" in func.script()
    assert set(func.attrs) == {"from_legacy_te_schedule", "global_symbol", "tir.noalias"}


def test_lower_cuts_symbolic_loops_and_simple_mode_does_not():
    n = te.var("n")
    a = te.placeholder((n,), name="A")
    b = te.compute((n,), lambda i: a[i] + 1.0, "B")
    s = te.create_schedule(b)
    s[b].split(b.op.axis[0], 4)
    cut, whole = (treadle.lower(s, [a, b], simple_mode=mode)["main"] for mode in (False, True))
    assert (
        len(find(cut.body, tir.Store)) == 2 and not find(cut.body[0], tir.IfThenElse) and "likely" not in cut.script()
    )
    assert len(find(whole.body, tir.Store)) == 1 and "likely" in whole.script()
    treadle.ir.assert_structural_equal(treadle.lower(treadle.IRModule({"main": cut}))["main"], cut)


def stencil():
    a = te.placeholder((12, 20), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2.0, "B")
    c = te.compute((10, 18), lambda i, j: b[i, j] + b[i + 2, j + 1], "C")
    return te.create_schedule(c), a, b, c


def allocated(s, args):
    return [int(allocate.extents[0]) for allocate in find(treadle.lower(s, args)["main"].body, tir.Allocate)]


def test_a_producer_computes_only_what_is_read():
    s, a, b, c = stencil()
    assert allocated(s, [a, c]) == [12 * 19]
    s[b].compute_at(s[c], s[c].tile(*c.op.axis, 4, 4)[1])
    assert allocated(s, [a, c]) == [6 * 5]
    s[b].storage_align(b.op.axis[0], 8, 1)
    assert allocated(s, [a, c]) == [6 * 9]
    check_schedule(s, [a, c])


def test_an_argument_is_written_in_full_even_if_inlined():
    s, a, b, c = stencil()
    s[b].compute_inline()
    assert allocated(s, [a, c]) == []
    check_schedule(s, [a, b, c])


def test_caches_and_rfactor():
    a, b, c = matmul(5, 10, 7)
    s = te.create_schedule(c)
    partial = s.rfactor(c, s[c].split(c.op.reduce_axis[0], 4)[1], -1)
    cached, local = s.cache_read(b, "shared", [partial]), s.cache_write(c, "local")
    assert (partial.name, tuple(partial.shape), cached.name, local.name) == (
        "C.rf",
        (5, 7, 4),
        "B.shared",
        "C.repl.local",
    )
    s[partial].vectorize(partial.op.axis[2])
    s[local].compute_at(s[c], s[c].op.axis[0])
    check_schedule(s, [a, b, c])


def test_a_tuple_reduction_updates_all_its_elements_at_once():
    a, k = te.placeholder((3, 9), name="A"), te.reduce_axis((0, 9), "k")
    swap = te.comm_reducer(lambda x, y: (x[1] + y[0], x[0] + y[1]), lambda s, t: (0.0, 0.0))
    first, second = te.compute((3,), lambda i: swap((a[i, k], a[i, k] * 2.0), axis=k), "T")
    check_schedule(te.create_schedule(first), [a, first, second])


def test_reduce_bounds_from_data():
    rows, data = te.placeholder((6,), "int32", "rows"), te.placeholder((9,), name="data")

    def row_sum(i):
        k = te.reduce_axis((rows[i], rows[i + 1]), "k")
        return te.sum(data[k], axis=k)

    out = te.compute((5,), row_sum, "out")
    starts, values = np.array([0, 2, 2, 5, 6, 9], "int32"), rand(9)
    kernel = treadle.compile([rows, data, out])
    np.testing.assert_allclose(
        kernel(starts, values), [values[a:b].sum() for a, b in zip(starts, starts[1:])], atol=1e-6
    )
    with pytest.raises(IndexError, match="the index is 9"):
        kernel(starts + 1, values)


def argmax():
    a, (k, r) = te.placeholder((4, 4), name="A"), (te.reduce_axis((0, 4), name) for name in "kr")
    where, _ = te.compute((), lambda: argmax_reducer()((k * 4 + r, a[k, r]), axis=[k, r]), "T")
    return te.create_schedule(where), where, k, r


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, c, i, j, k: s.parallel(k), "cannot parallelize the reduction axis k"),
        (lambda s, c, i, j, k: s.vectorize(k), "cannot vectorize the reduction axis k"),
        (lambda s, c, i, j, k: s.fuse(i, k), "not adjacent"),
        (lambda s, c, i, j, k: s.reorder(j, i, j), "j is listed twice"),
        (lambda s, c, i, j, k: s.split(i, 0), "positive integer"),
        (lambda s, c, i, j, k: [s.split(i, 2), s.unroll(i)], "axis i has been split or fused; use i.outer, i.inner"),
        (lambda s, c, i, j, k: s.unroll(te.reduce_axis((0, 2), "other")), "other is not one of its loops"),
        (lambda s, c, i, j, k: s.accumulate(k, [j]), "j is not a reduction loop"),
    ],
)
def test_illegal_steps_name_the_stage_and_the_axis(step, message):
    _, _, c = matmul(4, 4, 4)
    with pytest.raises(ScheduleError, match=f"stage C: .*{message}"):
        step(te.create_schedule(c)[c], c, *c.op.axis, *c.op.reduce_axis)


def test_a_reducer_that_may_not_commute_keeps_its_order():
    s, where, k, r = argmax()
    with pytest.raises(ScheduleError, match="not known to commute"):
        s[where].reorder(r, k)
    with pytest.raises(ScheduleError, match="partial results"):
        s.rfactor(where, k)


def test_illegal_placements_are_refused_when_lowering():
    s, a, b, c = stencil()
    d = te.compute(c.shape, lambda i, j: c[i, j] + b[i, j], "D")
    s = te.create_schedule(d)
    s[b].compute_at(s[c], c.op.axis[0])
    with pytest.raises(ScheduleError, match=r"D reads it outside that loop; call compute_root"):
        treadle.lower(s, [a, d])
    s = te.create_schedule(d)
    s[c].compute_at(s[d], d.op.axis[1])
    s[d].pack(c, d.op.axis[0])
    with pytest.raises(ScheduleError, match=r"D packs it outside that loop; attach it at i or further out"):
        treadle.lower(s, [a, d])
    with pytest.raises(ValueError, match="input A is read but is not among the arguments"):
        treadle.lower(te.create_schedule(d), [d])


def test_a_read_that_is_surely_out_of_range_is_refused_with_its_index():
    n = te.var("n")
    for extent, index in ((8, "8"), (n, "n")):
        a = te.placeholder((extent,), name="A")
        b = te.compute(a.shape, lambda i: a[i + 1], "B")
        with pytest.raises(BoundsError, match=rf"A\[i \+ 1\].*the index is {index} at i = "):
            treadle.build(te.create_schedule(b), [a, b])


def test_definitions_are_checked():
    a, k = te.placeholder((4, 4), name="A"), te.reduce_axis((0, 4), "k")
    with pytest.raises(treadle.TreadleError, match="whole body"):
        te.compute((4,), lambda i: te.sum(a[i, k], axis=k) + 1.0)
    with pytest.raises(ValueError, match="A has 2 dimensions but got 1"):
        te.compute((4,), lambda i: a[i] + 1.0)
    with pytest.raises(ValueError, match="takes 1 indices"):
        te.compute((4, 4), lambda i: 0.0)
    with pytest.raises(ValueError, match="cannot broadcast"):
        a + te.placeholder((3,), name="B")


def test_whole_tensors_broadcast():
    a, b = te.placeholder((3, 1), name="A"), te.placeholder((4,), name="B")
    x, y = rand(3, 1), rand(4)
    np.testing.assert_allclose(treadle.compile([a, b, (2 - a * b).astype("float64")])(x, y), 2 - x * y, rtol=1e-6)


def test_tensorize_dot_takes_an_extent_that_is_a_cast():
    a = te.placeholder((te.var("n", "int64").astype("int32"), 4), "int16", "A")
    k, r = te.reduce_axis((0, a.shape[0]), "k"), te.reduce_axis((0, 4), "r")
    c = te.compute((1,), lambda _: te.sum(a[k, r].astype("int32") * a[k, r].astype("int32"), [k, r]), "C")
    words = te.create_schedule(c).tensorize_dot(c, "i16")
    assert [int(tensor.shape[1]) for tensor in words] == [4, 4]  # the symbolic axis is the one cut into words
