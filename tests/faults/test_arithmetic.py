"""Kinds of arithmetic that compilers get wrong, each through every way that we have of computing it."""

import itertools
import mmap

import numpy as np
import pytest

import treadle
from fuzz.cuda import FORWARD, run_on_cpu
from treadle import te, tir, topi
from treadle.driver.build_module import schedule_to_module
from treadle.ir.traverse import rewrite
from treadle.reference import interpret

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WAYS = ["folded", "interpreted", "llvm", "vector"]


def every_way(main, *others):
    """Only the main dtype meets the C and C++ compilers, which are slow."""
    slow = [pytest.param(way, main, marks=pytest.mark.slow) for way in ("c", "cuda")]
    return pytest.mark.parametrize(("way", "dtype"), [*itertools.product(WAYS, (main, *others)), *slow])


def computed(way, functions, arrays):
    """Each function of an element of each array. The C text holds both scalar and vector loops."""
    if way == "folded":
        rows = [[tir.const(x[at].item(), x.dtype.name) for x in arrays] for at in range(len(arrays[0]))]
        columns = [[treadle.arith.Analyzer().simplify(f(*row)) for row in rows] for f in functions]
        return [np.array([x.value for x in column], column[0].dtype) for column in columns]
    inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
    return built(way, [lambda i, f=f: f(*(t[i] for t in inputs)) for f in functions], len(arrays[0]), inputs, arrays)


def built(way, functions, size, inputs, arrays):
    outputs = [te.compute((size,), lambda i: f(i)) for f in functions for _ in range(1 + (way == "c"))]
    s = te.create_schedule(outputs)
    for at, output in enumerate(outputs):
        outer, inner = s[output].split(output.op.axis[0], 8)
        if way == "cuda":
            s[output].bind(outer, te.thread_axis("blockIdx.x"))
        elif way == "vector" or (way == "c" and at % 2):
            s[output].vectorize(inner)
    results, tensors = [np.empty(size, output.dtype) for output in outputs], [*inputs, *outputs]
    if way == "interpreted":
        interpret(treadle.lower(s, tensors)["main"], *arrays, *results)
    elif way == "cuda":
        run_on_cpu(treadle.build(s, tensors, "cuda -arch=sm_80"), *arrays, *results, orders=[FORWARD])
    else:
        treadle.build(s, tensors, "c" if way == "c" else "llvm")(*arrays, *results)
    for scalar, vector in zip(results[::2], results[1::2]) if way == "c" else ():
        assert_same(vector, scalar, "vector against scalar C")
    return results[:: 1 + (way == "c")]


def assert_same(got, expected, what):
    """Equal to the sign of a zero."""
    np.testing.assert_array_equal(got, expected, what, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), f"zeros of {what}")


def check(way, cases, *arrays):
    """A case is a function for expressions and arrays alike, or a pair of one for each."""
    pairs = [case if isinstance(case, tuple) else (case, case) for case in cases]
    for at, got in enumerate(computed(way, [ours for ours, _ in pairs], arrays)):
        assert_same(got, pairs[at][1](*arrays), f"case {at}")


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 1, -2.5, 0.25, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([v for v in (0, 1, -1, 2, -3, 7, -8, low, low + 1, high - 1, high) if v >= low], dtype)


def pairs(values):
    return [np.array(side, values.dtype) for side in zip(*itertools.product(values, repeat=2))]


def truncated(a, b):
    return (a - np.fmod(a, b)) // b


@every_way("int32", "int8", "uint8", "int64")
def test_floor_and_truncating_division(way, dtype):
    nodes = {tir.FloorDiv: np.floor_divide, tir.FloorMod: np.mod, tir.Div: truncated, tir.Mod: np.fmod}
    by_constants = [
        (lambda a, _, n=node, d=d: n(a, tir.const(d, dtype)), lambda a, _, f=f, d=d: f(a, np.array(d, dtype)))
        for node, f in nodes.items()
        for d in ((4, 3) if dtype == "uint8" else (4, -3))
    ]
    check(way, [*nodes.items(), *by_constants], *pairs(edges(dtype)))


CHAINS = [
    lambda x: (x // 2 + 5) // 3,
    lambda x: (x % 6 + 1) % 3,
    lambda x: x % 6 * 5 % 15,
    lambda x: x // 4 % 6 // 2,
    lambda x: x // 12 * 12 + x // 3 % 4 * 3 + x % 3,
    lambda x: (x * 6 + 4) // 3 % 5,
    lambda x: (7 - x) // -2 % -3,
    lambda x: x // 2**30 // 2**30 // 16,
]


@every_way("int32", "int64")
def test_chains_of_division_on_data_wrap_where_numpy_does(way, dtype):
    clipped = (lambda x: (te.max(x, 0) - 1) // 3, lambda x: (np.maximum(x, 0) - 1) // 3)
    check(way, [*CHAINS, clipped], edges(dtype))


@pytest.mark.parametrize("way", [*WAYS[1:], *(pytest.param(way, marks=pytest.mark.slow) for way in ("c", "cuda"))])
def test_a_modulus_that_wraps_inside_a_vector(way):
    indices = [lambda i, m=m, k=k: (i + k) % m for m, k in ((8, 3), (12, 0), (16, -5), (3, 0))]
    indices += [lambda i: (20 - i) % 8, lambda i: i * 3 % 16, lambda i: (i + 5) // 8, lambda i: i // 12 * 16 + i % 12]
    a, data = te.placeholder((64,), "int32"), np.arange(64, dtype="int32") * 7
    values = [lambda i, f=f: f(i - 11) for f in CHAINS]
    got = built(way, [lambda i, f=f: a[f(i)] for f in indices] + values, 37, [a], [data])
    i = np.arange(37)
    np.testing.assert_array_equal(got, [data[f(i)] for f in indices] + [f(i) for f in values])


@every_way("float32", "uint8", "int64", "float16")
def test_casts_through_bool(way, dtype):
    cases = [lambda x, to=to: x.astype("bool").astype(to) for to in ("bool", "int8", "int32", "float32")]
    cases += [lambda x: (x.astype("bool") + x.astype("bool")).astype("int32")]
    cases += [(lambda x: tir.Not(x.astype("bool")), np.logical_not)]
    cases += [lambda x: (~x.astype("bool")).astype("int32")] * (way != "folded")
    check(way, cases, np.append(edges(dtype), np.array([256, 2**32]).astype(dtype)))


@every_way("int64")
def test_wide_integers_round_once_on_the_way_to_a_float(way, dtype):
    values = np.array([2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**60 + 3 * 2**36 - 1, 2**63 - 1], dtype)
    check(way, [lambda x: x.astype("float32"), lambda x: x.astype("uint64").astype("float32")], values)


@every_way("float32", "float16", "float64")
def test_identities_of_integers_do_not_hold_for_floats(way, dtype):
    cases = [lambda x: x - x, lambda x: x * 0, lambda x: 0 * x, lambda x: x / x, lambda x: -x, lambda x: 0 - x]
    cases += [lambda x: x - 0, lambda x: x * 1, lambda x: 0 / x]
    zero, minus_zero = np.array([0.0, -0.0], dtype)
    cases += [lambda x: x + zero, lambda x: zero + x, lambda x: x + minus_zero, lambda x: x - minus_zero]
    cases += [(tir.abs, np.abs)]
    cases += [(lambda x: tir.EQ(x, x), lambda x: x == x), (lambda x: tir.Not(x < 1), lambda x: ~(x < 1))]
    check(way, cases, edges(dtype))


@every_way("float32", "float16", "float64")
def test_min_and_max_pass_nan_on(way, dtype):
    cases = [(te.min, np.minimum), (te.max, np.maximum)]
    for (ours, theirs), c in itertools.product(cases[:], (1, np.inf, -np.inf, np.nan)):
        cases.append((lambda a, _, f=ours, c=c: f(a, tir.const(c, dtype)), lambda a, _, f=theirs, c=c: f(a, c)))
        cases.append((lambda a, _, f=ours, c=c: f(tir.const(c, dtype), a), lambda a, _, f=theirs, c=c: f(c, a)))
    check(way, cases, *pairs(edges(dtype)[1:]))  # NumPy leaves open which of two zeros is the lesser


ROWS, WIDTH = 5, 2**30 + 8
CPUS = pytest.mark.parametrize("target", ["llvm", pytest.param("c", marks=pytest.mark.slow)])
SHAPES = pytest.mark.parametrize("symbolic", [False, True])


def sparse(*shape, dtype="int8"):
    """Zeros that take memory only where they are written."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)))


def marked(dtype="int8"):
    data = sparse(ROWS, WIDTH, dtype=dtype)
    data[:, -8:] = np.arange(1, ROWS * 8 + 1).reshape(ROWS, 8)
    return data


def extents(symbolic):
    return (te.size_var("n"), te.size_var("m")) if symbolic else (ROWS, WIDTH)


@CPUS
@SHAPES
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_offsets_past_two_to_the_31(target, symbolic, dtype):
    n, m = extents(symbolic)
    a = te.placeholder((n, m), dtype)
    corner = te.compute((n, 8), lambda i, j: a[i, m - 8 + j])
    s = te.create_schedule(corner)
    s[corner].parallel(corner.op.axis[0])
    s[corner].vectorize(corner.op.axis[1])
    treadle.build(s, [a, corner], target)(data := marked(dtype), out := np.empty((ROWS, 8), dtype))
    np.testing.assert_array_equal(out, data[:, -8:])


@CPUS
@SHAPES
@pytest.mark.parametrize("view", ["by hand", "reshape", "flat"])
def test_reshaped_indices_past_two_to_the_31(target, symbolic, view):
    n, m = extents(symbolic)
    a = te.placeholder((n, m), "int8")
    if view == "by hand":
        tall = te.compute((m, n), lambda i, j: a[(i * n + j) // m, (i * n + j) % m])
    else:
        tall = topi.reshape(topi.reshape(a, (n * m,)) if view == "flat" and symbolic else a, (m, n))
    corner = te.compute((2, n), lambda i, j: tall[m - 2 + i, j])
    s = te.create_schedule(corner)
    for stage in (stage for stage in s.stages if stage.op is not corner.op and stage.op is not a.op):
        stage.compute_inline()
    treadle.build(s, [a, corner], target)(data := marked(), out := np.empty((2, ROWS), "int8"))
    np.testing.assert_array_equal(out, data.reshape(WIDTH, ROWS)[-2:])


@CPUS
@SHAPES
def test_gathered_rows_past_two_to_the_31(target, symbolic):
    n, m = extents(symbolic)
    a, rows = te.placeholder((n, m), "int8"), te.placeholder((2,), "int32")
    picked = te.compute((2, 8), lambda i, j: a[rows[i], m - 8 + j])
    data, out = marked(), np.empty((2, 8), "int8")
    treadle.build(te.create_schedule(picked), [a, rows, picked], target)(data, np.array([4, 2], "int32"), out)
    np.testing.assert_array_equal(out, data[[4, 2], -8:])


@CPUS
def test_one_extent_past_two_to_the_31(target):
    size, data = ROWS * WIDTH, marked().reshape(-1)
    for extent in (size, te.size_var("n", "int64")):
        a = te.placeholder((extent,), "int8")
        ends = te.compute((ROWS, 8), lambda i, j: a[i * WIDTH + (WIDTH - 8) + j])
        treadle.build(te.create_schedule(ends), [a, ends], target)(data, out := np.empty((ROWS, 8), "int8"))
        np.testing.assert_array_equal(out.ravel(), np.arange(1, 41))
    a = te.placeholder((te.size_var("n"),), "int8")
    last = te.compute((1,), lambda i: a[a.shape[0] - 1])
    with pytest.raises(treadle.TreadleError, match="declare n as int64"):
        treadle.build(te.create_schedule(last), [a, last], target)(data, np.empty(1, "int8"))


@CPUS
@SHAPES
def test_scratch_past_two_to_the_31(target, symbolic):
    n, m = extents(symbolic)
    a = te.placeholder((n, m), "int8")

    def through_scratch(ins, outs):
        ib = tir.ir_builder.create()
        first, second = (ib.allocate("int8", (n, m), scope="global") for _ in range(2))
        source, out = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, n) as i:
            first[i, m - 1], second[i, m - 1] = source[i, m - 1], source[i, m - 2]
        with ib.for_range(0, n) as i:
            out[i] = first[i, m - 1] + second[i, m - 1]
        return ib.get()

    b = te.extern((n,), [a], through_scratch, dtype="int8")
    treadle.build(te.create_schedule(b), [a, b], target)(data := marked(), out := np.empty(ROWS, "int8"))
    np.testing.assert_array_equal(out, data[:, -1] + data[:, -2])


@CPUS
@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("shape", [(ROWS, WIDTH), (1, 2**31 - 1), None])
def test_a_fused_and_split_loop_past_two_to_the_31(target, blocks, shape):
    """Only the last steps of the loop are run."""
    a, (rows, width) = te.placeholder(shape or extents(True), "int8"), shape or (ROWS, WIDTH)
    b = te.compute(a.shape, lambda i, j: a[i, j] + (j % 11 + i).astype("int8"), "b")
    if blocks:
        sch = tir.Schedule(te.create_prim_func([a, b]))
        sch.split(sch.fuse(*sch.get_loops("b")) if rows > 1 else sch.get_loops("b")[1], [None, 7])
        func = sch.mod["main"]
    else:
        s = te.create_schedule(b)
        s[b].split(s[b].fuse(*b.op.axis), 7)
        func = schedule_to_module(s, [a, b])["main"]

    def last_steps(x):
        is_long = isinstance(x, tir.For) and not (isinstance(x.extent, tir.IntImm) and x.extent.value < 8)
        return x.replace(min=x.extent - 3, extent=tir.const(3, x.extent.dtype)) if is_long else x

    data, out = sparse(rows, width), sparse(rows + 1, width)
    data[-1, -8:] = np.arange(8)
    treadle.build(func.with_body(rewrite(func.body, last_steps)), target=target)(data, out[:-1])
    np.testing.assert_array_equal(out[-2, -8:], data[-1, -8:] + np.arange(width - 8, width) % 11 + rows - 1)
    assert not out[-1, :8].any()


@CPUS
def test_strides_past_two_to_the_31(target):
    a = te.placeholder((2, 2, WIDTH), "float32")
    b = te.compute((2, 2, 8), lambda i, j, k: a[i, j, WIDTH - 8 + k])
    data = marked("float32")[:4].reshape(2, 2, WIDTH)
    for strides in ([2 * WIDTH, WIDTH, 1], [te.var("outer", "int64"), te.var("inner"), 1]):
        binds = {a: tir.decl_buffer(a.shape, a.dtype, strides=strides)}
        treadle.build(te.create_schedule(b), [a, b], target, binds=binds)(data, out := np.empty((2, 2, 8), "float32"))
        np.testing.assert_array_equal(out, data[..., -8:])


def test_an_index_that_overflows_on_its_way():
    a, k = te.placeholder((108_844,), "int32"), te.reduce_axis((0, 100_000))
    resampled = te.compute((100_000,), lambda i: te.if_then_else(i * 48_000 > 0, a[i * 48_000 // 44_100], -1))
    total = te.compute((), lambda: te.sum(a[k * 48_000 // 44_100] % 5, axis=k))
    expected = np.arange(100_000) * 48_000 // 44_100
    got = treadle.compile([a, resampled, total])(np.arange(108_844, dtype="int32"))
    assert got[0].tolist() == [-1, *expected[1:]] and got[1] == (expected % 5).sum()
