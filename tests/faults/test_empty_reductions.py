"""A reduction that turns out empty must still run its init, however its loops were reshaped."""

import contextlib
import itertools
from random import Random

import numpy as np
import pytest

import treadle
from treadle import te, tir
from treadle.reference import interpret

SIZES = list(itertools.product((0, 1, 3), repeat=2))


def summed(spatial, reduced):
    """Sums of a table whose extents are numbers, "n" or "m". Gives a schedule and a check of it."""
    sizes = {"n": te.var("n"), "m": te.size_var("m")}
    shape = [sizes.get(extent, extent) for extent in (*spatial, *reduced)]
    given, table = te.placeholder(tuple(sizes.values()), "int8"), te.placeholder(shape, "int32")
    axes = [te.reduce_axis((0, extent)) for extent in shape[len(spatial) :]]
    total = te.compute(shape[: len(spatial)], lambda *at: te.sum(table[(*at, *axes)], axis=axes), "total")
    schedule = tir.Schedule(te.create_prim_func([given, table, total]))

    def check():
        func = treadle.lower(schedule.mod["main"])["main"]
        for n, m in SIZES:
            extents = [{"n": n, "m": m}.get(extent, extent) for extent in (*spatial, *reduced)]
            data = np.arange(1, 1 + np.prod(extents), dtype="int32").reshape(extents)
            interpret(func, np.empty((n, m), "int8"), data, out := np.full(extents[: len(spatial)], -7, "int32"))
            np.testing.assert_array_equal(out, data.sum(tuple(range(len(spatial), data.ndim))), f"n={n}, m={m}")

    return schedule, check


@pytest.mark.parametrize("reduced", [("n",), ("n", 3), ("m", "n")])
def test_rfactor_after_fusing_with_a_unit_loop(reduced):
    schedule, check = summed((1,), reduced)
    block = schedule.get_block("total")
    schedule.fuse(*schedule.get_loops(block)[: 2 + (reduced[-1] == "n" and len(reduced) > 1)])
    schedule.rfactor(schedule.get_loops(block)[-1], 0)
    check()


@pytest.mark.parametrize("rows", [3, "m"])
def test_rfactor_where_a_tail_skips_the_first_step_of_a_partial_sum(rows):
    schedule, check = summed((), (rows, 2))
    row, column = schedule.get_loops(schedule.get_block("total"))
    fused = schedule.fuse(row, *schedule.split(column, [None, 3]))
    schedule.rfactor(schedule.split(fused, [2, None])[1], 0)
    check()


def test_the_total_reads_no_partial_sum_that_a_separate_init_left_out():
    schedule, check = summed((), (3, "n"))
    fused = schedule.fuse(*schedule.get_loops(schedule.get_block("total")))
    partial = schedule.rfactor(schedule.split(fused, [None, 2])[1], 0)
    schedule.decompose_reduction(partial, schedule.get_loops(partial)[0])
    check()


def reshaped(seed):
    rng = Random(seed)
    extents = ("n", "n", "m", 1, 2, 3)
    schedule, check = summed(rng.choices(extents, k=rng.randrange(3)), rng.choices(extents, k=rng.randint(1, 2)))
    blocks = [schedule.get_block("total")]
    steps = {"split": 4, "fuse": 3, "reorder": 2, "rfactor": 3, "init": 1, "cache": 1, "move": 1}
    for step in rng.choices(list(steps), list(steps.values()), k=rng.randint(3, 10)):
        loops = schedule.get_loops(block := rng.choice(blocks))
        loop = loops[at := rng.randrange(len(loops))]
        with contextlib.suppress(treadle.TreadleError):
            if step == "split":
                schedule.split(loop, rng.sample([None, rng.randint(1, 4)], 2))
            elif step == "fuse":
                schedule.fuse(*loops[at : at + rng.randint(2, 3)])
            elif step == "reorder":
                schedule.reorder(*rng.sample(loops, len(loops)))
            elif step == "rfactor":
                blocks.append(schedule.rfactor(loop, 0))
            elif step == "init":
                schedule.decompose_reduction(block, loop)
            elif step == "move":
                schedule.compute_at(rng.choice(blocks), loop)
            else:
                schedule.cache_write(block, 0, "global")
    return schedule, check


@pytest.mark.parametrize("seed", range(30))
def test_random_steps_keep_the_init(seed):
    reshaped(seed)[1]()


FOUND = {
    511: "a spatial tail was taken for the reduction's, since both used one size, and the init ran out of bounds",
    1663: "the same, with fused reduce loops",
    50597: "the total of an rfactor kept a bound that skipped its init",
    51600: "the same, with a bound that used no loop",
    50971: "the bound of the reduction was not recognised in a loop fused, split and fused again",
}


@pytest.mark.parametrize("seed", FOUND)
def test_steps_that_once_went_wrong(seed):
    reshaped(seed)[1]()
