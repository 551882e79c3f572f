import numpy as np
import pytest

import treadle
from treadle import ir, te
from treadle.errors import TreadleError


def doubling(extra=(), **layout):
    A = te.placeholder((te.var("n"), te.var("m")), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    return treadle.build(te.create_schedule(B.op), [A, B, *extra], binds={A: ir.decl_buffer(A.shape, **layout)})


def test_symbolic_strides_and_offset_come_from_the_array():
    f = doubling(strides=[te.var("s0"), te.var("s1")], offset_factor=4)
    a, b = np.random.rand(4, 5).astype("float32")[1:], np.zeros((3, 5), "float32")
    f(a, b)
    np.testing.assert_array_equal(b, a * 2)
    with pytest.raises(TreadleError, match="C-contiguous"):
        f(np.asfortranarray(a), b)


def test_a_layout_that_the_array_lacks_is_refused():
    stride, (a, b) = te.var("stride"), np.ones((2, 3, 5), "float32")
    f = doubling([stride], strides=[stride, 1])
    f(a, b, 5)
    np.testing.assert_array_equal(b, a * 2)
    for attempt in (lambda: f(a, b, 8), lambda: doubling(elem_offset=2)):
        with pytest.raises(TreadleError, match="strides or an offset"):
            attempt()


@pytest.mark.parametrize("through_lower", [False, True])
def test_auto_broadcast(through_lower):
    A, B = (te.placeholder([te.size_var(f"{name}{axis}") for axis in range(3)], name=name) for name in "AB")
    C = te.compute([te.size_var(f"C{axis}") for axis in range(3)], lambda *at: A[at] + B[at], name="C")
    binds = {t: ir.decl_buffer(t.shape, name=t.name, buffer_type="auto_broadcast") for t in (A, B)}
    s = te.create_schedule(C.op)
    f = (
        treadle.build(treadle.lower(s, [A, B, C], binds=binds))
        if through_lower
        else treadle.build(s, [A, B, C], binds=binds)
    )
    a, b, c = (np.random.rand(*shape).astype("float32") for shape in ((2, 4, 1), (2, 1, 3), (2, 4, 3)))
    f(a, b, c)
    np.testing.assert_array_equal(c, a + b)


def test_auto_broadcast_with_an_extent_from_scalars():
    n, m, x = te.size_var("n"), te.size_var("m"), te.size_var("x")
    A, B = (te.placeholder((te.size_var("r"), te.size_var("c")), name=name) for name in "AB")
    C = te.compute((n, m // x), lambda i, j: A[i, j] + B[i, j], name="C")
    binds = {t: ir.decl_buffer(t.shape, name=t.name, buffer_type="auto_broadcast") for t in (A, B, C)}
    f = treadle.build(te.create_schedule(C.op), [A, B, C, m, x], binds=binds)
    a, b, c = (np.random.rand(*shape).astype("float32") for shape in ((1, 4), (2, 4), (2, 4)))
    f(a, b, c, 8, 2)
    np.testing.assert_array_equal(c, a + b)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_checked_indices_allow_for_broadcasting(is_fixed):
    A = ir.decl_buffer((1 if is_fixed else te.var("n"),), name="A", buffer_type="auto_broadcast")
    B, i = ir.decl_buffer((4,), name="B"), ir.Var("i", "int32")
    body = ir.For(i, 0, 4, ir.ForKind.SERIAL, ir.BufferStore(B, ir.BufferLoad(A, [i]), [i]))
    f, b = treadle.build(ir.PrimFunc([A, B], body), check_bounds=True), np.zeros(4, "float32")
    f(np.array([7], "float32"), b)
    assert b.tolist() == [7] * 4
    with pytest.raises(TreadleError, match="must have extent 1" if is_fixed else "out of range"):
        f(np.ones(2, "float32"), b)


@pytest.mark.parametrize("check_bounds", [False, True])
@pytest.mark.parametrize("form", ["symbolic", "bound", "blocks"])
def test_an_axis_that_broadcasts_has_one_element_or_enough(form, check_bounds):
    A = te.placeholder((te.var("m"),), name="A")
    B = te.compute((te.var("n"),), lambda i: A[i], "B")
    buffer = ir.decl_buffer(A.shape, name="A", buffer_type="auto_broadcast")
    if form == "blocks":
        out, i = ir.decl_buffer(B.shape, name="B"), ir.Var("i", "int32")
        body = ir.For(i, 0, B.shape[0], ir.ForKind.SERIAL, ir.BufferStore(out, ir.BufferLoad(buffer, [i]), [i]))
        f = treadle.build(ir.PrimFunc([buffer, out], body), check_bounds=check_bounds)
    else:
        binds = {A: buffer} if form == "bound" else None
        f = treadle.build(te.create_schedule(B.op), [A, B], binds=binds, check_bounds=check_bounds)
    for size in (1, 4, 5):
        f(np.full(size, size, "float32"), b := np.zeros(4, "float32"))
        assert b.tolist() == [size] * 4
    for size in (0, 3):
        with pytest.raises(TreadleError, match="out of range"):
            f(np.ones(size, "float32"), b)


def test_a_fixed_extent_of_one_broadcasts_when_bound():
    A = te.placeholder((1,), name="A")
    B = te.compute((4,), lambda i: A[i], "B")
    binds = {A: ir.decl_buffer((1,), name="A", buffer_type="auto_broadcast")}
    treadle.build(te.create_schedule(B.op), [A, B], binds=binds)(np.ones(1, "float32"), b := np.zeros(4, "float32"))
    assert b.tolist() == [1] * 4
