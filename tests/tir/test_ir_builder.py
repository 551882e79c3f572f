import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import ir, te, tir
from treadle.tir import ir_builder
from treadle.tir.stmt_functor import ir_transform, post_order_visit, substitute


def row_norms(ins, outs):
    ib = ir_builder.create()
    a, out = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
    with ib.for_range(0, ins[0].shape[0], kind="parallel") as i:
        total = ib.allocate("float32", 1, "total", scope="local")
        total[0] = 0.0
        with ib.for_range(1, ins[0].shape[1]) as j:
            x = ib.let("x", a[i, j])
            with ib.if_scope(x > 0.5):
                total[0] += x * x
            with ib.else_scope():
                total[0] -= x
        out[i] = total[0]
    return ib.get()


@pytest.mark.parametrize("route", ["schedule", "prim_func", "c"])
def test_built_statements_run_inside_an_extern(route):
    a = te.placeholder((te.var("n"), 7), name="A")
    b = te.extern(a.shape[:1], [a], row_norms)
    if route == "prim_func":
        kernel = treadle.build(te.create_prim_func([a, b]))
    else:
        kernel = treadle.build(te.create_schedule(b.op), [a, b], "c" if route == "c" else "llvm")
    kernel(x := rand(5, 7), out := np.empty(5, "float32"))
    np.testing.assert_allclose(out, np.where(x > 0.5, x * x, -x)[:, 1:].sum(1), rtol=1e-5, atol=1e-6)


def test_a_function_with_a_while_loop_scratch_memory_and_bools():
    steps, even = tir.decl_buffer(9, "int32", "steps"), tir.decl_buffer(9, "bool", "even")
    ib = ir_builder.create()
    count, flags, state = ib.buffer_ptr(steps), ib.buffer_ptr(even), ib.allocate("int32", (9, 2))
    with ib.for_range(0, 9) as i:
        state[i, 1], count[i] = i + 1, 0
        with ib.while_loop(state[i, 1] != 1):
            old = ib.let("old", state[i, 1])
            state[i, 1] = 0
            state[i, 1] = tir.if_then_else(old % 2 == 0, old // 2, old * 3 + 1)
            count[i] += 1
        flags[i] = count[i] % 2 == 0
    treadle.build(tir.PrimFunc([steps, even], ib.get()))(found := np.empty(9, "int32"), mask := np.empty(9, "bool"))
    assert found.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19]
    np.testing.assert_array_equal(mask, found % 2 == 0)


def test_vector_pointers_and_loop_kinds():
    data, ib = tir.decl_buffer(16, name="A"), ir_builder.create()
    a, quads = ib.buffer_ptr(data, (2, 8)), ib.buffer_ptr(tir.decl_buffer(4, "float32x4", data=data.data))
    with ib.for_range(0, 2, kind="unroll") as i, ib.for_range(0, 8, kind="vectorize") as j:
        a[i, j] = a[i, j] + i.astype("float32")
    quads[1] = quads[1] * 2.0
    treadle.build(tir.PrimFunc([data], ib.get()))(x := np.ones(16, "float32"))
    assert x.tolist() == [1] * 4 + [2] * 12


def test_wrappers_cover_the_rest_of_their_scope():
    ib = ir_builder.create()
    with ib.new_scope():
        ib.scope_attr(0, "note", "text")
        ib.emit(ib.let("x", 1))
    ib.emit(tir.call_extern("int32", "f"))
    first, second = ib.get()
    assert [type(s) for s in (first, first.body, second)] == [tir.AttrStmt, tir.LetStmt, tir.Evaluate]


def test_mistakes_are_refused():
    ib = ir_builder.create()
    p = ib.pointer("float32")
    with pytest.raises(ValueError, match="holds float32"):
        p[0] = 1
    with pytest.raises(ValueError, match="has no shape"):
        p[0, 1]
    with pytest.raises(RuntimeError, match="directly after an if_scope"):
        ib.else_scope()
    with pytest.raises(ValueError, match="a loop's kind"):
        ib.for_range(0, 4, kind="fast")
    with ib.for_range(0, 4), pytest.raises(RuntimeError, match="inside a `with`"):
        ib.get()


def test_visit_and_substitute():
    x, y, seen = te.var("x", "int64"), te.var("y", "int64"), []
    total = x + y
    post_order_visit(tir.Evaluate(total * total), seen.append)
    assert [type(item).__name__ for item in seen] == ["Var", "Var", "Add", "Mul", "Evaluate"]
    ir.assert_structural_equal(substitute(total, {x: 3, y: x}), tir.Add(tir.const(3, "int64"), x))
    with pytest.raises(TypeError, match="replaces variables"):
        substitute(total, {total: x})


def test_a_transformed_function_runs():
    data, ib = tir.decl_buffer(8, name="A"), ir_builder.create()
    a = ib.buffer_ptr(data)
    for name in ("kept", "changed"):
        with ib.for_range(0, 8, name) as i:
            a[i] = a[i] + 3.0
    body = ir_transform(
        ib.get(),
        lambda item: item if isinstance(item, tir.For) and item.loop_var.name == "kept" else None,
        lambda item: item.a * item.b if isinstance(item, tir.Add) else None,
        ["tir.For", "tir.Add"],
    )
    treadle.build(tir.PrimFunc([data], body))(x := rand(8).copy())
    np.testing.assert_allclose(x, (rand(8) + 3) * 3)
    assert ir_transform(body, None, lambda item: None) is body
    assert ir_transform(te.var("x") + 1, lambda item: 0, None, ["tir.Var"]).a.value == 0
    with pytest.raises(ValueError, match="only_enable"):
        ir_transform(body, None, None, ["tir.Loop"])
