"""Small forms that classic programs rely on."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import arith, auto_scheduler, ir, nd, te, tir, topi
from treadle.arith import int_set
from treadle.ir.traverse import statements
from treadle.script import from_source
from treadle.script import tir as T


def doubled(n):
    a = te.placeholder((n, n), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, "B")
    return a, b, te.compute(a.shape, lambda i, j: b[i, j] + 1, "C")


def test_every_object_has_same_as():
    a, b, c = doubled(4)
    stages, blocks = te.create_schedule(c.op), tir.Schedule(te.create_prim_func([a, c]))
    stages[b].split(b.op.axis[0], 2)
    sref, step = blocks.get_sref(block := blocks.get_block("B")), blocks.trace.insts[0]
    edge = blocks.state.get_block_scope(sref.scope).get_deps_by_src(sref)[0]
    for own in (
        stages[b],
        *stages[b].relations,
        blocks,
        block,
        sref,
        edge,
        step,
        step.kind,
        treadle.target.Target("llvm"),
    ):
        assert own.same_as(own) and not own.same_as(c.op.axis[0].dom)
    assert step.kind.same_as(tir.schedule.InstructionKind.get("GetBlock"))


def test_a_factored_reduction_keeps_its_axes():
    a, k = te.placeholder((16,)), te.reduce_axis((0, 16))
    s = te.create_schedule((total := te.compute((), lambda: te.sum(a[k], axis=k))).op)
    outer, inner = s[total].split(k, 4)
    assert s.rfactor(total, inner).op.body[0].axis[0].var == outer.var


def test_results_are_containers():
    bounds = te.schedule.InferBound(te.create_schedule((c := doubled(4)[2]).op))
    assert isinstance(bounds, ir.Map) and bounds.type_key == "Map" and ir.container.convert([1]).type_key == "Array"
    assert isinstance(c.shape, ir.Array) and not isinstance((1, 2), ir.Array) and not isinstance(c.shape, ir.Map)
    assert treadle.runtime.String("a") + "b" == "ab"


def test_submodules_and_the_plugin(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import pytest, tvm, tvm.testing\n"
        "def test_each(target, dev):\n"
        "    assert dev == tvm.device(target) and tvm.contrib.utils.tempdir and tvm.topi.math.sin\n"
        "    assert tvm.topi.get_const_tuple([tvm.tir.const(2)]) == (2,)\n"
        "@pytest.mark.parametrize('target', ['llvm', 'c'])\n"
        "def test_named(target, dev): assert dev == tvm.cpu()\n"
        "@tvm.testing.parametrize_targets('llvm')\n"
        "def test_alone(target): assert target == 'llvm'\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-p", "treadle.as_tvm"], cwd=tmp_path, capture_output=True)
    assert f"{3 + len(treadle.testing.enabled_targets())} passed" in done.stdout.decode()


X, Y = te.var("x"), te.var("y")
OPERATIONS = {
    "floordiv": (tir.floordiv, lambda x, y: y and x // y),
    "truncdiv": (tir.truncdiv, lambda x, y: y and int(x / y)),
    "right": (lambda x, y: x >> (y & 3), lambda x, y: x >> (y & 3)),
    "left": (lambda x, y: x << (y & 3), lambda x, y: x << (y & 3)),
    "casts": (lambda x, y: x.astype("float16").astype("int8").astype("int32") + y, lambda x, y: x + y),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("xs", "ys"), [((-9, 4), (0, 3)), ((5, 11), (-4, 4)), ((-7, -2), (-4, -1))])
def test_constant_bounds_are_tight(name, xs, ys):
    (ours, theirs), analyzer = OPERATIONS[name], arith.Analyzer()
    analyzer.update(X, arith.ConstIntBound(*xs))
    analyzer.update(Y, arith.ConstIntBound(*ys))
    values = list(itertools.starmap(theirs, itertools.product(*(range(low, high + 1) for low, high in (xs, ys)))))
    assert analyzer.const_int_bound(ours(X, Y)) == arith.ConstIntBound(min(values), max(values))


def test_modular_sets():
    small, of = te.var("small", "int8"), arith.Analyzer().modular_set
    found = [(X * 4 + 2) >> 1, (X * 16 + 5) & 7, X & -8, (small * 3 + 1).astype("float32").astype("int32")]
    found += [(X * 3) << 2, (X * 12 + 1).astype("uint8")]  # these may wrap
    assert [(of(own).coeff, of(own).base) for own in found] == [(2, 1), (0, 5), (8, 0), (3, 1), (4, 0), (4, 1)]


def test_sets_of_integers():
    def ends(own):
        return [getattr(end, "value", end) for end in (own.min_value, own.max_value)]

    interval, analyzer = arith.IntervalSet, arith.Analyzer()
    assert ends(arith.IntSet.single_point(3)) == [3, 3] and ends(arith.IntSet.vector(tir.Ramp(10, -3, 4))) == [1, 10]
    assert ends(int_set.union_lower_bound([interval(0, 3), interval(9, 9), interval(4, 6)])) == [0, 6]
    assert int_set.union_lower_bound([interval(int_set.neg_inf(), 0), interval(1, int_set.pos_inf())]).is_everything()
    assert ends(analyzer.int_set(tir.truncdiv(X, Y), {X: interval(-5, 10), Y: interval(-3, -2)})) == [-5, 2]
    analyzer.update(Y, arith.ConstIntBound(1, 100))
    assert analyzer.simplify(analyzer.int_set(tir.truncdiv(X, Y), {X: interval(0, 10)}).max_value - 10 // Y).value == 0


def test_the_extent_of_a_pointer_a_scalar_beside_a_vector_and_hashes():
    padded = tir.decl_buffer((X, Y), strides=[Y + 1, 1])
    ir.assert_structural_equal(padded.access_ptr("r", offset=7).args[3], (Y + 1) * X - 7)
    small = te.var("small", "int8x4")
    assert [own.dtype for own in (1 + small, small + 300, te.var("h", "float16x2") * 0.5)] == [
        "int8x4",
        "int32x4",
        "float16x2",
    ]
    buffers, arrays = (
        [tir.decl_buffer((4,), scope=own) for own in ("shared", "local")],
        [np.ones((2, 3)), np.ones((3, 2))],
    )
    assert len({ir.structural_hash(own, True) for own in (*buffers, *map(nd.array, arrays))}) == 4


def test_an_intrinsic_takes_its_scalar_first_and_writes_a_cache():
    row, scale = te.placeholder((4,)), te.var("scale", "float32")

    def code(ins, outs, scalars):
        return tir.stmt_seq(*(outs[0].vstore(at, ins[0].vload(at) * scalars[0]) for at in range(4)))

    own = te.compute((4,), lambda i: row[i] * scale).op
    intrinsic, a = (
        te.decl_tensor_intrin(own, code, "scaled", None, [scale], {"offset_factor": 1}),
        te.placeholder((3, 4)),
    )
    s = te.create_schedule((b := te.compute((3, 4), lambda i: intrinsic(i + 1, a[i, 0:4]))).op)
    s[s.cache_write(b, "local")].compute_at(s[b], s[b].op.axis[0])
    treadle.build(s, [a, b])(x := rand(3, 4), y := np.zeros_like(x))
    np.testing.assert_allclose(y, x * [[1], [2], [3]], rtol=1e-6)


@T.prim_func
def guarded(a: T.handle, c: T.handle):
    A = T.match_buffer(a, (8,))
    C = T.match_buffer(c, (8,))
    B = T.alloc_buffer((8,))
    for i in range(8):
        with T.block("B"):
            v = T.axis.S(8, i)
            B[v] = A[v] * 2.0
    for i in range(8):
        with T.block("C"):
            v = T.axis.S(8, i)
            T.where(B[i] < 9.0)
            C[v] = B[v] + 1.0


def test_inlining_into_a_predicate_and_spans():
    assert all(own.span.line > guarded.span.line for own in statements(guarded.body.block.body))
    s = tir.Schedule(guarded, debug_mask="all")
    s.compute_inline(s.get_block("B"))
    treadle.build(s.mod)(np.arange(8, dtype="float32"), found := np.zeros(8, "float32"))
    assert found.tolist() == [1, 3, 5, 7, 9, 0, 0, 0]


@pytest.mark.parametrize("fuses", [False, True])
def test_a_consumer_moves_under_split_loops(fuses):
    s = tir.Schedule(te.create_prim_func(doubled(32)[::2]), debug_mask="all")
    loops = s.get_loops(s.get_block("B"))
    s.split(s.get_loops(s.get_block("C"))[1], [None, 6])
    s.reverse_compute_at(s.get_block("C"), s.split(s.fuse(*loops) if fuses else loops[0], [None, 8])[0])
    treadle.build(s.mod)(x := rand(32, 32), y := np.zeros_like(x))
    np.testing.assert_allclose(y, x * 2 + 1, rtol=1e-6)


HOST = """
@T.prim_func
def host(args: T.handle, count: T.int32, b: T.handle) -> T.int32:
    B = T.match_buffer(b, [4], type="auto")
    room = T.buffer_var("float32", "global")
    assert count == 1, "one argument"
    shape: T.Ptr[T.int64] = T.tvm_struct_get(args, 0, 2, dtype="handle")
    with T.let(room, T.TVMBackendAllocWorkspace(1, 0, T.uint64(64), 2, 32, dtype="handle")):
        T.store(room, 0, T.cast(T.load("int64", shape, 0), "float32"), True)
    if T.TVMBackendFreeWorkspace(1, 0, room, dtype="int32") != 0:
        T.evaluate(T.tvm_throw_last_error(dtype="int32"))
"""


def test_a_host_function_is_printed_and_parsed():
    ir.assert_structural_equal(func := from_source(HOST), from_source(func.script()), True)
    assert func.ret_type.dtype == "int32" and func.buffer_map[func.params[2]].buffer_type == "auto_broadcast"


def test_a_layout_rewrite_changes_the_shape_of_an_argument():
    a, b, k = te.placeholder((6, 8)), te.placeholder((8, 12)), te.reduce_axis((0, 8), "k")
    c = te.compute((6, 12), lambda i, j: te.sum(a[i, k] * b[k, j], k), attrs={"layout_free_placeholders": [b]})
    state = (dag := auto_scheduler.ComputeDAG([a, b, (d := topi.nn.relu(c))])).get_init_state()
    i, j, step = state[c].iters
    (j0, j1), (k0, k1) = state.split(c, j, [4]), state.split(c, step, [2])
    state.reorder(c, [i, j0, k0, k1, j1])
    state.fuse(c, [i, j0])
    schedule, arguments = dag.apply_steps_from_state(
        state, auto_scheduler.LayoutRewriteOption.REWRITE_FOR_PRE_TRANSFORMED
    )
    assert topi.get_const_tuple(arguments[1].shape) == (3, 4, 2, 4) and arguments[2].name == d.name
    x, y, z = rand(6, 8), rand(8, 12), np.zeros((6, 12), "float32")
    treadle.build(schedule, arguments)(x, y.reshape(4, 2, 3, 4).transpose(2, 0, 1, 3).copy(), z)
    np.testing.assert_allclose(z, np.maximum(x @ y, 0), atol=1e-5)


def test_capsules():
    capsule = (own := nd.array(np.arange(3.0))).to_dlpack()
    nd.from_dlpack(capsule)[:] = [5, 6, 7]
    assert own.numpy().tolist() == [5, 6, 7]
    with pytest.raises(ValueError, match="not been used yet"):
        nd.from_dlpack(capsule)
