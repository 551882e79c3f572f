"""A primitive is refused, or keeps the numbers. Traces replay, and printing then parsing changes nothing."""

import json
from pathlib import Path

import pytest
from support.common import behind_fences, check_interpreted
from support.drawn import require_sound

import treadle
from treadle import ir, te, tir
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import check_kernel, random_inputs
from treadle.script import from_source
from treadle.target import Target
from treadle.tir.schedule.testing import verify_trace_roundtrip

HARD = json.loads(Path(__file__).with_name("hard_traces.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "count"), [("llvm", 210), ("interpreter", 25), ("lowered", 25), ("c", 40)])
def test_random_steps(backend, count):
    assert sum(require_sound("blocks", backend, seed).compared > 0 for seed in range(count)) > count * 0.7


@pytest.mark.slow
@pytest.mark.parametrize("case", HARD, ids=lambda case: case["name"])
def test_traces_that_have_gone_wrong(case):
    tensors, sizes = ir.load_json(case["definition"])
    sch = tir.Schedule(func := te.create_prim_func(list(tensors)), debug_mask="all")
    exec(case["trace"], {"sch": sch})
    inputs = random_inputs(tensors, sizes)
    check_kernel(behind_fences(treadle.build(sch.mod)), tensors, inputs, samples=10**5)
    verify_trace_roundtrip(sch, func)

    def check(_, lowered):
        ir.assert_structural_equal(from_source(lowered.script()), lowered)

    check_interpreted(sch.mod["main"], tensors, inputs)
    for options in (Options(), Options(Target("llvm").machine)):
        lower_function(sch.mod["main"], options, check)
    ir.assert_structural_equal(treadle.lower(once := treadle.lower(sch.mod)), once)
