"""The references are right, and notice when a kernel is not."""

import numpy as np
import pytest
from support.common import matmul, rand

import treadle
from treadle import te, tir
from treadle.driver.build_module import functions_of
from treadle.errors import TreadleError
from treadle.lowering.options import Options
from treadle.reference import check_kernel, evaluate, interpret


def test_the_evaluator_agrees_with_numpy():
    a, b, c = matmul(7, 300, 5)
    x, y = rand(7, 300), rand(300, 5)
    value, error = evaluate(te.compute(c.shape, lambda i, j: te.tanh(c[i, j])), {a: x, b: y})
    np.testing.assert_allclose(value, np.tanh(x.astype("float64") @ y), rtol=1e-12)
    assert 0 < error.min() and error.max() < 1e-3


@pytest.mark.parametrize(
    "kernel",
    [
        lambda a, b, c: np.matmul(a[:, :-1], b[:-1], out=c),
        lambda a, b, c: np.matmul(a, b[:, :-1], out=c[:, :-1]),
        lambda a, b, c: np.matmul(a[:-1], b, out=c[:-1]),
        lambda a, b, c: np.matmul(a.astype("float16").astype("float32"), b, out=c),
    ],
)
def test_a_slightly_wrong_kernel_is_caught(kernel):
    check_kernel(lambda a, b, c: np.matmul(a, b, out=c), matmul(300, 200, 300))
    with pytest.raises(treadle.TreadleError, match=r"C\[\d+, \d+\] is .* but its definition gives"):
        check_kernel(kernel, matmul(300, 200, 300))


def test_the_interpreter_checks_bounds_and_initialisation():
    out, scratch = tir.decl_buffer((2, 2), name="out"), tir.decl_buffer((2,), name="scratch")
    with pytest.raises(IndexError, match="axis 1 of out has extent 2, and is accessed at 2"):
        interpret(tir.PrimFunc([out], tir.BufferStore(out, 1.0, [0, 2])), rand(2, 2))
    body = tir.Allocate(scratch.data, "float32", [2], True, tir.BufferStore(out, tir.BufferLoad(scratch, [1]), [0, 0]))
    with pytest.raises(treadle.TreadleError, match="element 1 of scratch is read before it is written"):
        interpret(tir.PrimFunc([out], body), rand(2, 2))


def test_the_evaluator_refuses_an_extern_operation():
    x = te.placeholder((3,), name="x")
    sums = te.extern((3,), [x], lambda ins, outs: tir.call_packed("sums", ins[0], outs[0]))
    with pytest.raises(ValueError, match="cannot check it"):
        check_kernel(print, [x, sums])


def test_an_unwritten_element_may_be_copied_but_not_used():
    out, first, second = (tir.decl_buffer((2,), "int32", name) for name in ("out", "first", "second"))

    def run(use):
        body = tir.SeqStmt([tir.BufferStore(second, tir.BufferLoad(first, [1]) + 1, [0]), use])
        for scratch in (first, second):
            body = tir.Allocate(scratch.data, "int32", [2], True, body)
        interpret(tir.PrimFunc([out], body), result := np.zeros(2, "int32"))
        return result.tolist()

    copy = tir.BufferLoad(second, [0])
    assert run(tir.BufferStore(out, 7, [1])) == [0, 7]
    for use in (
        tir.BufferStore(out, copy, [0]),
        tir.BufferStore(first, tir.BufferLoad(out, [copy % 2]), [0]),
        tir.IfThenElse(copy > 0, tir.BufferStore(out, 1, [0]), None),
        tir.LetStmt(name := tir.Var("name", "int32"), copy, tir.BufferStore(out, name, [0])),
    ):
        with pytest.raises(treadle.TreadleError, match="element 1 of first is read before it is written"):
            run(use)


def test_the_interpreter_refuses_a_pointer_whose_strides_are_not_its_sources():
    x, a = te.placeholder((2,), name="x"), te.placeholder((2, 2), name="a")
    copy = te.decl_tensor_intrin(
        te.compute((2,), lambda i: x[i]).op,
        lambda ins, outs: outs[0].vstore([0], ins[0].vload([0], "float32x2")),
        default_buffer_params={"offset_factor": 1},
    )
    b = te.compute((2, 2), lambda i, j: a[i, j], "b")
    c = te.compute((2, 2), lambda i, j: b[i, j] + 1, "c")
    s = te.create_schedule(c.op)
    s[b].tensorize(b.op.axis[1], copy)
    s[b].storage_order(b.op.axis[::-1])
    func = functions_of(s, [a, c], "llvm", "main", None, Options())[0]["main"]
    with pytest.raises(TreadleError, match="strides are not those of its source"):
        interpret(func, *np.ones((2, 2, 2), "float32"))
