"""Whatever the schedule, the numbers are those of the definition."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import behind_fences, check_compiled, check_interpreted
from support.generate import Computation, scheduled_stages

import treadle
from treadle.driver.build_module import schedule_to_module
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import check_kernel
from treadle.target import Target

seeds = st.integers(0, 2**32)


@pytest.mark.slow
@settings(max_examples=200)
@given(seeds)
def test_built_kernel_matches_the_definition(seed):
    schedule, tensors, inputs = scheduled_stages(seed)
    module = treadle.build(schedule, tensors)
    for at_end in (True, False):
        check_kernel(behind_fences(module, at_end), tensors, inputs, samples=10**5)


@pytest.mark.slow
@settings(max_examples=25)
@given(seeds)
def test_every_pass_keeps_the_numbers(seed):
    schedule, tensors, inputs = scheduled_stages(seed, extents=(1, 2, 3, 5))
    func = schedule_to_module(schedule, tensors)["main"]
    check_interpreted(func, tensors, inputs)
    for options in (Options(), Options(Target("llvm").machine)):
        lower_function(func, options, lambda _, lowered: check_interpreted(lowered, tensors, inputs))


@pytest.mark.slow
@settings(max_examples=80)
@given(seeds)
def test_compile_matches_the_definition(seed):
    computation = Computation(random.Random(seed), extents=(1, 2, 3, 7, 16, 31, 33, 64, 70))
    check_compiled(computation.tensors, computation.sizes)


@pytest.mark.slow
@settings(max_examples=60)
@given(seeds)
def test_c_matches_the_definition(seed):
    schedule, tensors, inputs = scheduled_stages(seed)
    check_kernel(behind_fences(treadle.build(schedule, tensors, "c")), tensors, inputs, samples=10**5)
