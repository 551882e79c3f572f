"""Legal block steps after others that leave odd loops and predicates are taken, and keep the result."""

import numpy as np
import pytest
from support.exact import blocks_of, require_exact, whole

import treadle
from treadle import ir, te, tir
from treadle.arith.algebra import exact_quotient
from treadle.arith.iter_map import detect_affine
from treadle.arith.linear import fresh_atoms
from treadle.arith.simplify import Simplifier
from treadle.errors import ScheduleError
from treadle.script import from_source


def row_sums(rows, columns):
    a, k = te.placeholder((rows, columns), name="A"), te.reduce_axis((0, columns), "k")
    b = te.compute((rows,), lambda i: te.sum(a[i, k], axis=k), "B")
    x = whole(rows, columns)
    return blocks_of(a, b), ([a, b], [x], [x.sum(1)])


@pytest.mark.parametrize("step", ["reorder", "decompose_reduction", "rfactor"])
def test_the_parts_of_a_loop_of_one_step_do_not_repeat_a_reduction(step):
    sch, case = row_sums(3, 4)
    i, k = sch.get_loops("B")
    k, inner = sch.split(k, [None, 2])
    _, part = sch.split(sch.add_unit_loop(inner), [None, 3])
    if step == "reorder":
        sch.reorder(part, k)
    elif step == "rfactor":
        sch.rfactor(k, 0)
    else:
        sch.decompose_reduction("B", i)
    require_exact(sch, *case)


def test_partial_results_without_a_reduce_iterator_run_in_parallel():
    sch, case = row_sums(3, 4)
    partial = sch.rfactor(sch.get_loops("B")[1], 0)
    sch.parallel(sch.get_loops(partial)[0])
    sch.vectorize(sch.get_loops(partial)[1])
    require_exact(sch, *case)


def test_the_cache_of_a_guarded_read_stays_inside_the_shape():
    a, x = te.placeholder((4,), name="A"), whole(4)
    b = te.compute((6,), lambda i: te.if_then_else(te.all(i >= 1, i < 5), a[i - 1], 0.0), "B")
    sch = blocks_of(a, b)
    sch.blockize(sch.split(sch.get_loops("B")[0], [None, 3])[1])
    sch.cache_read("B", 0, "local")
    require_exact(sch, [a, b], [x], [np.pad(x, 1)])


def test_a_loop_of_one_step_is_split_and_reordered():
    sch, case = row_sums(3, 4)
    i, k = sch.get_loops("B")
    k, inner = sch.split(k, [None, 3])
    unit, inner = sch.split(inner, [None, 16])
    sch.reorder(inner, *sch.split(unit, [2, None, 3]), k, i)
    require_exact(sch, *case)


def test_a_tail_survives_a_fusion_and_another_split():
    sch, case = row_sums(3, 4)
    sch.split(sch.fuse(*sch.split(sch.get_loops("B")[0], [16, None])), [None, 4])
    sch.cache_write("B", 0, "global")
    require_exact(sch, *case)


def test_a_tail_may_bound_the_result_of_a_division():
    i, j = tir.Var("i", "int32"), tir.Var("j", "int32")
    loops, fused = {i: ir.Range(3), j: ir.Range(4)}, i * 4 + j
    found = detect_affine(Simplifier(), [fused // 2, fused % 2], loops, te.all(fused < 11, fused // 2 < 5))
    assert [index.extent.value for index in found] == [5, 2]


REPEATED = """
@T.prim_func
def main(a: T.handle) -> None:
    A = T.match_buffer(a, (4,), "float32")
    for r, i in T.grid(2, 4):
        with T.block("A"):
            v = T.axis.spatial(4, i)
            with T.init():
                A[v] = T.float32(0)
            A[v] = A[v] + T.float32(1)
"""


def test_threads_do_not_repeat_an_init_on_the_same_elements():
    sch = tir.Schedule(from_source(REPEATED))
    repeats, i = sch.get_loops("A")
    with pytest.raises(ScheduleError, match="on the same elements"):
        sch.parallel(repeats)
    sch.parallel(i)


def test_a_size_of_several_terms_divides_its_multiples():
    n, m = (Simplifier().linear(te.size_var(name)) for name in "nm")
    assert exact_quotient((n + 2) * (m * n - 3), n + 2).key == (m * n - 3).key
    assert exact_quotient((n + m) * (n - m), n - m).key == (n + m).key
    assert exact_quotient((n + 2) * m + 1, n + 2) is None


def test_a_loop_of_one_step_in_a_predicate_still_bounds_what_is_read():
    a, x = te.placeholder((4, 5), name="A"), whole(4, 5)
    b = te.compute((4, 5), lambda i, j: a[i, j] + 1, "B")
    c = te.compute((20,), lambda i: b[i // 5, i % 5], "C")
    sch = blocks_of(a, c)
    sch.compute_at("B", sch.get_loops("C")[0], True)
    sch.split(sch.get_loops("B")[-1], [4, None])
    sch.cache_write("B", 0, "local")
    require_exact(sch, [a, c], [x], [x.ravel() + 1])


def test_a_division_ends_even_if_its_terms_do_not_cancel():
    n, m = (Simplifier().linear(te.size_var(name)) for name in "nm")
    product = n * m
    with fresh_atoms():
        assert exact_quotient(product, m) is None
    assert exact_quotient(product, m).key == n.key


def test_no_init_runs_for_an_empty_output_whose_loop_was_fused_with_the_reduction():
    sch, case = row_sums(0, 14)
    i, k = sch.get_loops("B")
    sch.fuse(i, *sch.split(k, [None, 5]))
    require_exact(sch, *case)


def test_a_fused_loop_does_not_hide_that_it_repeats_a_reduction():
    _, ([a, b], [x], [sums]) = row_sums(3, 4)
    c = te.compute((2, 3), lambda r, i: b[i], "C")
    sch = blocks_of(a, c)
    sch.compute_at("B", sch.get_loops("C")[1])
    fused, k = sch.fuse(*sch.get_loops("C")), sch.get_loops("B")[-1]
    with pytest.raises(ScheduleError, match="repeats all"):
        sch.decompose_reduction("B", fused)
    sch.decompose_reduction("B", k)
    require_exact(sch, [a, c], [x], [np.stack([sums, sums])])


def test_a_binding_may_keep_only_some_parts_of_a_loop_of_one_step():
    sch, case = row_sums(2, 3)
    outer, unit, _ = sch.split(sch.get_loops("B")[0], [2, None, 4], True)
    sch.split(sch.split(unit, [None, 3])[0], [None, 2])
    sch.split(outer, [None, 3])
    sch.reorder(*sch.get_loops("B")[::-1])
    require_exact(sch, *case)


def test_a_block_with_no_element_has_no_tiles():
    sch, _ = row_sums(0, 2)
    with pytest.raises(ScheduleError, match="computes no element"):
        sch.blockize(sch.fuse(*sch.get_loops(sch.get_block("B"))))


def test_the_parts_of_a_mixed_loop_keep_their_order():
    sch, _ = row_sums(2, 9)
    outer, inner = sch.split(sch.fuse(*sch.get_loops(sch.get_block("B"))), [None, 16])
    with pytest.raises(ScheduleError, match="its init would no longer come first"):
        sch.reorder(inner, outer)


def test_a_split_of_a_symbolic_product_of_sums_still_covers_it():
    m, n = te.var("m"), te.var("n")
    x = te.placeholder((m, n), name="x")
    wide = te.compute((m, n + 2), lambda i, j: (i * 10 + j).astype("float32"), "wide")
    sch = tir.Schedule(te.create_prim_func([x, te.compute((m, n), lambda i, j: x[i, j] + wide[i, j + 2], "y")]))
    sch.vectorize(sch.split(sch.fuse(*sch.get_loops(sch.get_block("wide"))), [None, 2])[1])
    treadle.build(sch.mod)(np.ones((3, 1), "float32"), y := np.empty((3, 1), "float32"))
    assert y.ravel().tolist() == [3, 13, 23]
