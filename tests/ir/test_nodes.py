import copy
import html
import math
import pickle
import re

import numpy as np
import pytest

import treadle
from treadle import ir, script, te, tir
from treadle.ir.container import Array, Map, convert
from treadle.ir.stmt import Prefetch, ProducerRealize, ProducerStore

COPIES = [
    lambda x: ir.load_json(ir.save_json(x)),
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: pickle.loads(pickle.dumps(x, 0)),
    copy.deepcopy,
]


def one_of_each():
    x, a, k = te.size_var("x"), tir.decl_buffer((4, 8), name="A"), te.reduce_axis((0, 4))
    t, box, ramp = te.placeholder((4,), name="T"), [ir.Range(4), ir.Range(8)], tir.Ramp(x, 1, 4)
    store, test = tir.BufferStore(a, math.inf, [x, 0]), x < 2
    match = tir.MatchBufferRegion(tir.decl_buffer((4, 8)), tir.BufferRegion(a, box))
    block = tir.Block([k], [match.source], [], "b", store, store, [a], [match], {"key": [1, "s"]})
    func = tir.PrimFunc([a, x], tir.BlockRealize([0], True, block)).with_attr("n", 1.5)
    return [
        *(kind(x, x) for kind in ir.BinaryOp.__subclasses__() if kind not in (ir.And, ir.Or, ir.Compare)),
        *(kind(x, x) for kind in ir.Compare.__subclasses__()),
        *(tir.And(test, test), tir.Or(test, tir.Not(test)), tir.Select(test, x, 1), tir.Let(x, 1, x)),
        *(tir.Cast("int8", x), a.vload([0, x]), tir.BufferLoad(a, [0, 0]), tir.Broadcast(x, 4)),
        *(tir.Shuffle([ramp], [1, 0]), tir.Call("int32", "tir.own", ["s"]), te.sum(t[k], k)),
        *(tir.For(x, 0, 4, tir.ForKind.UNROLLED, store), tir.While(test, store), tir.IfThenElse(test, store, None)),
        *(tir.LetStmt(x, 1, store), tir.AssertStmt(test, "m", store), tir.AttrStmt(k, "key", 1, store)),
        *(a.vstore([0, 0], 1.0), tir.Allocate(a.data, "float32", [4], True, store), tir.stmt_seq(store, 1)),
        *(tir.BufferRealize(a, box, True, store), Prefetch(a, box), func, ir.IRModule({"f": func})),
        ProducerRealize(t, box[:1], True, ProducerStore(t, 1.0, [x]), "local"),
    ]


@pytest.mark.parametrize("again", COPIES)
def test_every_node_survives_a_round_trip(again):
    nodes = one_of_each()
    copies = again(nodes)
    assert list(map(str, copies)) == list(map(str, nodes))
    assert ir.save_json(copies) == ir.save_json(nodes)  # which numbers each shared node once
    assert next(item for item in copies if isinstance(item, tir.Store)).predicate is ir.TRUE


@pytest.mark.parametrize("again", COPIES)
def test_depth_is_no_limit_and_containers_keep_their_kind(again):
    total = x = te.var("x")
    for _ in range(1500):
        total = total + x
    both = again(convert([total, {x: [-math.inf]}]))
    assert (type(both), type(both[1]), type(both[1][both[0].b])) == (Array, Map, Array)
    assert ir.structural_equal(both[0], total, map_free_vars=True)
    assert both[1][both[0].b][0].value == -math.inf


def test_containers_convert_and_compare():
    x, y = te.var("x"), te.var("y")
    assert [item.value for item in convert([1, 2.5])] == [1, 2.5]
    assert convert({"a": 2})["a"].dtype == "int32"
    one, other = convert({x: 1, y: 2}), convert({y: 2, x: 1})
    assert ir.structural_equal(one, other) and ir.structural_hash(one) == ir.structural_hash(other)
    assert not ir.structural_equal(one, {y: 1, x: 2})
    a, b, c = (treadle.nd.array(np.arange(3) * scale) for scale in (1, 1, 2))
    assert ir.structural_equal([a], [b]) and ir.structural_hash(a) == ir.structural_hash(b)
    assert not ir.structural_equal(a, c)
    with pytest.raises(TypeError, match="got NDArray"):
        ir.save_json([a])


def test_prefetch_and_own_operators_parse_back():
    a = tir.decl_buffer((4, 8), name="A")
    body = tir.stmt_seq(Prefetch(a, [ir.Range(1, 3), ir.Range(8)]), tir.Call("int32", "tir.mine", [1]), 0)
    func = tir.PrimFunc([a], body)
    assert len(body) == 3
    ir.assert_structural_equal(script.from_source(func.script()), func)


def test_flat_accesses_keep_to_the_buffers_type():
    a, flags = tir.decl_buffer((2, 4), name="A", elem_offset=100), tir.decl_buffer(2, "bool")
    assert a.vload([1, 2]).index.value == 106
    with pytest.raises(ValueError, match="cannot be accessed as int32"):
        a.vstore([0, 0], 1)
    treadle.build(tir.PrimFunc([flags], flags.vstore(1, tir.Not(flags.vload(0)))))(x := np.zeros(2, "bool"))
    assert x.tolist() == [False, True]


def test_notebooks_get_the_script_with_names_as_text():
    name = "<b>a & b</b>"
    func = tir.PrimFunc([], ir.scope_block(name, tir.Evaluate(0)))
    for shown in (func, ir.IRModule({name: func})):
        page = shown._repr_html_()
        assert "<b>" not in page and '<span style="color' in page
        assert html.unescape(re.sub("<[^>]*>", "", page)).strip() == shown.script().strip()


def test_a_declared_buffer_prints_over_its_allocation():
    func = script.from_source("""
@T.prim_func
def twice(A: T.Buffer((4,), "float32")):
    T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "note", 1)
    with T.decl_buffer((2, 2)) as B:
        B[1, 1] = A[0] * 2.0
        A[1] = B[1, 1]
    C = T.decl_buffer((4,))
    C[3] = A[1] * 2.0
    A[2] = C[3]
""")
    again = script.from_source(func.script())
    ir.assert_structural_equal(again, func)
    treadle.build(again)(x := np.ones(4, "float32"))
    assert x.tolist() == [1, 2, 4, 1]


def test_a_null_handle_is_printed_and_read_back():
    func = tir.PrimFunc([], tir.Evaluate(tir.call_extern("int32", "fflush", tir.const(0, "handle"))))
    ir.assert_structural_equal(script.from_source(func.script()), func)
