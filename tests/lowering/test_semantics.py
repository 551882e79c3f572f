"""Scalar and vector code give NumPy's answers at the awkward values."""

import itertools
import math
import operator

import numpy as np
import pytest
from support.common import behind_fences

import treadle
from treadle import te, tir
from treadle.ir.intrinsics import UNARY_MATH
from treadle.reference import check_kernel

INTEGERS = ["int8", "int32", "int64", "uint8", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]


@pytest.fixture(params=["llvm", "c"])
def back_end(request):
    with treadle.target.Target(request.param):
        yield


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        return np.array(
            [0, -0.0, 1, -1.5, 2.5, 300.7, limits.max, limits.min, limits.smallest_subnormal, np.inf, -np.inf, np.nan],
            dtype,
        )
    limits = np.iinfo(dtype)
    return np.array(
        [v for v in (0, 1, -1, 2, 7, -7, 31, 33, 64, 100, limits.max, limits.min) if v >= limits.min], dtype
    )


def run(functions, *arrays):
    """Each function on the arrays, as a scalar loop and as a vector loop with a tail."""
    inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
    outputs = [te.compute(arrays[0].shape, lambda i: f(*(t[i] for t in inputs))) for f in functions for _ in range(2)]
    s = te.create_schedule(outputs)
    for output in outputs[1::2]:
        s[output].vectorize(s[output].split(output.op.axis[0], 8)[1])
    results = [np.empty(arrays[0].shape, output.dtype) for output in outputs]
    treadle.build(s, inputs + outputs)(*arrays, *results)
    for scalar, vector in zip(results[::2], results[1::2]):
        np.testing.assert_array_equal(scalar, vector)
    return results[::2]


def pairs(dtype):
    return [np.array(side, dtype) for side in zip(*itertools.product(awkward(dtype), repeat=2))]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS + ["bool"])
def test_binary_operators(dtype, back_end):
    same = [operator.add, operator.mul, operator.lt, operator.ge, operator.eq, operator.ne]
    if dtype in INTEGERS:
        same += [operator.sub, operator.floordiv, operator.mod, operator.lshift, operator.rshift, operator.xor]
    if dtype in FLOATS:
        same += [operator.truediv, lambda a, b: a - a, lambda a, b: a * (b - b)]
    ours, theirs = [*same, te.min, te.max], [*same, np.minimum, np.maximum]
    with np.errstate(all="ignore"):
        for got, function in zip(run(ours, *pairs(dtype)), theirs):
            np.testing.assert_array_equal(got, function(*pairs(dtype)), str(function))


def test_division_by_constants_floors_and_truncates(back_end):
    values, divisors = awkward("int32"), (2, 3, 8, -1, -4)
    results = run(
        [lambda a, f=f, d=d: f(a, d) for d in divisors for f in (te.floordiv, te.floormod, te.truncmod)], values
    )
    with np.errstate(all="ignore"):
        expected = [f(values, np.int32(d)) for d in divisors for f in (np.floor_divide, np.mod, np.fmod)]
    np.testing.assert_array_equal(results, expected)


def test_casts(back_end):
    to_int, to_byte, to_bool = run([lambda a, t=t: a.astype(t) for t in ("int32", "uint8", "bool")], awkward("float32"))
    assert to_int.tolist() == [0, 0, 1, -1, 2, 300, 2**31 - 1, -(2**31), 0, 2**31 - 1, -(2**31), 0]
    assert to_byte.tolist() == [0, 0, 1, 0, 2, 255, 255, 0, 0, 255, 0, 0]
    np.testing.assert_array_equal(to_bool, awkward("float32") != 0)
    np.testing.assert_array_equal(
        run([lambda a: a.astype("bool").astype("int32")], np.array([0, 2, 256], "int32")), [[0, 1, 1]]
    )


def test_float64_to_float16_rounds_once(back_end):
    values = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11, 1 + 3 * 2**-11 - 2**-40, 1e300, -1e-300, np.nan, 65519.99999])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run([lambda a: a.astype("float16")], values)[0], values.astype("float16"))


@pytest.mark.parametrize("dtype", FLOATS)
def test_maths_functions(dtype):
    x = te.placeholder((19,), dtype)
    functions = [
        getattr(tir, name) for name in (*UNARY_MATH, "floor", "ceil", "round", "nearbyint", "abs", "isnan", "isinf")
    ]
    functions += [lambda a, f=f: f(a, a + tir.const(2, dtype)) for f in (tir.power, tir.atan2, tir.hypot, tir.fmod)]
    tensors = [x, *(te.compute(x.shape, lambda i: f(x[i])) for f in functions)]
    values = np.array([*np.linspace(-3, 3, 13), 0.1, 20, -0.9, np.inf, -np.inf, np.nan], dtype)
    check_kernel(treadle.compile(tensors), tensors, {x: values})
    s = te.create_schedule(tensors[1:])
    for result in tensors[1:]:
        s[result].vectorize(s[result].split(result.op.axis[0], 8)[1])
    check_kernel(treadle.build(s, tensors, "c"), tensors, {x: values})


def test_reducers_start_from_infinity_and_pass_nan_on():
    a, k = te.placeholder((3, 40)), te.reduce_axis((0, 40))
    data = np.full((3, 40), -np.inf, "float32")
    data[1, 17], data[2, 39] = np.nan, 5
    np.testing.assert_array_equal(
        treadle.compile([a, te.compute((3,), lambda i: te.max(a[i, k], axis=k))])(data), [-math.inf, math.nan, 5]
    )


def test_indices_past_two_to_the_31():
    rows, width = 5, 2**29 + 8
    a = te.placeholder((rows, width), "int8")
    corner = te.compute((rows, 8), lambda i, j: a[i, width - 8 + j])
    data = np.zeros((rows, width), "int8")  # untouched pages take no memory
    data[:, -8:] = np.arange(rows * 8).reshape(rows, 8)
    np.testing.assert_array_equal(treadle.compile([a, corner])(data), data[:, -8:])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_transposes_in_registers(dtype, size):
    a = te.placeholder((35, 33), dtype)
    b = te.compute((33, 35), lambda i, j: a[j, i])
    s = te.create_schedule(b)
    *_, row, lane = s[b].tile(*b.op.axis, size, size)
    s[b].unroll(row)
    s[b].vectorize(lane)
    module, data = treadle.build(s, [a, b]), (np.arange(35 * 33) % 127).astype(dtype).reshape(35, 33)
    module(data, out := np.empty((33, 35), dtype))
    np.testing.assert_array_equal(out, data.T)
    assert module.get_source().count("shufflevector") >= size * math.log2(size)


def test_a_huge_loop_can_be_vectorised_but_not_unrolled():
    a = te.placeholder((10**6 + 3,))
    b = te.compute(a.shape, lambda i: a[i] + 1.0)
    s = te.create_schedule(b)
    s[b].vectorize(b.op.axis[0])
    check_kernel(treadle.build(s, [a, b]), [a, b])
    s[b].unroll(b.op.axis[0])
    with pytest.raises(treadle.TreadleError, match="the limit is"):
        treadle.build(s, [a, b])


def test_an_empty_block_reduction_survives_being_lowered_first():
    n = te.var("n")
    x, k = te.placeholder((3, n), name="x"), te.reduce_axis((0, n), "k")
    func = te.create_prim_func([x, te.compute((3,), lambda i: te.sum(x[i, k], axis=k), "y")])
    module = treadle.build(treadle.lower(func))
    for columns in (0, 2):
        module(np.ones((3, columns), "float32"), result := np.full(3, np.nan, "float32"))
        assert result.tolist() == [columns] * 3


def test_a_prefetch_statement_changes_nothing():
    out = tir.decl_buffer((1,))
    body = [tir.Prefetch(out, [treadle.ir.Range(0, 1)]), tir.BufferStore(out, 2.0, [0])]
    treadle.build(tir.PrimFunc([out], tir.SeqStmt(body)))(result := np.zeros(1, "float32"))
    assert result[0] == 2


@pytest.mark.parametrize("shape", ["plain", "split", "outermost", "fused"])
def test_an_empty_block_reduction_with_producers_in_its_loops(shape):
    n, m = te.var("n"), te.var("m")
    x, k, r = te.placeholder((3, n, m), name="x"), te.reduce_axis((0, n), "k"), te.reduce_axis((0, m), "r")
    inner = te.compute((3, n), lambda i, j: te.sum(x[i, j, r], axis=r), "inner")
    more = te.compute((3, n), lambda i, j: inner[i, j] + 1, "more")
    sch = tir.Schedule(te.create_prim_func([x, te.compute((3,), lambda i: te.sum(more[i, k], axis=k), "y")]))
    row, loop = sch.get_loops("y")
    if shape == "split":
        loop = sch.split(loop, [None, 2])[0]
    elif shape == "outermost":
        sch.reorder(loop, row)
    elif shape == "fused":
        loop = sch.fuse(row, loop)
    sch.compute_at("more", loop)
    sch.compute_at("inner", loop)
    module = behind_fences(treadle.build(sch.mod))
    for sizes in ((0, 2), (0, 0), (5, 0), (5, 2)):
        module(np.ones((3, *sizes), "float32"), result := np.full(3, np.nan, "float32"))
        assert result.tolist() == [sizes[0] * (sizes[1] + 1)] * 3


def test_an_empty_block_reduction_in_parts():
    n = te.var("n")
    x, k = te.placeholder((n,), name="x"), te.reduce_axis((0, n), "k")
    sch = tir.Schedule(te.create_prim_func([x, te.compute((1,), lambda _: te.sum(x[k], axis=k), "y")]))
    sch.rfactor(sch.split(sch.get_loops("y")[1], [4, None])[0], 0)
    module = treadle.build(sch.mod)
    for size in (0, 1, 9):
        module(np.ones(size, "float32"), result := np.full(1, np.nan, "float32"))
        assert result[0] == size


def test_a_division_that_leaves_its_condition_cannot_trap(back_end):
    a, b, i, out = te.var("a"), te.var("b"), te.var("i"), tir.decl_buffer((64,), "int32")
    added = tir.BufferStore(out, tir.BufferLoad(out, [i]) + a // b, [i])
    step = tir.IfThenElse(tir.all(a >= 0, b >= 0), added, tir.BufferStore(out, -1, [i]))
    module = treadle.build(tir.PrimFunc([a, b, out], tir.For(i, 0, 64, tir.ForKind.SERIAL, step)))
    for left, right, expected in ((-(2**31), -1, -1), (7, 0, 0), (7, 2, 3)):
        module(left, right, result := np.zeros(64, "int32"))
        assert result.tolist() == [expected] * 64


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_print_options_do_not_round_constants(back_end, dtype):
    third = np.dtype(dtype).type(1 / 3)
    y = te.compute((1,), lambda _: tir.const(float(third), dtype))
    with np.printoptions(legacy="1.13"):
        module = treadle.build(te.create_schedule(y.op), [y])
    module(result := np.zeros(1, dtype))
    assert result[0] == third
