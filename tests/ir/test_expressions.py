import math
import pickle

import numpy as np
import pytest

import treadle
from treadle import ir, te, tir
from treadle.ir.serialize import fingerprint

p, q, v = te.var("p"), te.var("q"), te.var("v", "float32")


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "int32", "int32"),
        ("int64", "float16", "float16"),
        ("int32", "uint32", "uint32"),
        ("uint8", "int64", "int64"),
        ("float16", "float64", "float64"),
        ("bool", "int8", "int8"),
        ("float32x4", "int32", "float32x4"),
    ],
)
def test_promotion(left, right, result):
    a, b = te.var("a", left), te.var("b", right)
    assert (a + b).dtype == (b * a).dtype == result


def test_python_float_keeps_its_digits_beside_float64():
    assert (te.var("d", "float64") * 0.1).b.value == 0.1
    assert tir.const(0.1).astype("float64").value == float(np.float32(0.1))


def test_folding():
    assert p + 0 is p and 1 * p is p and p // 1 is p and te.min(p, p) is p and (p << 0) is p
    assert p * 0 == 0 and p % 1 == 0 and tir.const(-7) // 2 == -4 and te.truncdiv(-7, 2) == -3
    assert tir.const(127, "int8") + tir.const(1, "int8") == -128
    assert tir.const(1e30).astype("int32") == 2**31 - 1 and tir.const(math.nan).astype("int32") == 0
    assert (tir.const(1.0) / 0.0).value == math.inf and math.isnan(te.max(tir.const(math.nan), 1.0).value)
    assert isinstance(v * 0.0, tir.Mul) and isinstance(v - v, tir.Sub) and isinstance(0.0 / v, tir.Div)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: p / q, "ambiguous"),
        (lambda: v // 2, "needs integers"),
        (lambda: p // 0, "constant zero"),
        (lambda: p << 40, "cannot shift"),
        (lambda: te.all(p, q), "needs a bool"),
        (lambda: bool(p < q), "no truth value"),
        (lambda: tir.Add(p, v), "int32 and float32"),
        (lambda: te.exp(p), "needs a float"),
        (lambda: tir.const(300, "uint8"), "does not fit"),
        (lambda: te.var("x", "complex64"), "unknown dtype"),
    ],
)
def test_bad_expressions_are_explained(build, message):
    with pytest.raises(treadle.TreadleError, match=message):
        build()


def test_equality_is_identity_to_python_and_a_comparison_to_the_ir():
    assert p == p and p != q and {p: 1}[p] == 1
    assert isinstance(te.if_then_else(p == q, 1, 2).args[0], tir.EQ)


def test_classic_text():
    assert str(p * 4 + p // q) == "((p: int32*4) + floordiv(p, q: int32))"
    assert str(te.exp(v)) == "@tir.exp(v: float32, dtype=float32)"
    assert str(te.all(p < 1, q.astype("int64") > 0)) == "((p: int32 < 1) && (cast(int64, q: int32) > 0i64))"


def loop(name, value=1.0):
    i, buffer = te.var(name), tir.decl_buffer((4,), name=name.upper())
    return tir.PrimFunc([buffer], tir.For(i, 0, 4, tir.ForKind.SERIAL, tir.BufferStore(buffer, value, [i])))


def test_structural_equality_ignores_names_but_not_values():
    assert ir.structural_equal(loop("i"), loop("j")) and ir.structural_hash(loop("i")) == ir.structural_hash(loop("j"))
    assert not ir.structural_equal(loop("i"), loop("i", 2.0))
    assert not ir.structural_equal(p + 1, q + 1) and ir.structural_equal(p + 1, q + 1, map_free_vars=True)
    assert not ir.structural_equal(p + p, p + q, map_free_vars=True)
    assert not ir.structural_equal(te.var("n"), te.size_var("n"), map_free_vars=True)
    assert ir.structural_hash(p - q) != ir.structural_hash(q - p)


def test_fingerprint_sees_bits_that_structural_equality_does_not():
    a, b = loop("i", 1e-12), loop("i", 2e-12)
    assert ir.structural_equal(a, b) and fingerprint(a) != fingerprint(b)
    assert fingerprint(loop("i", 0.0)) != fingerprint(loop("i", -0.0))


@pytest.mark.parametrize("again", [lambda x: ir.load_json(ir.save_json(x)), lambda x: pickle.loads(pickle.dumps(x))])
def test_round_trips(again):
    module = treadle.IRModule({"main": loop("i", math.inf)})
    ir.assert_structural_equal(again(module), module)
    shared = p + 1
    twice = again(shared * shared)
    assert twice.a is twice.b


@pytest.mark.parametrize("text", ["", "[]", '{"version": 99}', '{"version": 1, "nodes": [["os"]], "root": 0}'])
def test_load_json_refuses_other_text(text):
    with pytest.raises(ValueError, match="not IR that save_json wrote"):
        ir.load_json(text)


def test_depth_is_no_limit():
    total = v
    for _ in range(5000):
        total = total * v + 1.0
    assert ir.structural_equal(ir.load_json(ir.save_json(total)), total, map_free_vars=True)
    assert str(treadle.arith.Analyzer().simplify(total)).count("+") == 5000
