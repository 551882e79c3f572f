"""Pass contexts, users' passes, and what they do to `lower` and `build`."""

import threading

import numpy as np
import pytest
from support.common import check_schedule, matmul, rand

import treadle
from treadle import ir, te, tir
from treadle.ir.transform import PassContext, Sequential, module_pass
from treadle.ir.traverse import find, rewrite
from treadle.tir import stmt_functor
from treadle.tir.transform import prim_func_pass


def plus_one(n=64):
    a = te.placeholder((n,), name="A")
    b = te.compute((n,), lambda i: a[i] + 1.0, name="B")
    return te.create_schedule(b.op), a, b


def ran(function, *inputs):
    out = np.full_like(inputs[0], np.nan)
    function(*inputs, out)
    return out


def adding(*entries, **options):
    return PassContext(config={"tir.add_lower_pass": list(entries)}, **options)


def nodes(module, kind):
    return find(module["main"].body, kind)


@prim_func_pass(opt_level=0)
def vectorize_by_8(func, mod, ctx):
    loops = []

    def note(op):
        if isinstance(op, tir.For) and isinstance(op.extent, tir.IntImm) and op.extent.value % 8 == 0:
            loops.append(op)

    def split(op):
        if op not in loops:
            return None
        outer, inner = te.var("outer"), te.var("inner")
        body = stmt_functor.substitute(op.body, {op.loop_var: outer * 8 + inner})
        body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, body)
        return tir.For(outer, 0, op.extent.value // 8, tir.ForKind.SERIAL, body)

    stmt_functor.post_order_visit(func.body, note)
    return func.with_body(stmt_functor.ir_transform(func.body, None, split, ["tir.For"]))


@prim_func_pass(opt_level=0)
def subtract_instead(func, mod, ctx):
    def step(x):
        return tir.Sub(x.a, x.b) if isinstance(x, tir.Add) and x.dtype.startswith("float") else x

    return func.with_body(rewrite(func.body, step))


def test_a_pass_at_phase_1_vectorises():
    s, a, b = plus_one()
    with adding((1, vectorize_by_8)):
        lowered, module = treadle.lower(s, [a, b]), check_schedule(s, [a, b])
        *_, c = tensors = matmul(3, 8, 16)
        check_schedule(te.create_schedule(c.op), tensors)
    assert [store.value.dtype for store in nodes(lowered, tir.Store)] == ["float32x8"]
    assert "<8 x float>" in module.get_source()


@pytest.mark.parametrize("phase", [0, 1, 2, 3, 7])
def test_a_pass_changes_what_is_built(phase):
    s, a, b = plus_one(20)
    s[b].vectorize(s[b].split(b.op.axis[0], 8)[1])
    with adding((phase, subtract_instead)):
        module = treadle.build(s, [a, b])
    np.testing.assert_array_equal(ran(module, x := rand(20)), x - 1)
    with pytest.raises(treadle.TreadleError, match="overlap"):
        module(x, x)


@pytest.mark.parametrize("run", [treadle.lower, treadle.build])
def test_what_each_phase_sees(run):
    s, a, b = plus_one(8)
    outer, inner = s[b].split(b.op.axis[0], 4)
    s[b].unroll(outer)
    s[b].vectorize(inner)
    seen = []

    def spy(phase):
        def look(func, mod, ctx):
            stores = find(func.body, (tir.Store, tir.BufferStore))
            kinds = [(type(store).__name__, store.value.dtype) for store in stores]
            seen.append((phase, kinds, [loop.loop_var.dtype for loop in find(func.body, tir.For)]))
            return func

        return phase, prim_func_pass(look, opt_level=0)

    with adding(*map(spy, (3, 2, 1, 0))):
        run(s, [a, b])
    assert seen == [
        (0, [("BufferStore", "float32")], ["int32"] * 2),
        (1, [("Store", "float32")], ["int32"] * 2),
        *((phase, [("Store", "float32x4")] * 2, []) for phase in (2, 3)),
    ]


def test_a_module_given_by_target_is_lowered_already():
    s, a, b = plus_one()
    lowered = treadle.lower(s, [a, b])
    with adding((1, subtract_instead)):
        module = treadle.build({"llvm": lowered})
    np.testing.assert_array_equal(ran(module, x := rand(64)), x + 1)


def test_compile_ignores_the_context_and_so_does_its_cache():
    _, a, b = plus_one(37)
    with adding((1, subtract_instead)):
        inside = treadle.compile([a, b])
    for kernel in (inside, treadle.compile([a, b])):
        np.testing.assert_array_equal(kernel(x := rand(37)), x + 1)


def test_sequences_run_the_passes_that_the_context_enables():
    log = []

    def logging(name, level):
        return module_pass(lambda mod, ctx: log.append(name) or mod, level, name)

    passes = Sequential([logging("low", 1), logging("off", 1), logging("high", 3), logging("needed", 4)])
    with PassContext(required_pass=["needed"], disabled_pass=["off"]):
        passes(ir.IRModule())
        passes.passes[2](ir.IRModule())
    assert log == ["low", "needed", "high"]


def test_classes_make_passes_and_the_given_module_is_kept():
    @prim_func_pass(opt_level=1)
    class Tag:
        def __init__(self, text):
            self.text = text

        def transform_function(self, func, mod, ctx):
            return func.with_attr("tag", self.text)

    @module_pass(opt_level=1)
    class Copy:
        def transform_module(self, mod, ctx):
            mod["copy"] = mod["main"]
            return mod

    s, a, b = plus_one()
    before, tag = treadle.lower(s, [a, b]), Tag("x")
    after = Sequential([Copy(), tag])(before)
    assert (tag.text, tag.info.name, after["copy"].attrs["tag"]) == ("x", "Tag", "x")
    assert list(before) == ["main"]
    assert "tag" not in before["main"].attrs


def test_instruments_watch_and_veto():
    class Watch:
        def should_run(self, mod, info):
            return info.name != "subtract_instead"

        def run_after_pass(self, mod, info):
            log.append(info.name)

    log, (s, a, b) = [], plus_one()
    with adding((1, subtract_instead), (1, vectorize_by_8), instruments=[Watch()]):
        treadle.lower(s, [a, b])
    assert log == ["vectorize_by_8"]


def test_mistakes_in_passes_are_refused():
    s, a, b = plus_one()
    with pytest.raises(ValueError, match="opt_level"):
        prim_func_pass(lambda func, mod, ctx: func)
    with adding((1, prim_func_pass(lambda func, mod, ctx: None, 0, "forgetful"))):
        with pytest.raises(TypeError, match="forgetful must return the new PrimFunc"):
            treadle.lower(s, [a, b])


@pytest.mark.parametrize(
    "config",
    [
        {"tir.unknown": 1},
        {"tir.noalias": "yes"},
        {"tir.UnrollLoop": 1},
        {"tir.UnrollLoop": {"invalid": 1}},
        {"tir.UnrollLoop": {"auto_max_step": "8"}},
        {"tir.add_lower_pass": [(1, print)]},
    ],
)
def test_a_bad_config_is_an_attribute_error(config):
    with pytest.raises(AttributeError, match=next(iter(config))):
        PassContext(config=config)


def test_contexts_nest_and_belong_to_their_thread():
    elsewhere = []
    with PassContext(3, config={"tir.UnrollLoop": {"auto_max_step": 10}}) as outer:
        with PassContext(1):
            thread = threading.Thread(target=lambda: elsewhere.append(PassContext.current().opt_level))
            thread.start()
            thread.join()
            assert PassContext.current().opt_level == 1
        assert PassContext.current() is outer
    unroll = outer.config["tir.UnrollLoop"]
    assert (unroll.auto_max_step, unroll.auto_max_depth, unroll.explicit_unroll) == (10, 8, True)
    assert elsewhere == [PassContext.current().opt_level] == [2]


def test_noalias_and_disable_vectorize():
    s, a, b = plus_one(8)
    s[b].vectorize(b.op.axis[0])
    with PassContext(config={"tir.noalias": False, "tir.disable_vectorize": True}):
        func, module = treadle.lower(s, [a, b])["main"], check_schedule(s, [a, b])
    assert not func.attrs["tir.noalias"]
    assert func.body.kind == tir.ForKind.SERIAL
    assert "<8 x float>" not in module.get_source()


def test_disable_assert():
    n = te.var("n")
    func = tir.PrimFunc([n], tir.AssertStmt(n > 0, tir.StringImm("too small"), tir.Evaluate(0)))
    with PassContext(config={"tir.disable_assert": True}):
        treadle.build(func)(0)
    with pytest.raises(treadle.TreadleError, match="too small"):
        treadle.build(func)(0)


def test_instrument_bound_checkers():
    a, at = te.placeholder((4,), name="A"), te.placeholder((4,), "int32", name="at")
    b = te.compute((4,), lambda i: a[at[i]], name="B")
    s, x = te.create_schedule(b.op), rand(4)
    with PassContext(config={"tir.instrument_bound_checkers": True}):
        direct, lowered = treadle.build(s, [a, at, b]), treadle.lower(s, [a, at, b])
    for module in (direct, treadle.build(lowered)):
        np.testing.assert_array_equal(ran(module, x, np.int32([3, 2, 1, 0])), x[::-1])
        with pytest.raises(IndexError):
            ran(module, x, np.int32([0, 1, 2, 4]))


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"auto_max_step": 3}, ["SERIAL", "SERIAL"]),
        ({"auto_max_step": 4}, ["SERIAL"]),
        ({"auto_max_step": 32}, []),
        ({"auto_max_step": 32, "auto_max_depth": 0}, ["SERIAL"]),
        ({"auto_max_extent": 4}, ["SERIAL"]),
        ({"auto_max_step": 4, "explicit_unroll": False}, ["UNROLLED", "SERIAL"]),
    ],
)
def test_unroll_loop(settings, kinds):
    s, a, b = plus_one(32)
    s[b].split(b.op.axis[0], 4)
    with PassContext(config={"tir.UnrollLoop": settings}):
        loops = nodes(treadle.lower(s, [a, b]), tir.For)
        check_schedule(s, [a, b])
    assert [loop.kind.name for loop in loops] == kinds
    assert not any(loop.annotations for loop in loops)


@pytest.mark.parametrize(("explicit", "kinds"), [(True, ["SERIAL"]), (False, ["UNROLLED", "SERIAL"])])
def test_unroll_pragmas(explicit, kinds):
    s, a, b = plus_one(32)
    outer, _ = s[b].split(b.op.axis[0], 4)
    s[b].pragma(outer, "auto_unroll_max_step", 4)
    s[b].pragma(outer, "unroll_explicit", explicit)
    lowered = treadle.lower(s, [a, b])
    assert [loop.kind.name for loop in nodes(lowered, tir.For)] == kinds
    assert not nodes(lowered, tir.AttrStmt)
    check_schedule(s, [a, b])


def test_partition_const_loop():
    s, a, b = plus_one(23)
    s[b].split(b.op.axis[0], 4)
    assert nodes(treadle.lower(s, [a, b]), tir.IfThenElse)
    with PassContext(config={"tir.LoopPartition": {"partition_const_loop": True}}):
        assert not nodes(treadle.lower(s, [a, b]), tir.IfThenElse)
        check_schedule(s, [a, b])
