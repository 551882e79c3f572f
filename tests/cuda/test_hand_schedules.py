"""Schedules written by hand for a GPU: their CUDA text is run on the CPU and compared with NumPy."""

import itertools

import numpy as np
import pytest
from support.common import rand

import treadle
from fuzz.cuda import check_cuda
from treadle import te, tir, topi
from treadle.errors import ScheduleError, TreadleError
from treadle.ir.traverse import find
from treadle.topi.testing import conv2d_nchw_python, get_reduce_schedule, softmax_python

TARGET = "cuda -arch=sm_90"
X, Y, BLOCK = "threadIdx.x", "threadIdx.y", "blockIdx.x"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def bind(stage, *pairs):
    for loop, tag in zip(pairs[::2], pairs[1::2]):
        stage.bind(loop, te.thread_axis(tag))


def matmul(m, n, depth):
    a, b, k = (
        te.placeholder((m, depth), name="A"),
        te.placeholder((depth, n), name="B"),
        te.reduce_axis((0, depth), "k"),
    )
    return a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")


def tiled_matmul(m, n, depth, copies=1, fetchers=16):
    """Tiles of 16 by 16, with 2 by 2 virtual threads and 16 threads."""
    a, b, c = matmul(m, n, depth)
    s = te.create_schedule(c.op)
    shared = [s.cache_read(x, "shared", [c]) for x in (a, b)]
    local = [s.cache_read(x, "local", [c]) for x in shared]
    own = s.cache_write(c, "local")
    parts = []
    for axis in s[c].op.axis:
        block, rest = s[c].split(axis, 16)
        virtual, rest = s[c].split(rest, nparts=2)
        parts.append((block, virtual, *s[c].split(rest, nparts=4)))
    levels = list(zip(*parts))
    s[c].reorder(*(loop for level in levels for loop in level))
    block, thread = s[c].fuse(*levels[0]), s[c].fuse(*levels[2])
    bind(s[c], block, BLOCK, levels[1][0], "vthread", levels[1][1], "vthread", thread, X)
    s[own].compute_at(s[c], thread)
    outer, inner = s[own].split(s[own].op.reduce_axis[0], 8)
    s[own].reorder(outer, inner, *s[own].op.axis)
    for tile, part in zip(shared, local):
        s[part].compute_at(s[own], inner)
        s[tile].compute_at(s[own], outer)
        rest, lanes = s[tile].split(s[tile].fuse(*s[tile].op.axis), 4)
        s[tile].vectorize(lanes)
        bind(s[tile], s[tile].split(rest, fetchers)[1], X)
        if copies == 2:
            s[tile].double_buffer()
    if copies > 2:
        s[own].pipeline(outer, copies)
    s[shared[0]].storage_order(s[shared[0]].op.axis[::-1])
    s[shared[0]].storage_align(s[shared[0]].op.axis[1], 8, 4)
    return s, [a, b, c], shared, local


def test_a_shared_stage_spans_the_threads_and_a_local_one_does_not():
    s, _, shared, local = tiled_matmul(64, 64, 32)
    bounds = te.schedule.InferBound(s.normalize())
    boxes = [[bounds[axis].extent.value for axis in s[x].op.axis] for x in (*shared, *local)]
    assert boxes == [[16, 8], [8, 16], [2, 1], [1, 2]]


def run(module, inputs, expected, tolerance=1e-4):
    outputs = [np.full(x.shape, 77, x.dtype) for x in expected]
    check_cuda(module, *inputs, *outputs)
    for output, wanted in zip(outputs, expected):
        np.testing.assert_allclose(output, wanted, rtol=tolerance, atol=tolerance)


def check(s, args, inputs, *expected, tolerance=1e-4):
    module = treadle.build(s.mod["main"], target=TARGET) if args is None else treadle.build(s, args, TARGET)
    run(module, inputs, expected, tolerance)
    return module


def test_a_threads_tile_is_updated_with_no_test_of_rows_or_columns():
    s, args, _, _ = tiled_matmul(37, 45, 32)
    tests = find(treadle.lower(s, args, simple_mode=True)["main"].body, tir.IfThenElse)
    assert {store.buffer_var.name for test in tests for store in find(test, tir.Store)} == {"A.shared", "B.shared", "C"}


def test_vector_add_of_any_length():
    n = te.var("n")
    a, b = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    c = te.compute((n,), lambda i: a[i] + b[i], "C")
    s = te.create_schedule(c.op)
    block, thread = s[c].split(c.op.axis[0], 64)
    bind(s[c], block, BLOCK, thread, X)
    x, y = rand(131), rand(131, seed=1)
    check(s, [a, b, c], [x, y], x + y)


@pytest.mark.parametrize(
    ("sizes", "copies", "fetchers"),
    [
        ((37, 45, 27), 2, 16),
        slow((32, 48, 40), 3, 16),
        slow((37, 45, 27), 1, 12),
        slow((20, 36, 28), 2, 24),
        slow((5, 3, 2), 3, 16),
    ],
)
def test_shared_memory_matmul(sizes, copies, fetchers):
    (m, n, depth), (s, args, _, _) = sizes, tiled_matmul(*sizes, copies, fetchers)
    x, y = rand(m, depth), rand(depth, n, seed=1)
    check(s, args, [x, y], x @ y)


@pytest.mark.slow
def test_convolution_with_a_padded_halo_in_shared_memory():
    a, w = te.placeholder((2, 5, 11, 13), name="A"), te.placeholder((6, 5, 3, 3), name="W")
    c = topi.nn.conv2d_nchw(a, w, 2, 1, 1)
    s, padded = te.create_schedule(c.op), c.op.input_tensors[0]
    s[padded].compute_inline()
    tiles = [s.cache_read(x, "shared", [c]) for x in (padded, w)]
    own = s.cache_write(c, "local")
    n, f, y, x = s[c].op.axis
    (f0, f1), (y0, y1), (x0, x1) = s[c].split(f, 4), s[c].split(y, 4), s[c].split(x, 4)
    s[c].reorder(n, f0, y0, x0, y1, x1, f1)
    bind(s[c], s[c].fuse(n, f0), "blockIdx.z", y0, "blockIdx.y", x0, BLOCK, y1, Y, x1, X)
    s[own].compute_at(s[c], x1)
    outer, inner = s[own].split(s[own].op.reduce_axis[0], 2)
    s[own].reorder(outer, inner, *s[own].op.reduce_axis[1:], *s[own].op.axis)
    for tile in tiles:
        s[tile].compute_at(s[own], outer)
        rest, tx = s[tile].split(s[tile].fuse(*s[tile].op.axis), 4)
        bind(s[tile], tx, X, s[tile].split(rest, 4)[1], Y)
    data, weights = rand(2, 5, 11, 13), rand(6, 5, 3, 3)
    check(s, [a, w, c], [data, weights], conv2d_nchw_python(data, weights, 2, 1))


def row_reduction(rows, columns, reducer=te.sum, dtype="float32"):
    a, k = te.placeholder((rows, columns), dtype, "A"), te.reduce_axis((0, columns), "k")
    b = te.compute((rows,), lambda i: reducer(a[i, k], k), "B")
    return te.create_schedule(b.op), a, b


def bind_rows(stage, rows, team, row_tag=Y, team_tag=X):
    block, row = stage.split(stage.op.axis[0], rows)
    bind(stage, block, BLOCK, row, row_tag, stage.split(stage.op.reduce_axis[0], team)[1], team_tag)


@pytest.mark.parametrize(
    "layout",
    [(3, 96), *map(slow, [(3, 16), (3, 7), (2, 48), (1, 1024), (2, 1), (4, 6, X, Y), (2, 64, "vthread")])],
)
def test_a_sum_across_any_number_of_threads(layout):
    s, a, b = row_reduction(5, 203)
    bind_rows(s[b], *layout)
    check(s, [a, b], [x := rand(5, 203)], x.sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "int8", "int64"])
def test_a_maximum_of_other_types(dtype):
    s, a, b = row_reduction(3, 70, te.max, dtype)
    bind_rows(s[b], 2, 64)
    check(s, [a, b], [x := (rand(3, 70) * 50 - 60).astype(dtype)], x.max(1), tolerance=0)


def test_rfactor_with_a_store_predicate():
    s, a, b = row_reduction(te.var("n"), te.var("m"))
    partial = s.rfactor(b, s[b].split(b.op.reduce_axis[0], 16)[1])
    block, row = s[b].split(s[b].op.axis[0], 4)
    bind(s[b], block, BLOCK, row, Y)
    s[b].bind(s[b].op.reduce_axis[0], thread := te.thread_axis(X))
    s[partial].compute_at(s[b], s[b].op.reduce_axis[0])
    s[b].set_store_predicate(thread.var.equal(0))
    check(s, [a, b], [x := rand(7, 37)], x.sum(1))
    s[b].set_store_predicate(thread.var.equal(16))
    with pytest.raises(ScheduleError, match="could leave elements unwritten"):
        treadle.lower(s, [a, b])


def argmax(wins):
    reducer = te.comm_reducer(
        lambda x, y: tuple(tir.Select(wins(x, y), *pair) for pair in zip(x, y)),
        lambda *types: (tir.const(-1, types[0]), te.min_value(types[1])),
    )
    a, k = te.placeholder((5, 150), name="A"), te.reduce_axis((0, 150), "k")
    place, top = te.compute((5,), lambda i: reducer((k.var, a[i, k]), k), "B")
    s = te.create_schedule(place.op)
    bind_rows(s[place], 2, 64)
    return s, [a, place, top]


def test_a_tuple_reducer_that_breaks_its_ties():
    s, args = argmax(lambda x, y: te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0])))
    check(s, args, [x := np.round(rand(5, 150) * 9)], x.argmax(1).astype("int32"), x.max(1))


def test_reducers_that_do_not_commute_are_refused():
    s, a, b = row_reduction(4, 64, te.comm_reducer(lambda x, y: x * 2 + y, lambda dtype: tir.const(0, dtype)))
    bind_rows(s[b], 1, 32)
    for schedule in ((s, [a, b]), argmax(lambda x, y: x[1] >= y[1])):
        with pytest.raises(ScheduleError, match=r"stage B: .* not known to be commutative"):
            treadle.lower(*schedule)


@pytest.mark.parametrize(("scope", "teams"), [("local", (64, 64)), slow("", (64, 24)), slow("local", (20, 96))])
def test_softmax_in_one_kernel(scope, teams):
    a = te.placeholder((5, 150), name="A")
    out = topi.nn.softmax(a)
    s, (powers, total) = te.create_schedule(out.op), out.op.input_tensors
    s[powers].compute_inline()
    block, row = s[out].split(out.op.axis[0], 2)
    steps, thread = s[out].split(out.op.axis[1], 64)
    s[out].reorder(thread, steps)
    bind(s[out], block, BLOCK, row, Y, thread, X)
    for stage, team in zip((s[powers.op.input_tensors[1]], s[total]), teams):
        stage.compute_at(s[out], thread if scope else block)
        bind(stage, stage.split(stage.op.reduce_axis[0], team)[1], X)
    module = check(s, [a, out], [x := rand(5, 150)], softmax_python(x))
    assert module.get_source().count("__global__") == 1


def scan(step, width=32):
    x, state = te.placeholder((6, 70), name="X"), te.placeholder((6, 70), name="state")
    init = te.compute((1, 70), lambda _, i: x[0, i], "first")
    update = te.compute((6, 70), lambda t, i: state[t - 1, step(i)] + x[t, i], "update")
    result = te.scan(init, update, state, [x])
    s, threads = te.create_schedule(result.op), [te.thread_axis(BLOCK), te.thread_axis(X)]
    for stage in (s[init], s[update]):
        for loop, thread in zip(stage.split(stage.op.axis[1], width), threads):
            stage.bind(loop, thread)
    s[result].env_threads(threads)
    return s, [x, result]


def test_a_scan_runs_in_one_kernel_unless_its_blocks_would_have_to_wait():
    check(*scan(lambda i: i), [x := rand(6, 70)], x.cumsum(0))
    with pytest.raises(ScheduleError, match=r"stage update: .* another blockIdx.x"):
        treadle.lower(*scan(lambda i: 69 - i))


@pytest.mark.slow
def test_the_threads_of_one_block_wait_for_each_step_of_a_scan():
    x = rand(6, 70)
    check(*scan(lambda i: 69 - i, 96), [x], np.stack(list(itertools.accumulate(x, lambda a, b: a[::-1] + b))))


def mirrored(scope, tag):
    a = te.placeholder((4, 32), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, "B")
    c = te.compute(a.shape, lambda i, j: b[i, 31 - j], "C")
    s = te.create_schedule(c.op)
    bind(s[c], c.op.axis[0], BLOCK, c.op.axis[1], X)
    s[b].compute_at(s[c], c.op.axis[0])
    s[b].set_scope(scope)
    bind(s[b], b.op.axis[1], tag)
    return s, [a, c]


@pytest.mark.parametrize(("scope", "tag"), [("local", X), ("shared", "blockIdx.y")])
def test_reading_what_another_thread_or_block_keeps_is_refused(scope, tag):
    with pytest.raises(ScheduleError, match=f"stage C: .* that B writes at another {tag}"):
        treadle.lower(*mirrored(scope, tag))


def test_threads_with_rows_of_their_own_cannot_also_share_a_row():
    _, a, b = row_reduction(32, 32)
    c = te.compute((32,), lambda i: b[i] + 1, "C")
    s = te.create_schedule(c.op)
    bind(s[c], c.op.axis[0], X)
    s[b].compute_at(s[c], c.op.axis[0])
    bind(s[b], b.op.reduce_axis[0], X)
    with pytest.raises(ScheduleError, match=r"stage B: .* differs with i, the threadIdx\.x around it"):
        treadle.lower(s, [a, c])


def test_a_bound_schedule_is_not_built_for_a_cpu():
    with pytest.raises(TreadleError, match="cannot be built for a CPU"):
        treadle.build(*mirrored("shared", X), "llvm")


def test_one_thread_axis_cannot_take_two_loops_of_a_stage():
    *_, c = args = matmul(8, 8, 8)
    s = te.create_schedule(c.op)
    bind(s[c], c.op.axis[0], X, c.op.axis[1], X)
    with pytest.raises(ScheduleError, match=r"stage C: loop j is bound to threadIdx\.x, and so is i"):
        treadle.lower(s, args)


@pytest.mark.parametrize("sizes", [(37, 45, 27), slow((32, 48, 40))])
def test_shared_memory_matmul_from_a_block_schedule(sizes):
    sch = tir.Schedule(te.create_prim_func(matmul(*sizes)))
    c = sch.get_block("C")
    out = sch.cache_write(c, 0, "local")
    i, j, k = sch.get_loops(c)
    rows, columns = (sch.split(loop, [None, 2, 4, 2]) for loop in (i, j))
    outer, inner = sch.split(k, [None, 8])
    *levels, last = zip(rows, columns)
    sch.reorder(*(loop for level in levels for loop in level), outer, inner, *last)
    tags = ("blockIdx.y", BLOCK, "vthread.y", "vthread.x", Y, X)
    for loop, tag in zip((loop for level in levels for loop in level), tags):
        sch.bind(loop, tag)
    sch.reverse_compute_at(out, columns[2])
    for read in (1, 2):
        sch.compute_at(tile := sch.cache_read(c, read, "shared"), outer)
        _, ty, tx, lanes = sch.split(sch.fuse(*sch.get_loops(tile)[-2:]), [None, 4, 4, 4])
        sch.bind(ty, Y)
        sch.bind(tx, X)
        sch.vectorize(lanes)
        sch.storage_align(tile, 0, 0, 8, 4)
    sch.decompose_reduction(c, outer)
    sch.annotate(outer, "pipeline", 2)
    sizes_of = {x.buffer_var.name: x.extents[0] for x in find(treadle.lower(sch.mod)["main"].body, tir.Allocate)}
    assert {name: size.value for name, size in sizes_of.items()} == {"C_local": 4, "A_shared": 192, "B_shared": 160}
    x, y = rand(sizes[0], sizes[2]), rand(sizes[2], sizes[1], seed=1)
    check(sch, None, [x, y], x @ y)


@pytest.mark.slow
def test_convolution_from_a_block_schedule():
    a, w = te.placeholder((1, 3, 11, 13), name="A"), te.placeholder((2, 3, 3, 3), name="W")
    out = topi.nn.conv2d_nchw(a, w, 1, 1, 1)
    sch = tir.Schedule(te.create_prim_func([a, w, out]))
    c, padded = sch.get_block(out.op.name), sch.get_block(out.op.input_tensors[0].op.name)
    n, f, y, x, channel, *_ = sch.get_loops(c)
    (y0, y1), (x0, x1) = (sch.split(loop, [None, 4]) for loop in (y, x))
    sch.reorder(y0, x0, y1, x1)
    for loop, tag in ((sch.fuse(n, f), "blockIdx.z"), (y0, "blockIdx.y"), (x0, BLOCK), (y1, Y), (x1, X)):
        sch.bind(loop, tag)
    sch.set_scope(padded, 0, "shared")
    sch.compute_at(padded, channel)
    _, ty, tx = sch.split(sch.fuse(*sch.get_loops(padded)[-2:]), [None, 4, 4])
    sch.bind(ty, Y)
    sch.bind(tx, X)
    data, weights = rand(1, 3, 11, 13), rand(2, 3, 3, 3)
    check(sch, None, [data, weights], conv2d_nchw_python(data, weights, 1, 1))


@pytest.mark.parametrize("scope", ["shared", slow("local"), slow("global")])
def test_softmax_from_a_block_schedule(scope):
    a = te.placeholder((3, 150), name="A")
    sch = tir.Schedule(te.create_prim_func([a, topi.nn.softmax(a)]))
    sch.compute_inline(sch.get_block("T_softmax_exp"))
    row, column = sch.get_loops(sch.get_block("T_softmax_norm"))
    sch.bind(sch.split(column, [None, 64])[1], X)
    for name, team in (("T_softmax_expsum", 64), ("T_softmax_maxelem", 40)):
        sch.compute_at(block := sch.get_block(name), row)
        sch.set_scope(block, 0, scope)
        sch.bind(sch.split(sch.get_loops(block)[-1], [None, team])[1], X)
    sch.bind(row, BLOCK)
    check(sch, None, [x := rand(3, 150)], softmax_python(x))


def test_a_block_schedule_that_reads_another_threads_registers_is_refused():
    sch = tir.Schedule(te.create_prim_func(mirrored("local", X)[1]))
    b, (row, column) = sch.get_block("B"), sch.get_loops(sch.get_block("C"))
    sch.compute_at(b, row)
    sch.set_scope(b, 0, "local")
    for loop, tag in ((row, BLOCK), (column, X), (sch.get_loops(b)[-1], X)):
        sch.bind(loop, tag)
    with pytest.raises(ScheduleError, match=r"stage C: .* that B writes at another threadIdx\.x"):
        treadle.lower(sch.mod)


@pytest.mark.slow
def test_the_default_schedules():
    a, w, x, y = te.placeholder((2, 3, 5, 40)), te.placeholder((4, 3, 3, 3)), rand(2, 3, 5, 40), rand(4, 3, 3, 3)
    outs = [topi.nn.softmax(a), topi.sum(a), topi.argmax(a, 1), topi.cuda.conv2d_nchw(a, w, 1, 1, 1)]
    expected = [softmax_python(x, -1), np.array(x.sum()), x.argmax(1).astype("int32"), conv2d_nchw_python(x, y, 1, 1)]
    check(get_reduce_schedule(TARGET)(outs), [a, w, *outs], [x, y], *expected)
