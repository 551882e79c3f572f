"""Users' rules for lowering operators."""

import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import te, tir
from treadle.ir.expr import CallEffectKind
from treadle.ir.op_rules import get_op_attr, register_intrin_lowering, register_op_attr, reset_op_attr

X = rand(8) + np.float32(2)


@pytest.fixture(autouse=True)
def forget_rules():
    yield
    for name in ("tir.exp", "tir.mylog"):
        for target in ("llvm", "c", "default"):
            reset_op_attr(name, f"{target}.FLowerIntrinsic")
        reset_op_attr(name, "TCallEffectKind")


def mylog(x):
    return tir.call_intrin(x.dtype, "tir.mylog", x)


def scheduled(function):
    a = te.placeholder((8,), name="A")
    b = te.compute((8,), lambda i: function(a[i]), name="B")
    s = te.create_schedule(b.op)
    s[b].vectorize(s[b].split(b.op.axis[0], 4)[1])
    return s, [a, b]


def check(module, expected):
    module(X, out := np.full_like(X, np.nan))
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    return module


@pytest.mark.parametrize(("rule_target", "target", "name"), [("llvm", "llvm", "log"), ("default", "c", "logf")])
def test_a_new_operator_calls_the_library(rule_target, target, name):
    register_op_attr("tir.mylog", "TCallEffectKind", CallEffectKind.Pure)
    register_intrin_lowering("tir.mylog", rule_target, f=lambda op: tir.call_pure_extern("float32", name, op.args[0]))
    module = check(treadle.build(*scheduled(mylog), target), np.log(X))
    assert "logf" in module.get_source()
    assert get_op_attr("tir.mylog", "TCallEffectKind") == CallEffectKind.Pure


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_built_in_is_overridden_on_vectors_too(target):
    register_intrin_lowering("tir.exp", target, f=lambda op: op.args[0] * 3, level=99)
    register_intrin_lowering("tir.exp", target, f=lambda op: op.args[0] * 2, level=50)
    s, args = scheduled(lambda x: te.exp(x) + tir.call_pure_extern("float32", "expf", x))
    for inputs in (s, treadle.lower(s, args)):
        check(treadle.build(inputs, args, target), X * 3 + np.exp(X))


def test_rules_decline_in_turn_and_keep_to_their_target_and_level():
    register_intrin_lowering("tir.exp", "c", f=lambda op: 0.0, level=99)
    register_intrin_lowering("tir.exp", "llvm", f=lambda op: op, level=99)
    register_intrin_lowering("tir.exp", "default", f=lambda op: 1.0, level=5)
    check(treadle.build(*scheduled(te.exp)), np.exp(X))
    register_intrin_lowering("tir.exp", "default", f=lambda op: 2.0, level=20)
    check(treadle.build(*scheduled(te.exp)), 2)


def test_a_rule_may_use_other_operators_and_the_built_in_meaning_of_its_own():
    register_intrin_lowering("tir.exp", "llvm", level=99)(lambda op: te.exp(-op.args[0]))
    register_intrin_lowering("tir.mylog", "llvm")(lambda op: te.exp(op.args[0]) + 1)
    check(treadle.build(*scheduled(lambda x: mylog(te.exp(x)))), np.exp(-np.exp(-X)) + 1)


def test_compile_ignores_rules():
    register_intrin_lowering("tir.exp", "llvm", f=lambda op: 0.0, level=99)
    check(treadle.compile(scheduled(te.exp)[1]), np.exp(X))


def test_mistakes_are_refused():
    with pytest.raises(treadle.TreadleError, match="mylog"):
        treadle.build(*scheduled(mylog))
    register_intrin_lowering("tir.mylog", "llvm", f=lambda op: op.args[0].astype("float64"))
    with pytest.raises(treadle.TreadleError, match="must return an expression of type float32"):
        treadle.build(*scheduled(mylog))
    with pytest.raises(ValueError, match="level 10 already"):
        register_intrin_lowering("tir.mylog", "llvm", f=lambda op: op)
