"""The inputs that `lower` and `build` take, and the form that `lower` gives."""

import numpy as np
import pytest
from support.common import behind_fences, check_schedule, rand

import treadle
from treadle import ir, te, tir
from treadle.driver.build_module import schedule_to_module
from treadle.ir.traverse import find
from treadle.script import from_source


def doubled(*shape):
    a = te.placeholder(shape, name="A")
    b = te.compute(shape, lambda *i: a(*i) * 2.0, name="B")
    return te.create_schedule(b.op), a, b


def check(function, *shape):
    function(x := rand(*shape), out := np.full(shape, np.nan, "float32"))
    np.testing.assert_array_equal(out, x * 2)


def test_each_kind_of_input_and_its_attributes():
    s, a, b = doubled(4)
    func = te.create_prim_func([a, b]).with_attr({"global_symbol": "old", "own": 1})
    from_schedule, from_function = treadle.lower(s, [a, b], "f")["f"].attrs, treadle.lower(func, name="g")["g"].attrs
    assert dict(from_schedule) == {"global_symbol": "f", "tir.noalias": True, "from_legacy_te_schedule": True}
    assert (from_function["global_symbol"], from_function["own"], from_function["tir.noalias"]) == ("g", 1, True)
    ir.assert_structural_equal(treadle.lower(ir.IRModule({"h": func}), name="x")["h"].attrs, func.attrs)
    check(treadle.build(s, [a, b])["default_function"], 4)
    check(treadle.build(func, name="ignored")["main"], 4)
    check(treadle.build([ir.IRModule({"h": func}), treadle.lower(s, [a, b], "f")])["old"], 4)
    for bad in (lambda: treadle.lower(3), lambda: treadle.build(s), lambda: treadle.build([])):
        with pytest.raises(ValueError, match=r"expected a te.Schedule|needs `args`|nothing to build"):
            bad()


def test_a_bare_variable_in_a_shape_gives_symbolic_strides():
    n = te.var("n")
    s, a, b = doubled(n, 8)
    s[b].vectorize(b.op.axis[1])
    for module in (schedule_to_module(s, [a, b]), lowered := treadle.lower(s, [a, b])):
        for buffer in module["main"].buffer_map.values():
            assert [stride.name for stride in buffer.strides] == ["stride", "stride"]
    ir.assert_structural_equal(from_source(lowered.script()), lowered)
    for rows in (1, 3):
        check(treadle.build(lowered), rows, 8)
    assert "gather" not in check_schedule(s, [a, b], {n: 3}).get_source()


def test_bound_tensors_and_externs_stay_compact():
    s, a, b = doubled(te.var("n"))
    buffers = treadle.lower(s, [a, b], binds={a: tir.decl_buffer(a.shape)})["main"].buffer_map.values()
    assert [len(buffer.strides) for buffer in buffers] == [0, 1]
    c = te.extern(a.shape, [a], lambda ins, outs: outs[0].vstore(0, ins[0].vload(0)), name="C")
    buffers = treadle.lower(te.create_schedule(c.op), [a, c])["main"].buffer_map.values()
    assert [len(buffer.strides) for buffer in buffers] == [0, 0]


@pytest.mark.parametrize("shape", [(1, 5), (3, 1), (1, 1), (3, 5)])
def test_an_axis_of_extent_1_broadcasts(shape):
    a = te.placeholder((te.var("p"), te.var("q")), name="A")
    b = te.compute((te.var("m"), te.var("n")), lambda i, j: a[i, j] * 2.0, name="B")
    s, x = te.create_schedule(b.op), rand(*shape)
    for inputs in (s, treadle.lower(s, [a, b])):
        behind_fences(treadle.build(inputs, [a, b]))(x, out := np.full((3, 5), np.nan, "float32"))
        np.testing.assert_array_equal(out, np.broadcast_to(x * 2, (3, 5)))


def test_a_lowered_function_keeps_plain_vectors_and_still_broadcasts():
    a = te.placeholder((te.var("m"),), name="A")
    b = te.compute((te.var("n"),), lambda i: a[i] * 2.0, name="B")
    s = te.create_schedule(b.op)
    s[b].vectorize(s[b].split(b.op.axis[0], 8)[1])
    module = treadle.build(treadle.lower(s, [a, b]))
    assert "load <8 x float>" in module.get_source()
    check(behind_fences(module), 19)
    behind_fences(module)(np.float32([3]), out := np.zeros(19, "float32"))
    np.testing.assert_array_equal(out, 6)


def test_a_broadcast_through_a_stored_copy_is_refused():
    a = te.placeholder((te.var("m"),), name="A")
    b = te.compute((te.var("n"),), lambda i: a[i] * 2.0, name="B")
    s = te.create_schedule(b.op)
    s.cache_read(a, "local", [b])
    module = treadle.build(s, [a, b])
    check(module, 1)
    check(module, 5)
    with pytest.raises(treadle.TreadleError, match="cannot broadcast through"):
        module(rand(1), rand(5))


@pytest.mark.parametrize(("size", "index_type"), [(10, "int32"), (1 << 16, "int64")])
def test_indices_that_fit_become_int32(size, index_type):
    s, a, b = doubled(*[tir.const(size, "int64")] * 2)
    s[b].split(b.op.axis[1], 4)
    lowered = treadle.lower(s, [a, b])
    assert {loop.loop_var.dtype for loop in find(lowered["main"].body, tir.For)} == {"int32"}
    assert {x.index.dtype for x in find(lowered["main"].body, (tir.Load, tir.Store))} == {index_type}
    ir.assert_structural_equal(treadle.lower(lowered), lowered)
    if size == 10:
        check(treadle.build(lowered), size, size)


def test_a_bound_loop_becomes_a_thread_extent():
    _, a, b = doubled(32)
    sch = tir.Schedule(te.create_prim_func([a, b]))
    sch.bind(sch.get_loops(sch.get_block("B"))[0], "threadIdx.x")
    lowered = treadle.lower(sch.mod)
    launch = lowered["main"].body
    assert (launch.attr_key, launch.node.thread_tag, int(launch.value)) == ("thread_extent", "threadIdx.x", 32)
    ir.assert_structural_equal(from_source(lowered.script()), lowered)
    with pytest.raises(treadle.TreadleError, match="GPU"):
        treadle.build(lowered)
