"""Every dtype and operator, through CUDA text, against NumPy. A test's formulas share one kernel."""

import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest

import treadle
from fuzz.cuda import check_cuda
from treadle import te, tir
from treadle.ir.numerics import cast

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
COMPARISONS = [(f, f) for f in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)]
SHARED = [*((f, f) for f in (operator.add, operator.mul)), (te.min, np.minimum), (te.max, np.maximum), *COMPARISONS]
TARGET = "cuda -arch=sm_80"


def quick(dtypes, *chosen):
    return [pytest.param(dtype, marks=[] if dtype in chosen else [pytest.mark.slow]) for dtype in dtypes]


@pytest.fixture(autouse=True)
def no_float_warnings():
    with np.errstate(all="ignore"):
        yield


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
        values = [0, 1, 2, 3, 7, bits - 1, bits, 100, high // 3, high - 1, high, low, low + 1, -1, -2, -7]
        return np.array([value for value in values if value >= low], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.3, 0.5, 1, 1 + 2**-11 + 2**-40, 1.5, 2.5, 7, 127.6, 300, 2**31, 2**32, 2**63, 2**64, math.inf]
    sizes += [float(limits.max), float(limits.smallest_subnormal)]
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan], "float64").astype(dtype)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype))]


def scheduled(outputs, lanes=1):
    s = te.create_schedule(outputs[0].op)
    stage = s[outputs[0]]
    outer, inner = stage.split(stage.op.axis[0], lanes)
    stage.vectorize(inner)
    for axis, tag in zip(stage.split(outer, 64), ("blockIdx.x", "threadIdx.x")):
        stage.bind(axis, te.thread_axis(tag))
    return s


def built(formulas, *arrays, lanes=1):
    inputs = [te.placeholder(x.shape, x.dtype.name, name) for x, name in zip(arrays, "ABC")]
    outputs = te.compute(arrays[0].shape, lambda i: tuple(f(*(x[i] for x in inputs)) for f in formulas), "out")
    outputs = list(outputs) if len(formulas) > 1 else [outputs]
    return treadle.build(scheduled(outputs, lanes), [*inputs, *outputs], TARGET)


def check(cases, *arrays, error=0, lanes=1):
    """Each case is a formula of expressions, and the same of arrays."""
    results = check_cuda(built([formula for formula, _ in cases], *arrays, lanes=lanes), *arrays)
    for at, (actual, (_, formula)) in enumerate(zip(results, cases, strict=True)):
        expected = np.asarray(formula(*arrays)).astype(actual.dtype)
        if actual.dtype.name in FLOATS:
            floor = error and float(ml_dtypes.finfo(actual.dtype).smallest_normal)
            np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), error, floor, err_msg=at)
        else:
            np.testing.assert_array_equal(actual, expected, f"case {at}")


def leading_zeros(a, _):
    return [a.itemsize * 8 - int(n).bit_length() for n in a.view(f"u{a.itemsize}")]


@pytest.mark.parametrize("dtype", quick(INTEGERS, "int32"))
def test_integer_operators(dtype):
    plain = "sub floordiv mod and_ or_ xor lshift rshift"
    cases = [
        *SHARED,
        *((getattr(operator, name),) * 2 for name in plain.split()),
        *((f, f) for f in (lambda a, b: ~a, lambda a, b: -a, lambda a, b: a // 7, lambda a, b: a % 8)),
        (te.truncdiv, lambda a, b: (a - np.fmod(a, b)) // b),
        (te.truncmod, np.fmod),
        (lambda a, b: te.abs(a), lambda a, b: np.abs(a)),
        (lambda a, b: tir.popcount(a), lambda a, b: np.bitwise_count(a.view(f"u{a.itemsize}"))),
        (lambda a, b: tir.clz(a), leading_zeros),
        (
            lambda a, b: te.if_then_else(a < b, te.min_value(dtype), b),
            lambda a, b: np.where(a < b, np.iinfo(dtype).min, b),
        ),
    ]
    check(cases, *pairs(dtype))


def test_bool_operators():
    logic = [(f, f) for f in (operator.and_, operator.or_, operator.xor, lambda a, b: ~a)]
    check([*SHARED, *logic, (te.all, np.logical_and), (te.any, np.logical_or)], *pairs("bool"))


@pytest.mark.parametrize("dtype", quick(FLOATS, "bfloat16"))
def test_exact_float_operators(dtype):
    names = "floor ceil trunc abs sqrt isnan isinf isfinite"
    cases = [
        *SHARED,
        *((f, f) for f in (operator.sub, operator.truediv, lambda a, b: -a)),
        *((lambda a, b, n=n: getattr(tir, n)(a), lambda a, b, n=n: getattr(np, n)(a)) for n in names.split()),
        (lambda a, b: tir.nearbyint(a), lambda a, b: np.rint(a)),
        (tir.fmod, np.fmod),
        (tir.copysign, np.copysign),
        (lambda a, b: te.max(a, tir.const(-math.inf, dtype)), lambda a, b: a),
        (lambda a, b: te.if_then_else(a < b, tir.const(math.nan, dtype), b), lambda a, b: np.where(a < b, np.nan, b)),
    ]
    check(cases, *pairs(dtype))


@pytest.mark.parametrize("dtype", quick(FLOATS))
def test_maths_functions(dtype):
    names = "exp exp2 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    unary = {name: getattr(np, name) for name in names.split()}
    unary |= {"exp10": lambda a: 10**a, "erf": np.vectorize(math.erf), "rsqrt": lambda a: 1 / np.sqrt(a)}
    unary |= {"sigmoid": lambda a: 1 / (1 + np.exp(-a)), "round": lambda a: np.trunc(a + np.copysign(0.5, a))}
    cases = [(lambda a, b, n=n: getattr(tir, n)(a), lambda a, b, f=f: f(a)) for n, f in unary.items()]
    cases += [(getattr(tir, name), getattr(np, name)) for name in ("power", "atan2", "hypot")]
    cases.append((lambda a, b: tir.ldexp(a, 3), lambda a, b: a * 8))
    wide = [(f, lambda a, b, g=g: g(a.astype("float64"), b.astype("float64"))) for f, g in cases]
    values = np.array([*np.linspace(-4, 4, 33), 0.001, -100, 100, math.inf, math.nan], dtype)
    check(wide, values, values[::-1].copy(), error=4 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("source", quick(DTYPES, "float64"))
def test_casts(source):
    check([(lambda a, to=to: a.astype(to), lambda a, to=to: cast(a, to)) for to in DTYPES], edge_values(source))


@pytest.mark.parametrize("dtype", quick(DTYPES, "float16"))
def test_vectors_are_copied_and_filled(dtype):
    x, value = np.resize(edge_values(dtype), 1024), 1 if dtype == "bool" else 3
    lanes, cases = 16 // x.itemsize, [(lambda a: a, lambda a: a)]
    cases.append((lambda a: tir.const(value, dtype), lambda a: np.full_like(a, value)))
    assert "gpu_copy_16(" in built([cases[0][0]], x, lanes=lanes).get_source()
    check(cases, x, lanes=lanes)


def test_arithmetic_on_an_index_wraps():
    out = te.compute((200,), lambda i: te.if_then_else(i * 1103515245 + 12345 < 0, i * 1103515245, i), "out")
    i = np.arange(200, dtype="int32")
    expected = np.where(i * 1103515245 + 12345 < 0, i * 1103515245, i)
    np.testing.assert_array_equal(check_cuda(treadle.build(scheduled([out]), [out], TARGET)), expected)


def test_the_instructions_are_fused_accurate_and_propagate_nan():
    x = np.zeros(64, "float32")
    ptx = built([lambda a, b, c: a * b + c, lambda a, b, c: te.max(a, b) / c], x, x, x).get_source("ptx")
    assert {"fma.rn.f32", "max.NaN.f32", "div.rn.f32", "ld.global.nc.f32"} <= set(ptx.split())
    assert not re.search(r"approx|ftz", ptx)


def test_names_stay_names():
    names = [
        "threadIdx",
        "shared_memory",
        "gpu_max",
        "status",
        "float",
        "x */ #error",
        "__syncthreads",
        "größe",
        "expf",
    ]
    inputs = [te.placeholder((64,), name=name) for name in names]
    out = te.compute((64,), lambda blockIdx: te.max(sum(x[blockIdx] for x in inputs), 20.0), "class")
    module, x = treadle.build(scheduled([out]), [*inputs, out], TARGET, name="a b"), np.arange(64, dtype="float32")
    np.testing.assert_array_equal(check_cuda(module, *[x] * len(names)), np.maximum(x * len(names), 20))
    assert "#include" not in module.get_source()


@pytest.mark.parametrize("depth", [0, 1])
def test_a_pragma_asks_for_room_for_several_blocks(depth):
    out = te.compute((200,), lambda i: i, "out")
    s = scheduled([out])
    s[out].pragma(s[out].leaf_iter_vars[depth], "min_blocks", 2)
    assert re.search(r"\.minnctapersm\s+2", treadle.build(s, [out], TARGET).get_source("ptx"))
