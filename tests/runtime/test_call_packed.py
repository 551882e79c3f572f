import threading

import numpy as np
import pytest

import treadle
from treadle import ir, te
from treadle.errors import TreadleError
from treadle.runtime import registry
from treadle.runtime.ndarray import NDArray, as_numpy
from treadle.runtime.registry import get_global_func, register_func
from treadle.tir.foreign import call_packed, ret


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_functions", {})


@pytest.fixture
def four_threads():
    before = treadle.runtime.get_num_threads()
    treadle.runtime.set_num_threads(4)
    yield
    treadle.runtime.set_num_threads(before)


def extern_module(*extra, shape=(4,), dtype="float32", target="llvm"):
    A = te.placeholder(shape, dtype, name="A")
    C = te.extern(shape, [A], lambda ins, outs: call_packed("f", ins[0], outs[0], *extra), name="C")
    return treadle.build(te.create_schedule(C.op), [A, C], target)


def filled_by(value, kind=ir.ForKind.SERIAL):
    out, i = ir.decl_buffer((64,), "int32", "out"), ir.Var("i", "int32")
    return treadle.build(ir.PrimFunc([out], ir.For(i, 0, 64, kind, ir.BufferStore(out, value(i), [i]))))


def test_registering():
    @register_func
    def bare():
        return 1

    register_func("named")(bare)
    assert get_global_func("bare") is get_global_func("named") is bare
    with pytest.raises(TreadleError, match="override=True"):
        register_func("named", len)
    register_func("named", len, override=True)
    assert get_global_func("named") is len
    assert get_global_func("absent", allow_missing=True) is None
    with pytest.raises(ValueError, match="no function is registered as 'absent'"):
        get_global_func("absent")


@pytest.mark.parametrize("through_lower", [False, True])
def test_symbolic_shapes_and_intermediates(through_lower):
    register_func("f", lambda a, c, n: c.copyfrom(a.numpy().T * n))
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m), name="A")
    B = te.compute((n, m), lambda i, j: A[i, j] + 1, name="B")
    C = te.extern((m, n), [B], lambda ins, outs: call_packed("f", ins[0], outs[0], n), name="C")
    D = te.compute((m, n), lambda i, j: C[i, j] - 2, name="D")
    s = te.create_schedule(D.op)
    f = treadle.build(treadle.lower(s, [A, D])) if through_lower else treadle.build(s, [A, D])
    for shape in ((3, 5), (70, 90), (0, 2)):
        a, d = np.random.rand(*shape).astype("float32"), np.empty(shape[::-1], "float32")
        f(a, d)
        np.testing.assert_allclose(d, (a + 1).T * shape[0] - 2, rtol=1e-6)


@pytest.mark.parametrize(("shape", "dtype"), [((), "float64"), ((3,), "bool"), ((2, 3), "bfloat16"), ((5,), "int32")])
def test_views_have_the_buffers_type(shape, dtype):
    seen = []
    register_func("f", lambda a, c: seen.append((type(a), a.shape, a.dtype, c.copyfrom(a))))
    f = extern_module(shape=shape, dtype=dtype)
    f(a := np.ones(shape, dtype), c := np.zeros(shape, dtype))
    assert seen[0][:3] == (NDArray, shape, dtype)
    np.testing.assert_array_equal(c, a)


def test_scalars():
    seen, given = [], [-3, 2**40, 0.1, 'é"\n', True, ir.const(1.5, "float16"), ir.const(200, "uint8")]
    register_func("f", lambda a, c, *rest: seen.extend(rest))
    extern_module(*given)(np.ones(4, "float32"), np.ones(4, "float32"))
    assert list(map(repr, seen)) == list(map(repr, [*given[:5], 1.5, 200]))


def test_strides_and_offsets_of_a_view():
    register_func("f", lambda view: view.copyfrom([[1, 2], [3, 4]]))
    whole = ir.decl_buffer((3, 4), "int16")
    part = ir.decl_buffer((2, 2), "int16", data=whole.data, strides=[4, 2], elem_offset=5)
    got, wanted = np.zeros((3, 4), "int16"), np.zeros((3, 4), "int16")
    treadle.build(ir.PrimFunc([whole], ir.Evaluate(call_packed("f", part))))(got)
    wanted[1:, 1::2] = [[1, 2], [3, 4]]
    np.testing.assert_array_equal(got, wanted)


def test_lookup_is_at_each_call_and_inputs_are_read_only():
    f, a, c = extern_module(), np.ones(4, "float32"), np.zeros(4, "float32")
    a.flags.writeable = False
    with pytest.raises(TreadleError, match="no function is registered as 'f'"):
        f(a, c)
    register_func("f", lambda a, c: a.copyfrom(c))
    with pytest.raises(ValueError, match="read-only"):
        f(a, c)
    register_func("f", lambda a, c: c.copyfrom(a), override=True)
    f(a, c)
    np.testing.assert_array_equal(c, a)


def test_a_kept_view_no_longer_points_into_the_kernel():
    kept, a, c = [], np.arange(4, dtype="float32"), np.zeros(4, "float32")
    register_func("f", lambda a, c: kept.append(a))
    extern_module()(a, c)
    assert not np.shares_memory(as_numpy(kept[0]), a)
    np.testing.assert_array_equal(kept[0].numpy(), a)


@pytest.mark.parametrize("kind", [ir.ForKind.SERIAL, ir.ForKind.PARALLEL, ir.ForKind.VECTORIZED])
def test_results_and_exceptions_in_loops(kind, four_threads):
    f, out = filled_by(lambda i: call_packed("f", i), kind), np.zeros(64, "int32")
    for error in (KeyError, KeyboardInterrupt):

        def fail(i):
            if i >= 40:
                raise error("late")
            return 0

        register_func("f", fail, override=True)
        with pytest.raises(error, match="late"):
            f(out)
    for wrong in (None, 1.5, 2**31):
        register_func("f", lambda i: wrong, override=True)
        with pytest.raises(TreadleError, match="as a number of type int32"):
            f(out)
    register_func("f", lambda i: -i * i, override=True)
    f(out)
    np.testing.assert_array_equal(out, -(np.arange(64) ** 2))


def test_a_function_may_call_kernels_from_several_threads(four_threads):
    inner = filled_by(lambda i: i * 2, ir.ForKind.PARALLEL)
    outer, outs = filled_by(lambda i: call_packed("f", i), ir.ForKind.PARALLEL), np.zeros((3, 64), "int32")

    @register_func
    def f(i):
        inner(own := np.zeros(64, "int32"))
        return own[i]

    threads = [threading.Thread(target=outer, args=(out,)) for out in outs]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    np.testing.assert_array_equal(outs, np.tile(np.arange(64) * 2, (3, 1)))


def test_c_refuses_packed_calls():
    with pytest.raises(TreadleError, match="call_packed cannot be written as C"):
        extern_module(target="c")


@pytest.mark.parametrize(("dtype", "value"), [("float32", -1.5), ("int8", -7), ("uint64", 2**63 + 1), ("bool", True)])
def test_ret_gives_a_scalar(dtype, value):
    x = ir.Var("x", dtype)
    assert repr(treadle.build(ir.PrimFunc([x], ir.Evaluate(ret(x)))).entry_func(value)) == repr(value)


def test_ret_leaves_a_loop():
    A, i = ir.decl_buffer((8,), "int32"), ir.Var("i", "int32")
    step = ir.SeqStmt([ir.IfThenElse(ir.BufferLoad(A, [i]) < 0, ir.Evaluate(ret(i))), ir.BufferStore(A, 1, [i])])
    f = treadle.build(ir.PrimFunc([A], ir.For(i, 0, 8, ir.ForKind.SERIAL, step))).entry_func
    a = np.array([5, 5, 5, -1, 5, -1, 5, 5], "int32")
    assert f(a) == 3
    assert a.tolist() == [1, 1, 1, -1, 5, -1, 5, 5]
    assert f(np.abs(a)) is None
    with pytest.raises(TreadleError, match="cannot leave a parallel loop"):
        treadle.build(ir.PrimFunc([A], ir.For(i, 0, 8, ir.ForKind.PARALLEL, step)))
