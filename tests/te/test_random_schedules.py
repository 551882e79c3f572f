"""Whatever the schedule, the numbers are those of the definition."""

import functools

import pytest
from support.drawn import require_sound, stage_schedule

from fuzz import backends
from treadle import ir
from treadle.driver.build_module import schedule_to_module
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import interpret
from treadle.script import from_source
from treadle.target import Target


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "count"), [("llvm", 200), ("c", 60)])
def test_built_kernels_match_the_definition(backend, count):
    assert sum(require_sound("stages", backend, seed).compared > 0 for seed in range(500, 500 + count)) > count * 0.7


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_every_pass_keeps_the_numbers(seed):
    schedule, tensors, session = stage_schedule(seed)

    def check(_, func):
        run = {"run": functools.partial(interpret, func)}
        backends.check(session.program.function(), run, "interpreter", session.program.sizes, seed)

    check("", func := schedule_to_module(schedule, tensors)["main"])
    for options in (Options(), Options(Target("llvm").machine)):
        lower_function(func, options, check)


@pytest.mark.parametrize("seed", range(25))
def test_they_print_and_parse_after_every_pass(seed):
    def check(_, func):
        ir.assert_structural_equal(from_source(func.script()), func, map_free_vars=True)

    check("", module := schedule_to_module(*stage_schedule(seed)[:2], check_bounds=True))
    lower_function(module["main"], Options(Target("llvm").machine), check)
