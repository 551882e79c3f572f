"""Tensor intrinsics of the user's own, and prefetching."""

import numpy as np
import pytest
from support.common import check_schedule, matmul, rand

import treadle
from treadle import te, tir
from treadle.errors import ScheduleError


def row_update(depth=4, parts=lambda *all_three: all_three):
    """c[j] += a[k] * b[k, j] over 8 columns, as vector code."""
    a, b, k = te.placeholder((depth,), name="a"), te.placeholder((depth, 8), name="b"), te.reduce_axis((0, depth), "k")
    c = te.compute((8,), lambda j: te.sum(a[k] * b[k, j], axis=k), "c")

    def code(ins, outs):
        (x, y), (z,) = ins, outs
        total = sum(x.vload([n]) * y.vload([n, 0], "float32x8") for n in range(depth))
        return parts(
            z.vstore([0], total),
            z.vstore([0], tir.const(0, "float32x8")),
            z.vstore([0], z.vload([0], "float32x8") + total),
        )

    binds = {b: tir.decl_buffer(b.shape, name="b", offset_factor=1, strides=[te.var("pitch"), 1])}
    return te.decl_tensor_intrin(c.op, code, "row_update", binds, default_buffer_params={"offset_factor": 1})


def tensorized(tensors, intrin, depth=4):
    c = tensors[-1]
    s, (i, j), (k,) = te.create_schedule(c), c.op.axis, c.op.reduce_axis
    j0, k0, j1, _ = s[c].tile(j, k, 8, depth)
    s[c].reorder(k0, j0)
    s[c].parallel(i)
    s[c].tensorize(j1, intrin)
    return s


@pytest.mark.parametrize(
    ("depth", "parts"),
    [(4, lambda *all_three: all_three), (4, lambda body, _, update: (body, None, update)), (12, lambda body, *_: body)],
    ids=["reset", "first step", "whole"],
)
def test_an_intrinsic_gives_the_same_numbers(depth, parts):
    tensors = matmul(5, 12, 24)
    s = tensorized(tensors, row_update(depth, parts), depth)
    assert "<8 x float>" in check_schedule(s, tensors).get_source()
    treadle.build(s, tensors, "c")(rand(5, 12), rand(12, 24), out := np.empty((5, 24), "float32"))
    np.testing.assert_allclose(out, rand(5, 12) @ rand(12, 24), atol=1e-5)


def other_product(element):
    a, b, k = te.placeholder((8, 8), name="A"), te.placeholder((8, 8), name="B"), te.reduce_axis((0, 8), "k")
    return [a, b, te.compute((8, 8), lambda i, j: element(a, b, i, j, k), "C")]


@pytest.mark.parametrize(
    ("tensors", "intrin", "message"),
    [
        (matmul(5, 12, 20), row_update(), "partial tile"),
        (matmul(5, 12, 24), row_update(3), "take 4 steps of k, and it takes 3"),
        (matmul(5, 12, 24), row_update(4, lambda body, *_: body), r"needs \(body, reset, update\)"),
        (matmul(5, 12, 24, "float64"), row_update(), "the stage computes"),
        (other_product(lambda a, b, i, j, k: te.sum(a[i, k] * b[j, k], axis=k)), row_update(), "the stage reads B"),
        (other_product(lambda a, b, i, j, k: te.sum(a[i, k] + b[k, j], axis=k)), row_update(), "the stage computes"),
        (other_product(lambda a, b, i, j, k: te.max(a[i, k] * b[k, j], axis=k)), row_update(), "the stage computes"),
    ],
)
def test_a_mismatch_is_refused(tensors, intrin, message):
    with pytest.raises(ScheduleError, match=message):
        treadle.lower(tensorized(tensors, intrin), tensors)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_an_intrinsic_may_call_c_on_a_read_only_input(target):
    row = te.placeholder((6,), name="row")

    def code(ins, outs):
        return tir.call_extern(
            "handle", "memcpy", outs[0].access_ptr("w"), ins[0].access_ptr("r"), tir.const(24, "int64")
        )

    intrin = te.decl_tensor_intrin(
        te.compute((6,), lambda i: row[i]).op, code, default_buffer_params={"offset_factor": 1}
    )
    a = te.placeholder((4, 6), name="A")
    b = te.compute((4, 6), lambda i, j: a[3 - i, j], "B")
    s, data = te.create_schedule(b), rand(4, 6)
    s[b].tensorize(b.op.axis[1], intrin)
    data.flags.writeable = False
    treadle.build(s, [a, b], target)(data, out := np.empty((4, 6), "float32"))
    np.testing.assert_array_equal(out, data[::-1])


def test_prefetching_past_the_end_is_harmless():
    tensors = _, b, c = matmul(3, 10, 40)
    s = te.create_schedule(c)
    s[c].reorder(c.op.reduce_axis[0], c.op.axis[1])
    s[c].prefetch(b, c.op.reduce_axis[0], 4)
    assert check_schedule(s, tensors).get_source().count('call void @"llvm.prefetch') == 3  # 40 floats are 3 lines
    treadle.build(s, tensors, "c")(rand(3, 10), rand(10, 40), out := np.empty((3, 40), "float32"))
    np.testing.assert_allclose(out, rand(3, 10) @ rand(10, 40), atol=1e-5)


@pytest.mark.parametrize("letters", range(4, 10))
def test_a_prefetch_with_a_long_index_compiles_as_c(letters):
    tensors = _, b, c = matmul(3, 10, 40)
    s, k = te.create_schedule(c), c.op.reduce_axis[0]
    s[c].reorder(k, c.op.axis[1])
    terms, out = [te.var(letter * letters) for letter in "mnopqrs"], np.empty((3, 40), "float32")
    s[c].prefetch(b, k, sum(terms))
    treadle.build(s, [*tensors, *terms], "c")(rand(3, 10), rand(10, 40), out, *range(len(terms)))
    np.testing.assert_allclose(out, rand(3, 10) @ rand(10, 40), atol=1e-5)
