"""A primitive is refused, or keeps the numbers. Traces replay, and printing then parsing changes nothing."""

import contextlib
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.common import behind_fences, check_interpreted
from support.generate import Computation, random_block_step, scheduled_stages

import treadle
from treadle import ir, te, tir
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import check_kernel, random_inputs
from treadle.script import from_source
from treadle.target import Target
from treadle.tir.schedule.testing import verify_trace_roundtrip

seeds = st.integers(0, 2**32)


def scheduled(seed, **options):
    rng = random.Random(seed)
    computation = Computation(rng, tuples=False, **options)
    func = te.create_prim_func(computation.tensors)
    sch = tir.Schedule(func, seed=seed % 1000 + 1, debug_mask="all")
    for _ in range(rng.randint(1, 30)):
        before = sch.mod["main"]
        with contextlib.suppress(tir.ScheduleError):
            random_block_step(rng, sch)
            continue
        assert sch.mod["main"] is before
    return func, sch, computation


def assert_round_trips(func):
    ir.assert_structural_equal(from_source(func.script()), func)


@pytest.mark.slow
@settings(max_examples=150)
@given(seeds)
@example(309)  # a loop that feeds a spatial and a reduce iterator
@example(100736)  # an init inside a loop whose later iterations the predicate skips
@example(553)  # such a loop over an empty reduction
@example(102345)  # a bound that stops one iterator of partial results short of its domain
def test_built_kernel_and_trace(seed):
    func, sch, computation = scheduled(seed)
    inputs = random_inputs(computation.tensors, computation.sizes, seed)
    check_kernel(behind_fences(treadle.build(sch.mod)), computation.tensors, inputs, samples=10**5)
    verify_trace_roundtrip(sch, func)
    exec(str(sch.trace), {"sch": (again := tir.Schedule(func))})
    ir.assert_structural_equal(again.mod, sch.mod)
    assert_round_trips(sch.mod)


@pytest.mark.slow
@settings(max_examples=25)
@given(seeds)
def test_interpreted_and_printed_at_every_stage(seed):
    _, sch, computation = scheduled(seed, extents=(1, 2, 3, 5))
    inputs = random_inputs(computation.tensors, {var: size or 1 for var, size in computation.sizes.items()}, seed)

    def check(_, func):
        check_interpreted(func, computation.tensors, inputs)
        assert_round_trips(func)

    check("", sch.mod["main"])
    for options in (Options(), Options(Target("llvm").machine)):
        lower_function(sch.mod["main"], options, check)
    lowered = treadle.lower(sch.mod)
    ir.assert_structural_equal(treadle.lower(lowered), lowered)


@pytest.mark.parametrize("seed", range(25))
def test_stage_schedules_print_and_parse_too(seed):
    schedule, tensors, _ = scheduled_stages(seed)
    module = treadle.driver.build_module.schedule_to_module(schedule, tensors, check_bounds=True)
    assert_round_trips(module)
    lower_function(module["main"], Options(Target("llvm").machine), lambda _, func: assert_round_trips(func))


@pytest.mark.slow
@settings(max_examples=40)
@given(seeds)
def test_c_matches_the_definition(seed):
    _, sch, computation = scheduled(seed)
    inputs = random_inputs(computation.tensors, computation.sizes, seed)
    check_kernel(behind_fences(treadle.build(sch.mod, "c")), computation.tensors, inputs, samples=10**5)
