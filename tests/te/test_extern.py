import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import te, tir


def reverse(ins, outs):
    (source,), (target,), i = ins, outs, te.var("i")
    return tir.For(i, 0, source.shape[0], tir.ForKind.SERIAL, target.vstore(i, source.vload(source.shape[0] - 1 - i)))


def test_an_extern_between_two_computes_by_both_routes():
    a = te.placeholder((te.var("n"),), name="A")
    flipped = te.extern(a.shape, [a + 1.0], reverse, name="flipped")
    tensors = [a, flipped * 2.0]
    kernels = (
        treadle.build(te.create_schedule(tensors[1]), tensors),
        treadle.build(te.create_prim_func(tensors)),
        treadle.compile(tensors),
    )
    for kernel in kernels:
        kernel(rand(11), out := np.empty(11, "float32"))
        np.testing.assert_allclose(out, (rand(11)[::-1] + 1) * 2)
    with pytest.raises(ValueError, match="must return a statement"):
        te.extern(a.shape, [a], lambda ins, outs: None)


def test_binds_with_symbolic_strides_and_broadcasting():
    n, m = te.var("n"), te.var("m")
    a, b = te.placeholder((n, 3), name="A"), te.placeholder((n, 3), name="B")
    c = te.compute((n, 3), lambda i, j: a[i, j] + b[i, j], "C")
    binds = {
        a: tir.decl_buffer((n, 3), name="A", strides=[te.var("row"), te.var("column")], offset_factor=1),
        b: tir.decl_buffer((m, 3), name="B", buffer_type="auto_broadcast"),
    }
    module, out = treadle.build(te.create_schedule(c), [a, b, c], binds=binds), np.empty((4, 3), "float32")
    for rows in (4, 1):
        module(rand(4, 3), rand(rows, 3, seed=1), out)
        np.testing.assert_allclose(out, rand(4, 3) + rand(rows, 3, seed=1))
    with pytest.raises(treadle.TreadleError, match="cannot be bound"):
        module(rand(4, 3), rand(2, 3), out)
    with pytest.raises(treadle.TreadleError, match="a contiguous array does not have"):
        treadle.build(te.create_schedule(c), [a, b, c], binds={a: tir.decl_buffer((n, 3), strides=[8, 2])})
