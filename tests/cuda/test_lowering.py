"""The passes for GPUs: what they make of a kernel, what they refuse, and that its text gives NumPy's answer."""

import random

import numpy as np
import pytest

import treadle
from fuzz.cuda import check_cuda, run_on_cpu
from treadle import ir, te, tir
from treadle.analysis.interface import interface_of
from treadle.codegen.cuda import emit_module
from treadle.driver.build_module import compact_function
from treadle.errors import BoundsError, ScheduleError
from treadle.ir.traverse import find, rewrite
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_module
from treadle.target.target import resolve

X, Y, BLOCK = "threadIdx.x", "threadIdx.y", "blockIdx.x"


class Lowered:
    def __init__(self, source, args=None, arch="sm_90", check_bounds=False):
        target = resolve(f"cuda -arch={arch}")
        func = source if args is None else compact_function(source, args, None, check_bounds)
        options = Options(machine=resolve("llvm").machine, gpu=target.gpu, check_bounds=check_bounds)
        self.func = lower_module({"f": func}, options)["f"]
        self.source = emit_module({"f": (self.func, interface_of(self.func))}, target.gpu)

    def calls(self, name):
        return [call for call in find(self.func.body, ir.Call) if call.op.name == f"tir.{name}"]

    @property
    def barriers(self):
        return self.source.text.count("__syncthreads()")

    def widths(self, name):
        """The types in which a buffer is read or written."""
        found = find(self.func.body, (ir.Load, ir.Store))
        return {getattr(x, "value", x).dtype for x in found if x.buffer_var.name == name}


def bind(stage, *pairs):
    for loop, tag in zip(pairs[::2], pairs[1::2]):
        stage.bind(loop, te.thread_axis(tag))


def spread(stage, threads=32, lanes=1):
    rest = stage.fuse(*stage.op.axis)
    if lanes > 1:
        rest, inner = stage.split(rest, lanes)
        stage.vectorize(inner)
    block, thread = stage.split(rest, threads)
    bind(stage, block, BLOCK, thread, X)
    return block, thread


def whole(*shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def matmul(m, n, depth, copies=1, tile=(2, 2, 2), step=8, lanes=4, threads=(4, 4), fetchers=None, **extra):
    """`tile` is the virtual threads and the elements of each, on the rows and the columns."""
    dtype, scale, pad = extra.get("dtype", "float32"), extra.get("scale", 1), extra.get("pad", 0)
    a, b = te.placeholder((m, depth), dtype, "A"), te.placeholder((depth, n), dtype, "B")
    left = te.compute(
        (m + pad, depth), lambda i, k: te.if_then_else(i >= pad, a[i - pad, k], tir.const(0, dtype)) * scale, "L"
    )
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((m + pad, n), lambda i, j: te.sum(left[i, k].astype("float32") * b[k, j].astype("float32"), k), "C")
    s = te.create_schedule(c.op)
    s[left].set_scope("shared")
    shared = [left, s.cache_read(b, "shared", [c])]
    local = [s.cache_read(x, "local", [c]) for x in shared]
    own, parts = s.cache_write(c, "local"), []
    for axis, size, count in zip(s[c].op.axis, tile[1:], threads):
        rest, inner = s[c].split(axis, size)
        rest, thread = s[c].split(rest, count)
        parts.append((*s[c].split(rest, tile[0]), thread, inner))
    blocks, virtual, real, inner = zip(*parts)
    s[c].reorder(*blocks, *virtual, *real, *inner)
    bind(s[c], s[c].fuse(*blocks), BLOCK, virtual[0], "vthread", virtual[1], "vthread", real[0], Y, real[1], X)
    s[c].vectorize(inner[1])
    s[own].compute_at(s[c], real[1])
    outer, inner = s[own].split(s[own].op.reduce_axis[0], step)
    s[own].reorder(outer, inner, *s[own].op.axis)
    s[own].pragma(outer, "auto_unroll_max_step", extra.get("unroll", 0))
    for stage, part in zip(shared, local):
        s[part].compute_at(s[own], inner)
        s[part].vectorize(s[part].op.axis[1])
        s[stage].compute_at(s[own], outer)
        rest, vector = s[stage].split(s[stage].fuse(*s[stage].op.axis), lanes)
        s[stage].vectorize(vector)
        rest, x = s[stage].split(rest, (fetchers or threads)[1])
        bind(s[stage], x, X, s[stage].split(rest, (fetchers or threads)[0])[1], Y)
    if copies > 1:
        s[own].pipeline(outer, copies)
    if extra.get("transposed"):
        s[left].storage_order(s[left].op.axis[::-1])
    return s, [a, b, c]


def check_matmul(lowered, m, n, depth, run=run_on_cpu, dtype="float32", scale=1, pad=0, **_):
    a, b = whole(m, depth, dtype=dtype), whole(depth, n, dtype=dtype, seed=1)
    expected = np.pad(a.astype("float32") * scale, ((pad, 0), (0, 0))) @ b.astype("float32")
    np.testing.assert_array_equal(run(lowered.source, a, b), expected)


def test_a_tiled_matmul_has_two_barriers_wide_copies_and_no_guards():
    lowered = Lowered(*matmul(32, 32, 32, tile=(2, 2, 4)))
    assert lowered.barriers == 2 and not find(lowered.func.body, ir.IfThenElse)
    assert lowered.widths("A") == lowered.widths("B") == lowered.widths("C") == {"float32x4"}
    assert not any(x.dtype == "int64" for x in find(lowered.func.body, (ir.Var, ir.BinaryOp, ir.Cast)))
    check_matmul(lowered, 32, 32, 32)


@pytest.mark.parametrize(
    ("arch", "copies", "depth", "extra", "asynchronous"),
    [
        ("sm_90", 3, 40, {"pad": 3}, 2),
        ("sm_80", 4, 16, {}, 2),
        ("sm_90", 2, 36, {"transposed": True}, 1),
        ("sm_90", 3, 40, {"scale": 2}, 1),
        ("sm_75", 2, 40, {"pad": 1}, 0),
    ],
)
def test_a_pipeline_has_one_barrier(arch, copies, depth, extra, asynchronous):
    lowered = Lowered(*matmul(20, 24, depth, copies, **extra), arch)
    assert lowered.barriers == 1
    assert len({id(call.args[0]) for call in lowered.calls("cp_async")}) == asynchronous
    check_matmul(lowered, 20, 24, depth, **extra)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_a_pipeline_of_symbolic_length(arch):
    lowered = Lowered(*matmul(te.var("m"), te.var("n"), te.var("depth"), 3), arch)
    check_matmul(lowered, 17, 20, 44, check_cuda)
    for sizes in ((5, 7, 3), (16, 16, 9), (3, 4, 0), (0, 4, 4)):
        check_matmul(lowered, *sizes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_schedules(seed):
    pick = random.Random(seed).choice
    sizes = [pick([1, 7, 12, 16, 30, 32]) for _ in range(3)]
    setting = {
        "copies": pick([1, 1, 2, 3]),
        "tile": (pick([1, 2]), pick([1, 2, 3]), pick([1, 2, 4])),
        "step": pick([1, 3, 4, 8]),
        "lanes": pick([1, 2, 3, 4, 8]),
        "threads": (pick([1, 2, 3]), pick([2, 4, 5])),
        "fetchers": pick([None, None, (1, 3), (4, 8)]),
        "dtype": pick(["float32", "float32", "float16", "int8", "float64"]),
        "scale": pick([1, 1, 2]),
        "pad": pick([0, 0, 2]),
        "transposed": pick([False, True]),
        "unroll": pick([0, 64]),
    }
    source, args = matmul(*sizes, **setting)
    if pick([False, False, True]):
        source, args = treadle.lower(source, args)["main"], None
    check_matmul(Lowered(source, args, pick(["sm_75", "sm_90"])), *sizes, **setting)


@pytest.mark.parametrize(("dtype", "wide"), [("float32", "float32x4"), ("float16", "float16x8")])
def test_arithmetic_between_wide_copies_with_a_tail(dtype, wide):
    n = te.var("n")
    a, b = te.placeholder((n,), dtype, "A"), te.placeholder((n + 1,), dtype, "B")
    c = te.compute((n,), lambda i: (a[i] + b[i + 1]) * a[i], "C")
    s = te.create_schedule(c.op)
    spread(s[c], lanes=8)
    lowered = Lowered(s, [a, b, c])
    assert lowered.widths("A") == lowered.widths("C") == {dtype, wide} and lowered.widths("B") == {dtype}
    x, y = (np.random.default_rng(size).random(size).astype(dtype) for size in (301, 302))
    np.testing.assert_array_equal(run_on_cpu(lowered.source, x, y), (x + y[1:]) * x)


def test_kernels_in_turn_with_scratch_and_a_scalar_stage():
    a = te.placeholder((70,), name="A")
    b = te.compute((70,), lambda i: a[i // 3] + a[i % 7], "B")
    first = te.compute((), lambda: b[5] + 1, "first")
    c = te.compute((70,), lambda i: b[69 - i] * first(), "C")
    s = te.create_schedule(c.op)
    spread(s[b])
    spread(s[c])
    lowered, x, i = Lowered(s, [a, c]), whole(70), np.arange(70)
    assert [kernel.block for kernel in lowered.source.plans["f"].kernels] == [(32, 1, 1), (1, 1, 1), (32, 1, 1)]
    assert not find(lowered.func.body, ir.Select)
    sums = x[i // 3] + x[i % 7]
    np.testing.assert_array_equal(run_on_cpu(lowered.source, x), sums[::-1] * (sums[5] + 1))


def test_an_index_that_may_pass_32_bits_has_64():
    a = te.placeholder((1 << 16, 1 << 16), "int8", "A")
    b = te.compute(a.shape, lambda i, j: a[j, i], "B")
    s = te.create_schedule(b.op)
    bind(s[b], b.op.axis[0], BLOCK, s[b].split(b.op.axis[1], 256)[1], X)
    assert {x.index.dtype for x in find(Lowered(s, [a, b]).func.body, (ir.Load, ir.Store))} == {"int64"}


def by_hand(write, threads=32):
    """A kernel of one block over the arrays A and B, with the shared array S."""
    builder, buffers = tir.ir_builder.create(), [tir.decl_buffer((32,), "int32", name) for name in "AB"]
    thread = te.thread_axis(X)
    builder.scope_attr(thread, "thread_extent", threads)
    write(builder, thread.var, *map(builder.buffer_ptr, buffers), builder.allocate("int32", 32, "S", "shared"))
    return tir.PrimFunc(buffers, builder.get())


def test_a_thread_that_reads_only_its_own_elements_needs_no_barrier():
    def write(builder, t, a, b, s):
        s[t] = 0
        with builder.for_range(0, 3):
            s[t] += a[t]
        b[t] = s[t]

    lowered = Lowered(by_hand(write))
    assert lowered.barriers == 0
    np.testing.assert_array_equal(run_on_cpu(lowered.source, x := whole(32, dtype="int32")), x * 3)


def test_a_barrier_is_lifted_out_of_a_condition_on_data_that_it_changes():
    def write(builder, t, a, b, s):
        b[t], s[t] = a[t], -1
        with builder.if_scope(b[t] > 0):
            b[t], s[t] = 0, t
            b[t] = s[31 - t]

    x = whole(32, dtype="int32")
    expected = np.where(x > 0, np.where(x > 0, np.arange(32), -1)[::-1], x)
    np.testing.assert_array_equal(run_on_cpu(Lowered(by_hand(write)).source, x), expected)


def test_a_barrier_in_a_loop_that_threads_leave_at_different_times_is_refused():
    def write(builder, t, a, b, s):
        with builder.for_range(0, t, name="turn"):
            s[t] = a[t]
            b[t] = s[31 - t]

    with pytest.raises(ScheduleError, match=r"B: the threads of a block must wait .* the loop turn"):
        Lowered(by_hand(write))


def test_a_failed_index_check_does_not_hold_up_a_barrier():
    def write(builder, t, a, b, s):
        s[t] = a[a[t]]
        b[t] = s[31 - t]

    lowered, x = Lowered(by_hand(write), check_bounds=True), np.arange(32, dtype="int32")
    np.testing.assert_array_equal(run_on_cpu(lowered.source, x), x[::-1])
    with pytest.raises(BoundsError, match="the index is 32"):
        run_on_cpu(lowered.source, x + 1)


@pytest.mark.parametrize(
    ("size", "tag", "message"),
    [
        (2048, X, "B has 2048 threads in a block"),
        (128, "threadIdx.z", "the limit is 64"),
        (70000, "blockIdx.y", "B has the extent 70000 on blockIdx.y.*bind the loop to blockIdx.x"),
        (te.var("n"), X, "B.* constant"),
        (8, None, "B is in GPU memory, but its loop i is not inside any loop that is bound"),
    ],
)
def test_launches_that_cannot_run_are_refused(size, tag, message):
    a = te.placeholder((size,), name="A")
    b = te.compute((size,), lambda i: a[i] + 1, "B")
    s = te.create_schedule(b.op)
    bind(s[b], *([b.op.axis[0], tag] if tag else []))
    with pytest.raises(ScheduleError, match=message):
        Lowered(s, [a, b])


@pytest.mark.parametrize(
    ("size", "scope", "message"),
    [
        (1 << 16, "shared", "262144 bytes of shared memory"),
        (1 << 18, "local", "1048576 bytes of local memory"),
        (te.var("n"), "shared", "A.shared is in shared memory, so its size must be constant"),
    ],
)
def test_buffers_that_do_not_fit_are_refused(size, scope, message):
    a, k = te.placeholder((4, size), name="A"), te.reduce_axis((0, size), "k")
    b = te.compute((4,), lambda i: te.sum(a[i, k], k), "B")
    s = te.create_schedule(b.op)
    s[s.cache_read(a, scope, [b])].compute_at(s[b], b.op.axis[0])
    bind(s[b], b.op.axis[0], BLOCK)
    with pytest.raises(ScheduleError, match=message):
        Lowered(s, [a, b])


def test_a_tile_that_a_later_step_relies_on_is_not_pipelined():
    def write(builder, t, a, b, s):
        b[t] = 0
        with builder.for_range(0, 4, name="step") as step:
            with builder.if_scope(step % 2 == 0):
                s[t] = a[t] + step
            b[t] += s[31 - t]

    func, x = by_hand(write), whole(32, dtype="int32")
    body = rewrite(func.body, lambda s: s.replace(annotations={"pipeline": 2}) if type(s) is ir.For else s)
    np.testing.assert_array_equal(run_on_cpu(Lowered(func.with_body(body)).source, x), x[::-1] * 4 + 4)


def test_a_host_loop_launches_each_step_of_a_scan():
    steps, n = te.var("steps"), te.var("n")
    x, state = te.placeholder((steps, n), name="X"), te.placeholder((steps, n), name="state")
    first = te.compute((1, n), lambda _, i: x[0, i], "first")
    update = te.compute((steps, n), lambda t, i: state[t - 1, n - 1 - i] + x[t, i], "update")
    result = te.scan(first, update, state, [x])
    s = te.create_schedule(result.op)
    for stage in (s[first], s[update]):
        block, thread = stage.split(stage.op.axis[1], 32)
        bind(stage, block, BLOCK, thread, X)
    expected = (data := whole(4, 45)).copy()
    for t in range(1, 4):
        expected[t] += expected[t - 1, ::-1]
    np.testing.assert_array_equal(run_on_cpu(Lowered(s, [x, result]).source, data), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_as_on_the_cpu(dtype):
    a = te.placeholder((64,), name="A")
    b = te.compute(
        (64,), lambda i: ((x := a[i].astype(dtype)) * x + x / a[63 - i].astype(dtype)).astype("float32"), "B"
    )
    s, x, expected = te.create_schedule(b.op), np.linspace(0.1, 9, 64, dtype="float32"), np.empty(64, "float32")
    treadle.build(s, [a, b], "llvm")(x, expected)
    spread(s[b], 16, 4)
    np.testing.assert_array_equal(run_on_cpu(Lowered(s, [a, b]).source, x), expected)


def test_padding_that_differs_between_lanes_is_copied_wide_only_inside():
    a = te.placeholder((5, 16), name="A")
    b = te.compute(
        (7, 24), lambda i, j: te.if_then_else(te.all(i >= 1, i < 6, j >= 5, j < 18), a[i - 1, j - 4], 9.0), "B"
    )
    s, x, expected = te.create_schedule(b.op), whole(5, 16), np.full((7, 24), 9, "float32")
    spread(s[b], lanes=4)
    lowered, expected[1:6, 5:18] = Lowered(s, [a, b]), x[:, 1:14]
    assert lowered.widths("A") == {"float32", "float32x4"}
    np.testing.assert_array_equal(run_on_cpu(lowered.source, x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_shared_stages(seed):
    """Stencils feed a sum through shared tiles, at several depths of a nest whose loops may each be pipelined."""
    pick = random.Random(seed).choice
    n, depth, threads = pick([9, 16, 37]), pick([3, 8, 13]), pick([4, 6, 8])
    a, k = te.placeholder((depth, n + 4), name="A"), te.reduce_axis((0, depth), "k")
    b = te.compute((depth, n + 2), lambda r, i: a[r, i] - a[r, i + 2], "B")
    c = te.compute((depth, n), lambda r, i: b[r, i + 1] * 2 + b[r, i], "C")
    d = te.compute((n,), lambda i: te.sum(c[k, i] * b[k, i + 2], k), "D")
    s = te.create_schedule(d.op)
    staged = s.cache_read(a, pick(["shared", "local"]), [b])
    rest, thread = s[d].split(d.op.axis[0], threads)
    rest, virtual = s[d].split(rest, pick([1, 2]))
    block, serial = s[d].split(rest, pick([1, 2]))
    rest, inner = s[d].split(k, pick([1, 2, 3]))
    levels = s[d].split(rest, pick([2, 3]))
    s[d].reorder(block, serial, virtual, thread, *levels, inner)
    bind(s[d], block, BLOCK, virtual, "vthread", thread, X)
    tiles = [staged, b, c] if staged.op.name.endswith("shared") else [b, c]
    for tile, level in zip(tiles, sorted(pick([0, 1]) for _ in tiles)):
        s[tile].set_scope("shared")
        s[tile].compute_at(s[d], levels[level])
        rest, lanes = s[tile].split(s[tile].fuse(*s[tile].op.axis), pick([1, 2, 4]))
        s[tile].vectorize(lanes)
        bind(s[tile], own := s[tile].split(rest, pick([3, threads, 11]))[1], X)
        if tile is b and len(tiles) == 2:
            s[staged].compute_at(s[b], own)
    for loop in levels:
        if (copies := pick([1, 2, 3])) > 1:
            s[d].pipeline(loop, copies)
    x = whole(depth, n + 4)
    y = x[:, :-2] - x[:, 2:]
    result = run_on_cpu(Lowered(s, [a, d], pick(["sm_75", "sm_90"])).source, x)
    np.testing.assert_array_equal(result, ((y[:, 1:-1] * 2 + y[:, :-2]) * y[:, 2:]).sum(0))


def test_reading_what_another_thread_keeps_in_private_is_refused():
    def write(builder, t, a, b, s):
        own = builder.allocate("int32", 32, "own", "local")
        own[t] = a[t]
        b[t] = own[31 - t]

    with pytest.raises(ScheduleError, match="each thread computes a part of own and reads other parts"):
        Lowered(by_hand(write))


def test_threads_that_add_to_overlapping_parts_of_a_shared_tile_are_refused():
    a, k = te.placeholder((2, 20, 3), name="A"), te.reduce_axis((0, 3), "k")
    b = te.compute((2, 20), lambda i, j: te.sum(a[i, j, k], k), "B")
    sch = tir.Schedule(te.create_prim_func([a, te.compute((2, 20), lambda i, j: b[i, j] + 1, "C")]))
    thread, _ = sch.split(sch.split(sch.fuse(*sch.get_loops("C")), [None, 5])[1], [None, 4])
    sch.bind(thread, X)
    sch.compute_at("B", thread)  # only the extents of its loops differ between the threads
    sch.set_scope("B", 0, "shared")
    with pytest.raises(ScheduleError, match=r"several steps of threadIdx.x would update the same element of B"):
        treadle.build(sch.mod, target="cuda")
