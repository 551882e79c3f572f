"""Past a stated limit, the refusal names it."""

import numpy as np
import pytest

import treadle
from treadle import auto_scheduler, script, te, tir
from treadle.ir import limits
from treadle.lowering import tails
from treadle.tir.schedule.primitives import inline

HEAD = "@T.prim_func\ndef f(A: T.Buffer((4,), 'float32')):\n"


def refused(limit):
    return pytest.raises(treadle.TreadleError, match=rf"(?s)limit.*\b{limit}\b|\b{limit}\b.*limit")


def chain(count, body):
    stages = [te.placeholder((1024,), name="A")]
    for at in range(count):
        stages.append(te.compute((1023 - at,), lambda i: body(stages[-1], i), f"b{at}"))
    schedule = te.create_schedule(stages[-1].op)
    for stage in stages[1:-1]:
        schedule[stage].compute_inline()
    return schedule, [stages[0], stages[-1]]


def test_rank():
    assert te.placeholder((1,) * limits.MAX_RANK).ndim == limits.MAX_RANK
    with refused(limits.MAX_RANK):
        te.placeholder((1,) * (limits.MAX_RANK + 1))


@pytest.mark.parametrize("virtual", [False, True])
def test_unrolled_size(virtual):
    b = te.compute((10**6, 2), lambda i, j: i + j)
    stage = (schedule := te.create_schedule(b.op))[b]
    if virtual:
        stage.bind(b.op.axis[0], te.thread_axis("vthread"))
        stage.bind(b.op.axis[1], te.thread_axis("threadIdx.x"))
    else:
        stage.unroll(b.op.axis[0])
    with refused(limits.MAX_UNROLLED_STATEMENTS):
        treadle.build(schedule, [b], "cuda -arch=sm_80" if virtual else "llvm")


def test_a_vectorised_loop_of_any_length_can_be_lowered_and_then_built():
    b = te.compute((10**5,), lambda i: i * 3)
    (schedule := te.create_schedule(b.op))[b].vectorize(b.op.axis[0])
    treadle.build(treadle.lower(schedule, [b]))(out := np.empty(10**5, "int32"))
    np.testing.assert_array_equal(out, np.arange(10**5) * 3)


@pytest.mark.parametrize(
    "body", [lambda x, i: x[i] + x[i + 1], lambda x, i: tir.Select(i % 2 == 0, x[i] * 2, x[i] * 3)]
)
def test_inlining_that_doubles_at_each_stage(body):
    with refused(limits.MAX_INLINED_COPIES):
        treadle.build(*chain(40, body))


def test_inlining_a_block(monkeypatch):
    monkeypatch.setattr(inline, "MAX_INLINED_COPIES", 4)
    sch = tir.Schedule(te.create_prim_func(chain(3, lambda x, i: x[i] + x[i + 1])[1]))
    sch.compute_inline("b0")
    with refused(4):
        sch.compute_inline("b1")


def test_shared_parts_build_but_may_be_too_many_to_print():
    schedule, tensors = chain(40, lambda x, i: x[i] * x[i])
    treadle.build(schedule, tensors)(np.full(1024, -1, "float32"), out := np.empty(984, "float32"))
    assert (out == 1).all()
    with refused(limits.MAX_PRINTED_NODES):
        str(treadle.lower(schedule, tensors))


def padded(factor, offset, rows, by_blocks):
    a = te.placeholder((rows, 12), "int32")
    b = te.compute((rows, 12), lambda i, j: a[i, j] + 1, "B")
    c = te.compute((rows, 12), lambda i, j: b[rows - 1 - i, j])
    if by_blocks:
        (sch := tir.Schedule(te.create_prim_func([a, c]))).storage_align("B", 0, 0, factor, offset)
        return treadle.lower(sch.mod)
    (schedule := te.create_schedule(c.op))[b].storage_align(b.op.axis[0], factor, offset)
    return treadle.lower(schedule, [a, c])


@pytest.mark.parametrize("by_blocks", [False, True])
@pytest.mark.parametrize("rows", [8, te.var("n")], ids=["constant", "symbolic"])
def test_padding(rows, by_blocks):
    a = np.arange(96, dtype="int32").reshape(8, 12)
    for factor, offset in ((limits.MAX_ALIGN_FACTOR, 1), (7, 2**63), (8, -(2**31))):
        treadle.build(padded(factor, offset, rows, by_blocks))(a, out := np.empty_like(a))
        np.testing.assert_array_equal(out, a[::-1] + 1)
    for factor in (limits.MAX_ALIGN_FACTOR + 1, 2**31 - 1, 2**62):
        with refused(limits.MAX_ALIGN_FACTOR):
            padded(factor, 1, rows, by_blocks)


def test_padding_that_takes_a_buffer_past_32_bits():
    assert f"[T.int64({2**32})]" in str(padded(2**20, 0, 2**12, False))


@pytest.mark.parametrize("shape", [(2**31, 2**31), (2**40, 2**40), (2**30, 2**30, 16)])
def test_scratch_whose_size_would_wrap_around(shape):
    at = te.placeholder((4,), "int64")
    huge = te.compute(shape, lambda *axes: axes[0].astype("int32"))
    out = te.compute((4,), lambda i: huge[(at[i],) * len(shape)])
    with refused(limits.MAX_SCRATCH_BYTES):
        treadle.build(schedule := te.create_schedule(out.op), [at, out])
    schedule[huge].compute_inline()
    treadle.build(schedule, [at, out])(np.arange(4), got := np.empty(4, "int32"))
    assert got.tolist() == [0, 1, 2, 3]
    with refused(limits.MAX_SCRATCH_BYTES):
        treadle.build(script.from_source(HEAD + f" B = T.allocate({list(shape)}, 'float32', 'global')\n A[0] = 1.0"))


def test_a_symbolic_count_of_huge_rows_is_refused_when_called():
    at, n = te.placeholder((4,), "int64"), te.var("n")
    huge = te.compute((n, 2**20, 2**20), lambda i, j, k: i + j + k)
    out = te.compute((4,), lambda i: huge[at[i], at[i], at[i]])
    with pytest.raises(treadle.errors.AllocationError):
        treadle.build(te.create_schedule(out.op), [at, out, n])(np.arange(4), np.empty(4, "int32"), 2**22)


SCRIPTS = {
    "indents": ("".join(" " * n + "for i in range(1):\n" for n in range(1, 120)), limits.MAX_SCRIPT_INDENTS),
    "brackets": (" A[0] = " + "(" * 300 + "1" + ")" * 300, limits.MAX_SCRIPT_BRACKETS),
    "loops": (f" for {'i,' * 300} in T.grid({'2,' * 300}):\n  A[0] = 1.0", limits.MAX_SCRIPT_LOOPS),
    "items": (" a = (1, 1)\n" + " a = (*a, *a)\n" * 40, limits.MAX_SCRIPT_ITEMS),
    "lanes": (" T.evaluate(T.ramp(0, 1, 10000000))", limits.MAX_VECTOR_LANES),
    "rank": (f" B = T.alloc_buffer(({'1,' * 65}))", limits.MAX_RANK),
    "signs": (" A[0] = " + "-" * 5000 + "A[1]", "recursion"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts(name):
    body, limit = SCRIPTS[name]
    with refused(limit):
        script.from_source(HEAD + body)


def test_a_long_log_line_is_skipped_and_the_next_keeps_its_number(tmp_path):
    (log := tmp_path / "log.json").write_text("[" * (3 * limits.MAX_LINE_LENGTH) + "\nx\n")
    with pytest.warns(UserWarning) as seen:
        assert not list(auto_scheduler.load_records(log))
    first, second = (str(warning.message) for warning in seen)
    assert f"line 1 is skipped: the record is longer than {limits.MAX_LINE_LENGTH}" in first
    assert "line 2 " in second


def test_a_pragma_unrolls_little_under_a_symbolic_size():
    def statements(size):
        x = te.placeholder((size,), name="x")
        y = te.compute(x.shape, lambda i: x[i] * 3, "y")
        s = te.create_schedule(y.op)
        s[y].pragma(s[y].split(y.op.axis[0], 64)[0], "auto_unroll_max_step", 64)
        return treadle.build(s, [x, y]).get_source().count("fmul")

    assert statements(te.var("n")) <= 2 < 64 <= statements(6400)


@pytest.mark.parametrize(("rows", "loops"), [(8, 8), (3000, 2)])
def test_a_loop_stays_rolled_if_its_copies_would_hold_very_many_loops(rows, loops):
    a, k = te.placeholder((rows, 37), "int32"), te.reduce_axis((0, 37))
    total = te.compute((rows,), lambda i: te.sum(a[i, k], axis=k))
    schedule = te.create_schedule(total.op)
    schedule[total].unroll(total.op.axis[0])
    assert treadle.build(schedule, [a, total], "c").get_source().count("for (int64_t") == loops
    data, out = np.arange(rows * 37, dtype="int32").reshape(rows, 37), np.empty(rows, "int32")
    treadle.build(schedule, [a, total])(data, out)
    np.testing.assert_array_equal(out, data.sum(1))


def tiled_sources(monkeypatch, budget, low, element, expected):
    """The C of a tiled stage under the usual `budget` and under a `low` one. Both must give what is expected."""
    a = te.placeholder((te.var("n"), te.var("m")), "int32")
    b = te.compute(a.shape, lambda i, j: element(a, i, j))
    schedule, data = te.create_schedule(b.op), np.arange(77, dtype="int32").reshape(7, 11)
    _, _, row, lane = schedule[b].tile(*b.op.axis, 4, 8)
    schedule[b].unroll(row)
    schedule[b].vectorize(lane)
    sources = []
    for value in (getattr(tails, budget), low):
        monkeypatch.setattr(tails, budget, value)
        built = treadle.build(schedule, [a, b], "c")
        built(data, out := np.empty_like(data))
        np.testing.assert_array_equal(out, expected(data))
        sources.append(built.get_source())
    return sources


def test_partial_tiles_get_no_more_copies_once_the_code_is_long(monkeypatch):
    usual, low = tiled_sources(monkeypatch, "MAX_COPIED_STORES", 0, lambda a, i, j: a[i, j] + 1, lambda x: x + 1)
    assert usual.count("if (") != low.count("if (")


def test_the_conditions_that_unrolling_will_copy_count_against_partial_tiles(monkeypatch):
    def shifted(a, i, j):
        return te.if_then_else(te.all(i > 0, j > 0), a[i - 1, j - 1], 0)

    usual, low = tiled_sources(monkeypatch, "MAX_COPIED_CONDITIONS", 3, shifted, lambda x: np.pad(x, (1, 0))[:-1, :-1])
    assert len(usual) > len(low)


@pytest.mark.parametrize("how", ["factor", "nparts"])
@pytest.mark.parametrize("sizes", [[2**31], [2**32], [2**63 - 1], [2**16, 2**16], [2**16] * 4])
def test_huge_splits_of_a_symbolic_axis_are_refused(sizes, how):
    a = te.placeholder((te.var("n"),), "int32")
    b = te.compute(a.shape, lambda i: a[i] + 1)
    schedule, rest = te.create_schedule(b.op), b.op.axis[0]
    for size in sizes:
        rest = schedule[b].split(rest, **{how: size})[how == "nparts"]
    with refused(limits.MAX_SYMBOLIC_SPLIT):
        treadle.build(schedule, [a, b])


def test_a_fused_loop_whose_count_would_wrap_around_is_refused():
    a = te.placeholder([te.var(name) for name in "lmn"], "int32")
    b = te.compute(a.shape, lambda *at: a[at] + 1)
    stage = (schedule := te.create_schedule(b.op))[b]
    outer, inner = zip(*(stage.split(axis, 2**22) for axis in b.op.axis))
    stage.reorder(*outer, *inner)
    stage.fuse(*inner)
    with refused(limits.MAX_FUSED_STEPS):
        treadle.build(schedule, [a, b])


@pytest.mark.parametrize(("factor", "again"), [(2**28, False), (2**16, True)])
def test_block_loops_of_a_symbolic_axis_count_past_32_bits(factor, again):
    a = te.placeholder((te.var("n"), 12), "int32")
    b = te.compute(a.shape, lambda i, j: a[i, j] + 1, "b")
    schedule = tir.Schedule(te.create_prim_func([a, b]))
    rows, columns = schedule.get_loops(schedule.get_block("b"))
    outer, inner = schedule.split(rows, [None, factor])
    if again:
        schedule.split(outer, [None, factor])
    else:
        schedule.fuse(outer, inner, columns)
    data = np.arange(96, dtype="int32").reshape(8, 12)
    treadle.build(schedule.mod)(data, out := np.zeros_like(data))
    np.testing.assert_array_equal(out, data + 1)
