"""Layouts, staged copies, sampled locations and the later keywords."""

import itertools

import numpy as np
import pytest

import treadle
from treadle import ir, te, tir
from treadle.ir.printer import brief
from treadle.ir.traverse import substitute
from treadle.reference import check_kernel, random_inputs
from treadle.script import from_source
from treadle.tir.schedule import IndexMap, Trace
from treadle.tir.schedule.testing import verify_trace_roundtrip


def stencil(n=6):
    a = te.placeholder((n, 14), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2.0, "B")
    return [a, te.compute((n, 12), lambda i, j: b[i, j] + b[i, j + 2], "C")]


def convolution(reducer=te.sum):
    a, w, k = te.placeholder((3, 12), name="A"), te.placeholder((3,), name="W"), te.reduce_axis((0, 3), "k")
    return [a, w, te.compute((3, 5), lambda i, j: reducer(a[i, 2 * j + k] * w[k], axis=k), "C")]


def start(tensors, seed=1):
    return (func := te.create_prim_func(tensors)), tir.Schedule(func, seed=seed, debug_mask="all")


def replays(func, sch):
    verify_trace_roundtrip(sch, func)
    exec(str(sch.trace), {"sch": (again := tir.Schedule(func))})
    sch.trace.apply_to_schedule(direct := tir.Schedule(func), False)
    for mod in (again.mod, direct.mod, from_source(sch.mod.script())):
        ir.assert_structural_equal(mod, sch.mod)


def check(func, sch, tensors):
    check_kernel(treadle.build(sch.mod), tensors)
    replays(func, sch)


MAPS = [
    (lambda i, j: (j, i), [14, 6]),
    (lambda i, j: (j // 4, i, j % 4), [4, 6, 4]),
    (lambda i, j: i * 14 + j, [84]),
    (lambda i, j: ((i * 14 + j) // 8, (i * 14 + j) % 8), [11, 8]),
    (lambda *at: (at[0] + 1, at[1] + 2), [7, 16]),
    (lambda i, j: (i // 4, j // 8, i % 4 * 8 + j % 8), [2, 2, 32]),
    (lambda i, j: (5 - i, (i + j) % 14), [6, 14]),
]


@pytest.mark.parametrize(("index_map", "shape"), MAPS)
def test_an_inner_buffer_keeps_the_numbers(index_map, shape):
    func, sch = start(tensors := stencil())
    sch.transform_layout("B", "B", index_map)
    assert list(sch.get(sch.get_block("B")).writes[0].buffer.shape) == shape
    sch.parallel(sch.get_loops("C")[0])
    check(func, sch, tensors)


@pytest.mark.parametrize(("function", "shape"), MAPS[:-1])
def test_the_inverse_finds_every_element_and_all_padding(function, shape):
    forward, simplify = IndexMap.from_func(function, 2), treadle.arith.Analyzer().simplify
    back, is_padding = forward.non_surjective_inverse((6, 14))
    origins = {tuple(map(int, forward.map_indices(at))): at for at in itertools.product(range(6), range(14))}
    for at in itertools.product(*map(range, shape)):
        found = simplify(substitute(is_padding, dict(zip(back.initial_indices, map(ir.const, at)))))
        assert bool(found) == (at not in origins)
        assert found or tuple(map(int, back.map_indices(at))) == origins[at]


def test_a_symbolic_extent_is_blocked():
    func, sch = start(tensors := stencil(n := te.var("n")))
    sch.transform_layout("C", ("read", 0), IndexMap.from_func(lambda i, j: (i // 4, j, i % 4)), pad_value=0)
    check_kernel(treadle.build(sch.mod), tensors, random_inputs(tensors, {n: 7}))
    replays(func, sch)


def test_a_step_that_no_longer_writes_a_box_gets_no_cache():
    func, sch = start(tensors := stencil())
    sch.compute_at("B", row := sch.get_loops("C")[0])
    sch.parallel(row)
    sch.transform_layout("B", "B", MAPS[3][0])
    with pytest.raises(tir.ScheduleError, match="stage pipeline"):
        sch.cache_read("C", 0, "local")
    check(func, sch, tensors)


def test_parameters_change_their_layout_and_padding_is_filled():
    func, sch = start(stencil())
    sch.transform_layout("B", sch.get(sch.get_block("B")).reads[0].buffer, lambda i, j: (j, i))
    sch.transform_layout("C", ("write", 0), lambda i, j: (i, j // 5, j % 5), pad_value=-np.inf)
    assert 'index_map=lambda i0, i1: [i0, i1 // 5, i1 % 5], pad_value=float("-inf"))' in str(sch.trace)
    a, c = np.arange(84, dtype="float32").reshape(6, 14), treadle.nd.empty((6, 3, 5), "float32")
    treadle.build(sch.mod)(treadle.nd.array(a.T.copy()), c)
    wanted = np.pad(2 * (a[:, :12] + a[:, 2:]), [(0, 0), (0, 3)], constant_values=-np.inf)
    np.testing.assert_array_equal(c.numpy().reshape(6, 15), wanted)
    replays(func, sch)


@pytest.mark.parametrize(
    ("index_map", "message"),
    [
        (lambda i, j: (i, j // 2), "its own place"),
        (lambda i, j: i * 13 + j, "its own place"),
        (lambda i, j: (i, j // 4, j % 2), "its own place"),
        (lambda i, j: (i, i), "its own place"),
        (lambda i, j: (i, j - 1), "never negative"),
        (lambda i: i, "takes 1 indices"),
        (lambda i, j: (i, j // i), "positive constants"),
        ("lambda i, j: [print(i), j]", "not an index map"),
    ],
)
def test_a_bad_map_changes_nothing(index_map, message):
    func, sch = start(stencil())
    with pytest.raises(treadle.TreadleError, match=message):
        sch.transform_layout("B", "B", index_map)
    assert sch.mod["main"] is func and not sch.trace.insts


def test_reindex_makes_a_convolution_paddable():
    func, sch = start(tensors := convolution())
    with pytest.raises(tir.ScheduleError, match="reindex first"):
        sch.pad_einsum("C", [2, 4, 4])
    with pytest.raises(tir.ScheduleError, match="is the output"):
        sch.reindex("C", ("read", 0))
    assert list(sch.get(sch.reindex("C", "A")).writes[0].buffer.shape) == [3, 5, 3]
    sch.reindex("C", ("write", 0))
    sch.pad_einsum("C", [1, 4, 4])
    assert [int(sch.get(loop).extent) for loop in sch.get_loops("C")] == [3, 8, 4]
    sch.compute_inline("A_reindex")
    check(func, sch, tensors)


def test_zeros_may_pad_only_a_sum():
    func, sch = start(tensors := convolution(te.max))
    sch.reindex("C", "A")
    with pytest.raises(tir.ScheduleError, match="sum of products"):
        sch.pad_einsum("C", [1, 1, 4])
    sch.pad_einsum("C", [2, 2, 1])
    check(func, sch, tensors)


def test_reindex_refuses_what_a_copy_cannot_serve():
    _, sch = start(stencil())
    with pytest.raises(tir.ScheduleError, match="same index"):
        sch.reindex("C", "B")
    a = te.placeholder((8,), name="A")
    _, sch = start([a, te.compute((8,), lambda i: te.if_then_else(i > 0, a[i - 1], 0.0), "B")])
    with pytest.raises(tir.ScheduleError, match="in range"):
        sch.reindex("B", "A")


def test_sampled_locations():
    decisions = set()
    for seed in range(1, 16):
        _, sch = start(stencil(), seed)
        sch.compute_at("B", sch.sample_compute_location("B"))
        sch.compute_at("C", sch.sample_compute_location("C"))
        first, last = (decision for _, decision in sch.trace.as_json()[1])
        assert last == -1
        decisions.add(first)
    assert decisions == {-2, -1, 0, 1}
    for decision in decisions:
        func, sch = start(tensors := stencil())
        sch.compute_at("B", sch.sample_compute_location("B", decision))
        assert ('block("B")' in sch.mod.script()) == (decision != -2)
        check(func, sch, tensors)


def test_later_keywords_are_recorded_only_when_used():
    a = te.placeholder((8,), name="A")
    b, c = (te.compute((8,), lambda i, n=n: a[i] + n, name) for n, name in enumerate("BC"))
    func, sch = start(tensors := [a, te.compute((8,), lambda i: b[i] * c[i], "D")])
    sch.cache_read("B", 0, "local", consumer_blocks=["C"])
    assert [sch.get(sch.get_block(name)).reads[0].buffer.name for name in "BC"] == ["A", "A_local"]
    sch.cache_write("C", 0, "global", consumer_blocks=["D"])
    assert sch.get(sch.get_block("D")).reads[1].buffer.name == "C_global"
    with pytest.raises(tir.ScheduleError, match="no consumer of A"):
        sch.cache_read("B", 0, "global", consumer_blocks=["D"])
    outer, unit, _ = sch.split(sch.get_loops("D")[0], [2, 1, 4], preserve_unit_iters=True)
    assert brief(sch.get_sref(sch.get_block("D")).node.iter_values[0]) == "i0_0 * 4 + i0_1 * 4 + i0_2"
    outer = sch.fuse(outer, unit, preserve_unit_iters=True)
    sch.compute_at("B", outer)
    copy = sch.cache_read("D", 1, "local", ["D"])
    with pytest.raises(tir.ScheduleError, match="from 0 to 1"):
        sch.compute_at(copy, outer, index=2)
    sch.compute_at(copy, outer, index=-2)
    assert [sch.get(block).name_hint for block in sch.get_child_blocks(outer)] == ["C_global_local", "B", "D"]
    assert [str(sch.trace).count(word) for word in ("consumer_blocks", "preserve_unit_iters", " index=")] == [3, 2, 1]
    check(func, sch, tensors)


def test_a_trace_without_the_later_keywords_replays_and_prints_as_before():
    rows = [
        ["GetBlock", [], ["C", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1", "l2"]],
        ["CacheRead", ["b0"], [0, "local"], ["b3"]],
        ["ComputeAt", ["b3", "l1"], [0], []],
    ]
    Trace.apply_json_to_schedule([rows, []], sch := start(stencil())[1])
    assert sch.trace.as_json() == [rows, []]
    assert sch.trace.as_python()[2:] == [
        'b3 = sch.cache_read(block=b0, read_buffer_index=0, storage_scope="local")',
        "sch.compute_at(block=b3, loop=l1, preserve_unit_loops=0)",
    ]


def test_a_moved_block_keeps_the_bound_that_rfactor_left():
    a, k = te.placeholder((3, 10), name="A"), te.reduce_axis((0, 10), "k")
    func, sch = start(tensors := [a, te.compute((3,), lambda i: te.sum(a[i, k], axis=k), "B")])
    partial = sch.rfactor(sch.split(sch.get_loops("B")[1], [None, 4])[1], 0)
    fused = sch.copy()
    fused.fuse(*fused.get_loops(partial)[1:])
    with pytest.raises(tir.ScheduleError, match="would be lost"):
        fused.compute_at(partial, fused.get_loops("B")[1])
    sch.compute_at(partial, sch.get_loops("B")[1])
    check(func, sch, tensors)


def test_a_trace_stores_numpy_integers_as_plain_ones():
    func, sch = start(stencil())
    loop = sch.get_loops("C")[1]
    sch.split(loop, sch.sample_perfect_tile(loop, np.int64(2), decision=np.array([3, 4])))
    replays(func, sch)
