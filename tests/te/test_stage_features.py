import pickle

import numpy as np
import pytest
from support.common import check_schedule, matmul, rand

import treadle
from treadle import ir, te, tir
from treadle.errors import ScheduleError
from treadle.ir.stmt import ProducerRealize, ProducerStore
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import find
from treadle.te.schedule import InferBound, ScheduleOps


def chain(shape=(6, 10)):
    a = te.placeholder(shape, name="A")
    b = te.compute(shape, lambda i, j: a[i, j] + 1, name="B")
    c = te.compute(shape, lambda i, j: b[i, j] * 2, name="C")
    return a, b, c, te.compute(shape, lambda i, j: c[i, j] - 3, name="D")


def allocations(schedule, tensors):
    body = treadle.lower(schedule, tensors)["main"].body
    return [int(stmt.extents[0]) for stmt in find(body, ir.Allocate)]


def test_groups_nest_and_move_their_members():
    a, b, c, d = chain()
    s = te.create_schedule(d)
    inner, outer = s.create_group(c, b), s.create_group(c, b, include_inputs=True)
    assert s.groups == [inner, outer] and inner.op is None
    assert (s[b].group, s[c].group, inner.group, s[d].group) == (outer, inner, outer, None)
    assert (inner.num_child_stages, outer.num_child_stages) == (1, 2)
    outer.compute_at(s[d], d.op.axis[0])
    assert allocations(s, [a, d]) == allocations(s.copy(), [a, d]) == [10, 10]
    s[b].compute_at(s[c], c.op.axis[1])
    assert s[s.cache_write(b, "local")].group is outer
    check_schedule(s, [a, d])
    with pytest.raises(ScheduleError, match="must stay inside the group of C"):
        s[b].compute_at(s[d], d.op.axis[0])
    with pytest.raises(ScheduleError, match="groups must nest"):
        s.create_group(d, b)
    with pytest.raises(ScheduleError, match="nothing to group"):
        s.create_group(b, c)
    with pytest.raises(ScheduleError, match="cannot be inlined"):
        outer.compute_inline()


@pytest.mark.parametrize("again", [lambda x: ir.load_json(ir.save_json(x)), lambda x: pickle.loads(pickle.dumps(x))])
def test_a_schedule_comes_back_whole_and_editable(again):
    a, b, c = matmul(6, 8, 10)
    state = te.placeholder(c.shape, name="state")
    update = te.compute(c.shape, lambda t, i: state[t - 1, i] + c[t, i], name="update")
    sums = te.scan(te.compute((1, 10), lambda _, i: 0.0), update, state)
    s = te.create_schedule(sums)
    cache = s.cache_write(c, "local")
    outer, inner = s[c].split(s[c].fuse(*c.op.axis), factor=10)
    s[cache].compute_at(s[c], outer)
    s[cache].pack(b)
    s[c].vectorize(inner)
    s[c].pragma(outer, "note", "text")
    twin, tensors = again((s, [a, b, sums]))
    ir.assert_structural_equal(treadle.lower(twin, tensors), treadle.lower(s, [a, b, sums]))
    copied = tensors[2].op.update[0]
    twin[copied].split(copied.op.axis[1], factor=3)
    treadle.build(twin, tensors)(rand(6, 8), rand(8, 10), out := np.empty((6, 10), "float32"))
    np.testing.assert_allclose(out[1:], np.cumsum((rand(6, 8) @ rand(8, 10))[1:], axis=0), atol=1e-4)
    assert again(c).op.name == c.name and isinstance(again(s), te.Schedule)


def test_a_saved_schedule_of_another_version_is_refused():
    text = ir.save_json(te.create_schedule(chain()[-1]))
    with pytest.raises(ValueError, match="its schedule has version 2"):
        ir.load_json(text.replace('["version",1]', '["version",2]'))


def test_normalize_inlines_in_a_copy():
    a, b, c, d = chain()
    s = te.create_schedule(d)
    s[c].compute_inline()
    normal = s.normalize()
    assert (s[c].attach_type, normal[c].attach_type) == (2, 3)
    assert s[d].op.input_tensors == [c] and normal[d].op.input_tensors == [b]
    check_schedule(normal, [a, d])
    check_schedule(normal, [a, c, d])


def test_infer_bound_gives_the_part_that_each_stage_computes():
    a = te.placeholder((40,), name="A")
    b = te.compute((40,), lambda i: a[i] + 1, name="B")
    c = te.compute((40,), lambda i: b[i] * 2, name="C")
    d = te.compute((30,), lambda i: c[i + 3] + c[i + 5], name="D")
    s = te.create_schedule(d)
    outer, inner = s[d].split(d.op.axis[0], factor=8)
    s[c].compute_at(s[d], outer)
    bounds = InferBound(s.normalize())
    assert [bounds[axis].extent for axis in (outer, inner, c.op.axis[0], b.op.axis[0])] == [4, 8, 10, 32]
    assert bounds[b.op.axis[0]].min == 3
    assert expr_deep_equal(bounds[c.op.axis[0]].min, outer * 8 + 3)
    stmt = ScheduleOps(s, bounds)
    assert [store.producer for store in find(stmt, ProducerStore)] == [b, c, d]
    realized = {part.producer.name: part.bounds[0].extent for part in find(stmt, ProducerRealize)}
    assert realized == {"B": 32, "C": 10, "D": 30}


def test_the_classes_under_their_classic_modules():
    assert (te.tensor.ScanOp, te.tensor.ExternOp) == (te.ScanOp, te.ExternOp)
    assert te.tensor.TensorComputeOp is te.TensorComputeOp and not hasattr(te.tensor, "Missing")
    d = chain()[-1]
    s = te.create_schedule(d)
    s[d].split(s[d].fuse(*d.op.axis), factor=2)
    assert list(map(type, s[d].relations)) == [te.schedule.Fuse, te.schedule.Split]


def test_hints_leave_the_result_alone():
    a, b, _, d = chain()
    s = te.create_schedule(d)
    s[b].double_buffer()
    s[d].set_store_predicate(d.op.axis[0] < 6)
    check_schedule(s, [a, d])
    with pytest.raises(ScheduleError, match="cannot be double buffered"):
        s[d].double_buffer()
    s[d].set_store_predicate(d.op.axis[0] < 5)
    with pytest.raises(ScheduleError, match="could leave elements unwritten"):
        treadle.lower(s, [a, d])


def test_pragmas_reach_the_lowered_function():
    a, _, c, d = chain()
    s = te.create_schedule(d)
    s[c].pragma(c.op.axis[1], "import_c", "int unused;")
    s[d].pragma(d.op.axis[0], "import_llvm", "; nothing")
    s[d].pragma(d.op.axis[0], "parallel_launch_point")
    found = {attr.attr_key: attr.value.value for attr in find(treadle.lower(s, [a, d])["main"].body, ir.AttrStmt)}
    assert found == {
        "pragma_import_c": "int unused;",
        "pragma_import_llvm": "; nothing",
        "pragma_parallel_launch_point": 1,
    }


def each(buffer, value):
    i = te.var("lane")
    return tir.For(i, 0, buffer.shape[0], tir.ForKind.SERIAL, tir.BufferStore(buffer, value(i), [i]))


def scaling_intrinsic():
    """Declared as `x * scale`, while its code also adds 100: the result shows that the code ran."""
    x, scale = te.placeholder((te.var("n"),), name="x"), te.var("scale", "float32")
    return te.decl_tensor_intrin(
        te.compute(x.shape, lambda i: x[i] * scale).op,
        lambda ins, outs, scalars: each(outs[0], lambda i: tir.BufferLoad(ins[0], [i]) * scalars[0] + 100.0),
        scalar_params=[scale],
        default_buffer_params={"offset_factor": 1},
    )


def test_an_intrinsic_as_a_body_with_scalars_and_a_reader_of_part_of_it():
    a, factors, scaled = te.placeholder((5, 12), name="A"), te.placeholder((5,), name="F"), scaling_intrinsic()
    b = te.compute((5, 8), lambda i: scaled(a[i, 2:10], factors[i] + i), name="B")
    c = te.compute((5, 3), lambda i, j: b[i, j + 1], name="C")
    assert isinstance(b.op, te.TensorComputeOp) and [axis.var.name for axis in b.op.axis] == ["i", "ax0"]
    s = te.create_schedule(c)
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], factor=2)[0])
    s[s.cache_read(a, "local", [b])].compute_at(s[b], b.op.axis[0])
    treadle.build(s, [a, factors, c])(rand(5, 12), rand(5), out := np.empty((5, 3), "float32"))
    np.testing.assert_allclose(out, rand(5, 12)[:, 3:6] * (rand(5) + np.arange(5))[:, None] + 100, rtol=1e-6)
    with pytest.raises(ScheduleError, match="belongs to the intrinsic"):
        s[b].split(b.op.axis[1], factor=2)
    with pytest.raises(ScheduleError, match="cannot rewrite a call"):
        s.hoist(b)
    with pytest.raises(ValueError, match="does not fill the last 1 dimensions"):
        te.compute((5, 7), lambda i: scaled(a[i, 2:10], 1.0))
    with pytest.raises(ValueError, match="1 slices of tensors and 1 scalars"):
        scaled(a[0, 2:10])
    with pytest.raises(IndexError, match="out of range"):
        treadle.lower(te.create_schedule(wide := te.compute((5, 8), lambda i: scaled(a[i, 6:14], 1.0))), [a, wide])


def test_an_intrinsic_as_the_body_of_a_reduction():
    x, r = te.placeholder((2, 4), name="x"), te.reduce_axis((0, 2), name="r")

    def code(ins, outs):
        def pair(i):
            return tir.BufferLoad(ins[0], [0, i]) + tir.BufferLoad(ins[0], [1, i])

        steps = (pair, lambda i: tir.const(0.0), lambda i: tir.BufferLoad(outs[0], [i]) + pair(i))
        return [each(outs[0], step) for step in steps]

    op = te.compute((4,), lambda i: te.sum(x[r, i], axis=r)).op
    add_rows = te.decl_tensor_intrin(op, code, default_buffer_params={"offset_factor": 1})
    a, k = te.placeholder((3, 10, 4), name="A"), te.reduce_axis((0, 5), name="k")
    b = te.compute((3, 4), lambda i: add_rows(a[i, k * 2 : k * 2 + 2, :], reduce_axis=k), name="B")
    s = te.create_schedule(b)
    s[b].reorder(s[b].split(k, factor=2)[0], b.op.axis[0])
    s, tensors = ir.load_json(ir.save_json((s, [a, b])))
    check_schedule(s, tensors)(rand(3, 10, 4), out := np.empty((3, 4), "float32"))
    np.testing.assert_allclose(out, rand(3, 10, 4).sum(axis=1), atol=1e-5)


def test_infer_bound_gives_a_thread_the_extent_of_its_loop():
    _, _, c, d = chain()
    s, thread = te.create_schedule(d), te.thread_axis("threadIdx.x")
    s[d].bind(d.op.axis[0], thread)
    assert InferBound(s)[thread].extent == 6
    s[c].compute_at(s[d], d.op.axis[1])
    assert [InferBound(s)[axis].extent.value for axis in c.op.axis] == [1, 1]
    s[c].set_scope("shared")
    assert [InferBound(s)[axis].extent.value for axis in c.op.axis] == [6, 1]


def test_a_reduction_is_skipped_where_its_condition_fails_under_a_fused_loop_with_a_tail():
    x, wanted = te.placeholder((3, 10, 4), name="x"), te.placeholder((3,), name="wanted")
    k = te.reduce_axis((0, 4), "k")
    i, j = axes = te.compute((3, 10), lambda i, j: 0.0).op.axis
    y = te.ComputeOp("y", "", {}, axes, [te.if_then_else(wanted[i] > 0, te.sum(x[i, j, k], axis=k), 0.0)]).output(0)
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(j, 4)
    s[y].reorder(s[y].fuse(i, outer), k, inner)
    s[y].accumulate(k)
    assert "else:" in str(treadle.lower(s, [x, wanted, y], simple_mode=True))
    data, result = np.arange(120, dtype="float32").reshape(3, 10, 4), np.ones((3, 10), "float32")
    treadle.build(s, [x, wanted, y])(data, flags := np.float32([1, 0, 1]), result)
    np.testing.assert_array_equal(result, data.sum(-1) * flags[:, None])
