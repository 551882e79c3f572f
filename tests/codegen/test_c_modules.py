"""Whole modules: each runs in process on both back ends, and from a C caller in both conventions."""

import re

import numpy as np
import pytest
from support.c_programs import call_packed, call_plain, run_caller
from support.common import matmul, rand

import treadle
from treadle import te, tir


@pytest.fixture
def check(tmp_path):
    def everywhere(modules, function, inputs, expected):
        results = []
        for target in ("llvm", "c"):
            results.append(np.full(expected.shape, np.nan, "float32"))
            treadle.build(modules, target)[function](*inputs, results[-1])
        for call, convention in ((call_packed, "packed"), (call_plain, "plain")):
            export = treadle.export_c(modules, name="module1", convention=convention, runtime="header")
            results.append(call(tmp_path, export, export.symbols[function], inputs, expected.shape))
        for result in results:
            np.testing.assert_allclose(result, expected, atol=1e-4)
        return export

    return everywhere


def lowered(schedule, tensors, name, **options):
    return treadle.lower(schedule, tensors, name=name, **options)


def test_a_sum_bound_to_a_declared_buffer(check):
    a, b = te.placeholder((100, 20), name="A"), te.placeholder((100, 20), name="B")
    c = te.compute((100, 20), lambda i, j: a[i, j] + b[i, j], "C")
    module = lowered(te.create_schedule(c), [a, b, c], "add1", binds={c: tir.decl_buffer(c.shape, name="C_buf")})
    inputs = rand(100, 20), rand(100, 20, seed=1)
    export = check(module, "add1", inputs, inputs[0] + inputs[1])
    assert "int add1(const float *A, const float *B, float *C_buf);" in export.header
    assert "C_buf[i * 20 + j] = A[i * 20 + j] + B[i * 20 + j];" in export.source


def test_main_calls_matmul(check):
    a, b, c = matmul(100, 20, 50)
    result = te.call_function("matmul", [a, b], (100, 50), name="C")
    modules = [
        lowered(te.create_schedule(result), [a, b, result], "main"),
        lowered(te.create_schedule(c), [a, b, c], "matmul"),
    ]
    export = check(modules, "main", (rand(100, 20), rand(20, 50)), rand(100, 20) @ rand(20, 50))
    assert export.symbols == {"matmul": "matmul", "main": "module1_main"}
    assert "  matmul_loops(A, B, C);" in export.source


def tiled(s, tensor):
    return s[tensor].tile(*tensor.op.axis, 32, 32)


def test_a_tiled_matmul_shares_its_buffer_and_loops_with_its_start(check):
    a, b, c = matmul(100, 200, 500)
    start = te.compute(c.shape, lambda i, j: 0.0, "C_init")
    s = te.create_schedule([c, start])
    s[c].share_buffer_with(s[start])
    tiled(s, start)
    s[start].compute_with(s[c], tiled(s, c)[3])
    s[c].split(c.op.reduce_axis[0], 4)
    source = check(
        lowered(s, [a, b, c], "matmul"), "matmul", (rand(100, 200), rand(200, 500)), rand(100, 200) @ rand(200, 500)
    ).source
    loops = source[source.index("matmul_loops") : source.index("return 0;")]
    assert (loops.count("for ("), loops.count("min_i64("), loops.count("if ("), loops.count("0.0f")) == (6, 2, 0, 2)
    assert "C_init" not in loops
    assert "fmaf(" in treadle.export_c(s, [a, b, c], "c -mtriple=x86_64-linux-gnu -mcpu=haswell").source


def packed_matmul(panels, element):
    a, b, k = te.placeholder((100, 200), name="A"), te.placeholder((200, 500), name="B"), te.reduce_axis((0, 200), "k")
    packed = te.compute((panels, 200, 32), lambda x, y, z: element(b, y, x * 32 + z), "PackedB")
    c = te.compute((100, 500), lambda i, j: te.sum(a[i, k] * packed[j // 32, k, j % 32], axis=k), "C")
    s = te.create_schedule(c)
    tiled(s, c)
    s[c].split(k, 4)
    return lowered(
        s, [a, b, c], "packing", binds={packed: tir.decl_buffer(packed.shape, name="PackedB", scope="module")}
    )


def test_a_packed_matmul_with_too_few_panels_is_refused():
    with pytest.raises(IndexError, match=r"of PackedB is out of range: the index is 15 at j = 499"):
        packed_matmul(500 // 32, lambda b, y, j: b[y, j])


def test_a_padded_packed_matmul_keeps_its_panels_in_the_module(check, tmp_path):
    module, a, b = (
        packed_matmul(16, lambda b, y, j: te.if_then_else(j < 500, b[y, j], 0.0)),
        rand(100, 200),
        rand(200, 500),
    )
    export = check(module, "packing", (a, b), a @ b)
    panels = np.pad(b, ((0, 0), (0, 12))).reshape(200, 16, 32).swapaxes(0, 1)
    body = """static float a[20000], c[50000]; float *b = input(400000); packing(a, b, c); free(b);
        output(module1_PackedB, sizeof module1_PackedB);"""
    np.testing.assert_array_equal(run_caller(tmp_path, [export], body, [b]), panels.ravel())
    for target in ("llvm", "c"):
        (built := treadle.build(module, target))(a, b, np.empty((100, 500), "float32"))
        np.testing.assert_array_equal(built.get_buffer("PackedB"), panels)


@pytest.mark.parametrize(
    ("name", "function"), [("tanh", np.tanh), ("tanhf", np.tanh), ("cbrt", np.cbrt), ("expm1", np.expm1)]
)
def test_an_extern_call_gets_the_types_of_its_prototype(check, name, function):
    x = te.placeholder((100,), name="x")
    y = te.compute((100,), lambda i: tir.call_extern("float32", name, x[i]), "y")
    check(lowered(te.create_schedule(y), [x, y], "yy"), "yy", [rand(100)], function(rand(100)))


def test_a_function_of_the_users_own_is_declared(tmp_path):
    x = te.placeholder((4,), name="twice")
    y = te.compute((4,), lambda i: tir.call_pure_extern("float32", "twice", x[i]), "y")
    export = treadle.export_c(te.create_schedule(y), [x, y], name="f")
    assert re.search(r"float twice\(float\);.*twice\(twice_1\[i\]\)", export.source, re.S)
    z = te.compute((4,), lambda i: tir.call_extern("float32", "x); abort(", x[i]))
    with pytest.raises(treadle.TreadleError, match="cannot be the name of a C function"):
        treadle.export_c(te.create_schedule(z), [x, z])
    z = te.compute((4,), lambda i: tir.call_extern("float32", "twice", i) + y[i])
    with pytest.raises(treadle.TreadleError, match="one prototype"):
        treadle.build(te.create_schedule(z), [x, z])
