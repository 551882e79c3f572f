import json
import runpy
from pathlib import Path

import pytest
from support.common import matmul

import treadle
from treadle import ir, te, tir
from treadle.ir.printer import brief
from treadle.ir.traverse import find
from treadle.reference import check_kernel
from treadle.script import from_source
from treadle.tir.schedule import Trace
from treadle.tir.schedule.testing import verify_trace_roundtrip


def pipeline():
    """A doubled, then a stencil over it, then a row sum of that."""
    a, k = te.placeholder((20, 35), name="A"), te.reduce_axis((0, 33), "k")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2.0, "B")
    c = te.compute((20, 33), lambda i, j: b[i, j] + b[i, j + 2], "C")
    return [a, te.compute((20,), lambda i: te.sum(c[i, k], axis=k), "D")]


@pytest.fixture
def sch():
    """A schedule of `pipeline`. Whatever the test does to it must keep the numbers and replay."""
    tensors = pipeline()
    made = tir.Schedule(func := te.create_prim_func(tensors), seed=1, debug_mask="all")
    yield made
    check_kernel(treadle.build(made.mod), tensors)
    verify_trace_roundtrip(made, func)


def realize(sch, name):
    return sch.get_sref(sch.get_block(name)).node


def bindings(sch, name):
    return list(map(brief, realize(sch, name).iter_values))


def loops(sch, name):
    return [f"{sch.get(loop).loop_var.name}:{brief(sch.get(loop).extent)}" for loop in sch.get_loops(name)]


def test_split_and_fuse_give_the_normal_form(sch):
    sch.split(sch.get_loops("C")[1], [None, 4, 2])
    assert (loops(sch, "C"), bindings(sch, "C")) == (
        ["i0:20", "i1_0:5", "i1_1:4", "i1_2:2"],
        ["i0", "i1_0 * 8 + i1_1 * 2 + i1_2"],
    )
    assert brief(realize(sch, "C").predicate) == "(i1_0 * 4 + i1_1) * 2 + i1_2 < 33"
    fused = sch.fuse(*sch.get_loops("B"))
    assert bindings(sch, "B") == ["i0_i1_fused // 35", "i0_i1_fused % 35"]
    sch.split(fused, [None, 8])
    assert bindings(sch, "B") == [f"(i0_i1_fused_0 * 8 + i0_i1_fused_1) {sign} 35" for sign in ("//", "%")]
    sch.vectorize(sch.get_loops("B")[1])
    sch.fuse(*sch.split(sch.get_loops("D")[0], [5, 4]))
    assert bindings(sch, "D")[0] == "i0_0_i0_1_fused // 4 * 4 + i0_0_i0_1_fused % 4"


def test_compute_at_puts_boundaries_in_extents_and_lowering_shrinks_the_buffer(sch):
    outer, _ = sch.split(sch.get_loops("C")[1], [None, 8])
    sch.compute_at("B", outer)
    assert bindings(sch, "B") == ["i0", "i1_0 * 8 + ax0"]
    assert loops(sch, "B")[-1] == "ax0:te.min(9, 34 - i1_0 * 8) + 1"
    sch.reverse_compute_at("D", sch.get_loops("C")[0])
    sizes = {a.buffer_var.name: int(a.extents[0]) for a in find(treadle.lower(sch.mod)["main"].body, tir.Allocate)}
    assert sizes == {"B": 10, "C": 33}


def test_storage_align_changes_the_strides(sch):
    sch.storage_align("B", 0, 0, 16, 3)
    assert "B[i0 * 35 + i1]" in treadle.lower(sch.mod).script()
    sch.storage_align("B", 0, -2, 16, 0)
    assert "B[i0 * 48 + i1]" in treadle.lower(sch.mod).script()


def test_caches_and_inlining(sch):
    sch.cache_read("B", 0, "shared")
    sch.cache_write("D", 0, "local")
    sch.compute_inline("B")
    names = [block.name_hint for block in treadle.analysis.blocks(sch.mod)]
    assert names == ["A_shared", "C", "D", "D_local"]
    assert list(map(str, sch.get(sch.get_block("C")).reads)) == ["A_shared[i, j : j + 3]"]
    sch.reverse_compute_inline(sch.cache_write("C", 0, "local"))


def test_rfactor_and_decompose(sch):
    block = sch.get_block("D")
    _, inner = sch.split(sch.get_loops(block)[1], [None, 8])
    partial = sch.rfactor(inner, -1)
    assert (sch.get(partial).name_hint, bindings(sch, "D_rf")) == ("D_rf", ["i1_1", "i0", "i1_0"])
    assert (loops(sch, "D"), list(map(str, sch.get(block).reads))) == (["i0:20", "i1_1:8"], ["D[i]", "D.rf[i, vi1_1]"])
    _, outer, lane = sch.get_loops(partial)
    init = sch.decompose_reduction(partial, outer)
    assert (sch.get(init).name_hint, sch.get(init).reads, sch.get(partial).name_hint) == (
        "D_rf_init",
        (),
        "D_rf_update",
    )
    sch.vectorize(lane)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.get_block("E"), "Cannot find a block with the name: E"),
        (lambda s: s.split(s.get_loops("B")[0], [None, None]), "may leave out one"),
        (lambda s: s.split(s.get_loops("B")[0], [3, 6]), "not known to reach the extent"),
        (lambda s: s.fuse(*s.get_loops("B")[::-1]), "whole body of the first"),
        (lambda s: s.reorder(s.get_loops("B")[0], s.get_loops("C")[1]), "not in one chain"),
        (lambda s: s.parallel(s.get_loops("D")[1]), "feeds the iterator k"),
        (lambda s: s.cache_read("B", 1, "local"), "index 1 is out of range"),
        (lambda s: s.compute_at("D", s.get_loops("C")[0]), "output block"),
        (lambda s: s.compute_at("B", s.get_loops("D")[0]), "requires all the consumer"),
        (lambda s: s.compute_at("B", s.get_loops("B")[0]), "ancestor of block"),
        (lambda s: s.reverse_compute_at("D", s.get_loops("C")[1]), "only a part of what"),
        (lambda s: s.compute_inline("D"), "not a complete block"),
        (lambda s: s.reverse_compute_inline("C"), "one and the same index"),
        (lambda s: s.decompose_reduction("C", s.get_loops("C")[0]), "not a reduction block"),
        (lambda s: s.rfactor(s.get_loops("D")[0], 0), "only reduce iterators"),
        (lambda s: s.set_scope("D", 0, "local"), "is a parameter"),
        (lambda s: s.compute_inline("root"), "exactly one region"),
    ],
)
def test_a_refused_step_changes_and_records_nothing(sch, step, message):
    before = sch.mod["main"]
    with pytest.raises(tir.ScheduleError, match=message):
        step(sch)
    assert sch.mod["main"] is before and all(inst.kind.is_pure for inst in sch.trace.insts)


def test_a_refusal_marks_its_culprit():
    sch = tir.Schedule(te.create_prim_func(pipeline()))
    with pytest.raises(tir.ScheduleError) as caught:
        sch.vectorize(sch.get_loops("D")[1])
    header = "for i1 in T.serial(0, 33):"
    assert f"{' ' * 12}# tir.For#0\n{' ' * 12}{header}\n{' ' * 12}{'^' * len(header)}\n" in str(caught.value)
    for level, text in (("none", "not rendered"), ("fast", "the specified name")):
        with pytest.raises(tir.ScheduleError, match=text):
            tir.Schedule(sch.mod, error_render_level=level).get_block("E")


def test_steps_that_would_change_the_result_are_refused():
    a = te.placeholder((6,), name="A")
    b = te.compute((6,), lambda i: a[i] + 1.0, "B")
    padded = te.compute((8,), lambda i: te.if_then_else(i < 6, b[i], 0.0), "C")
    sch = tir.Schedule(te.create_prim_func([a, padded]))
    with pytest.raises(tir.ScheduleError, match="runs over more of i"):
        sch.reverse_compute_at("C", sch.get_loops("B")[0])
    with pytest.raises(tir.ScheduleError, match="exactly the elements"):
        sch.reverse_compute_inline("C")
    horner, (k, r) = te.comm_reducer(lambda x, y: x * 2.0 + y, lambda _: 0.0), (te.reduce_axis((0, 2)) for _ in "kr")
    sch = tir.Schedule(te.create_prim_func([a, te.compute((), lambda: horner(a[k * 2 + r], axis=[k, r]), "H")]))
    with pytest.raises(tir.ScheduleError, match="not known to commute"):
        sch.reorder(*sch.get_loops("H")[::-1])


def test_an_init_keeps_the_guard_of_a_split_with_a_unit_loop():
    tensors = list(matmul(1, 7, 5))
    sch = tir.Schedule(te.create_prim_func(tensors))
    sch.decompose_reduction("C", sch.split(sch.get_loops("C")[0], [None, 4])[0])
    check_kernel(treadle.build(sch.mod), tensors)


def test_handles(sch):
    i, j = sch.get_loops("B")
    twin = sch.copy()
    sch.reorder(j, i)
    assert (
        sch.get(i).body is realize(sch, "B")
        and twin.get(i).body is twin.get(j)
        and twin.get_sref(i) is not sch.get_sref(i)
    )
    sch.split(i, [None, 2])
    with pytest.raises(ValueError, match="is gone"):
        sch.get(i)
    with pytest.raises(IndexError):
        sch.get(tir.schedule.LoopRV())
    assert [sch.get(b).name_hint for b in (*sch.get_producers("C"), *sch.get_consumers("C"))] == ["B", "D"]
    assert sch.state._get_cached_flags(sch.get_sref(sch.get_block("C"))) == (True, True, True)


def test_traces(sch):
    (loop, _) = sch.get_loops(sch.get_block("B"))
    factors = sch.sample_perfect_tile(loop, 2, decision=[1, 4])
    sch.sample_categorical([1, 2], [0.25, 0.75], decision=1)
    sch.enter_postproc()
    sch.split(loop, [None, factors[1] * 2])
    assert str(sch.trace).split("\n") == [
        'b0 = sch.get_block(name="B", func_name="main")',
        "l1, l2 = sch.get_loops(block=b0)",
        "v3, v4 = sch.sample_perfect_tile(loop=l1, n=2, max_innermost_factor=16, decision=[5, 4])",
        "v5 = sch.sample_categorical(candidates=[1, 2], probs=[0.25, 0.75], decision=1)",
        "sch.enter_postproc()",
        "l6, l7 = sch.split(loop=l1, factors=[None, v4 * 2])",
    ]
    assert sch.trace.as_json()[0][-1] == ["Split", ["l1", "None", "v4 * 2"], [], ["l6", "l7"]]
    assert (len(sch.trace.simplified(False).insts), sch.trace.simplified(True).insts) == (5, [])
    other = tir.Schedule(te.create_prim_func(pipeline()))
    sch.trace.with_decision(sch.trace.insts[2], [4, 5], False).apply_to_schedule(other, False)
    assert loops(other, "B") == ["i0_0:2", "i0_1:10", "i1:35"]


@pytest.mark.parametrize(
    "data",
    [
        None,
        [[["Explode", [], [], []]], []],
        [[["GetLoops", ["b9"], [], []]], []],
        [[["Unroll", ["exit()"], [], []]], []],
        [[], [], 2],
    ],
)
def test_a_damaged_trace_is_refused(sch, data):
    with pytest.raises(ValueError, match=r"trace|instruction"):
        Trace.apply_json_to_schedule(data, sch)


def test_the_example_keeps_its_tile_in_registers():
    sch = runpy.run_path(str(Path(__file__).parents[2] / "examples/matmul_by_hand.py"))["scheduled"](128)
    check_kernel(treadle.build(sch.mod), list(matmul(128, 128, 128)))
    tile = next(a for a in find(treadle.lower(sch.mod)["main"].body, tir.Allocate) if a.buffer_var.name == "C_local")
    assert tile.extents[0].value <= 6 * 64
    ir.assert_structural_equal(from_source(sch.mod.script()), sch.mod)


@pytest.mark.parametrize(
    "value", [True, 1.0, [False, 2.0, 3], float("inf"), tir.const(1, "int64"), tir.const(0.1, "float64")]
)
def test_an_annotation_replays_with_its_type(value):
    func = te.create_prim_func([te.compute((4,), lambda i: i, "A")])
    sch, from_json, from_python = (tir.Schedule(func) for _ in range(3))
    sch.annotate(sch.get_block("A"), "key", value)
    tir.schedule.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), from_json)
    exec(str(sch.trace), {"sch": from_python, "tir": tir})
    for replayed in (from_json, from_python):
        ir.assert_structural_equal(replayed.mod, sch.mod)
