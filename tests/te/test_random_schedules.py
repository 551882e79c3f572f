"""Whatever the schedule, the numbers are those of the definition."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import behind_fences, check_compiled, check_interpreted
from support.generate import Computation, random_schedule

import treadle
from treadle.driver.build_module import schedule_to_module
from treadle.errors import ScheduleError
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import check_kernel, random_inputs
from treadle.target import Target

seeds = st.integers(0, 2**32)


def scheduled(seed, **options):
    rng = random.Random(seed)
    computation = Computation(rng, **options)

    def is_legal(schedule):
        try:
            schedule_to_module(schedule, computation.tensors)
        except ScheduleError:
            return False
        return True

    schedule = random_schedule(rng, computation, is_legal)
    if not is_legal(schedule):
        schedule = treadle.te.create_schedule(computation.output)
    return schedule, computation.tensors, random_inputs(computation.tensors, computation.sizes, seed)


@settings(max_examples=200)
@given(seeds)
def test_built_kernel_matches_the_definition(seed):
    schedule, tensors, inputs = scheduled(seed)
    module = treadle.build(schedule, tensors)
    for at_end in (True, False):
        check_kernel(behind_fences(module, at_end), tensors, inputs, samples=10**5)


@settings(max_examples=25)
@given(seeds)
def test_every_pass_keeps_the_numbers(seed):
    schedule, tensors, inputs = scheduled(seed, extents=(1, 2, 3, 5))
    func = schedule_to_module(schedule, tensors)["main"]
    check_interpreted(func, tensors, inputs)
    for options in (Options(), Options(Target("llvm").machine)):
        lower_function(func, options, lambda _, lowered: check_interpreted(lowered, tensors, inputs))


@settings(max_examples=80)
@given(seeds)
def test_compile_matches_the_definition(seed):
    computation = Computation(random.Random(seed), extents=(1, 2, 3, 7, 16, 31, 33, 64, 70))
    check_compiled(computation.tensors, computation.sizes)
