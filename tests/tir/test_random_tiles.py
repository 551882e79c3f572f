"""Among random steps, the primitives that tile, stage or lay out are refused or keep the numbers."""

import contextlib
import random

import pytest
from support.common import behind_fences
from support.generate import Computation, random_block_step

import treadle
from treadle import ir, te, tir
from treadle.analysis.blocks import blocks
from treadle.reference import check_kernel, random_inputs
from treadle.script import from_source
from treadle.tir.schedule.testing import verify_trace_roundtrip

MAPS = [
    lambda *at: at[::-1],
    lambda i, *rest: (i // 2, *rest, i % 2),
    lambda i, *rest: (*rest, i + 1),
    lambda i, *rest: (i // 3, i % 3, *rest),
]


def later_step(rng, sch):
    func = sch.mod["main"]
    own = rng.choice(blocks(func))
    block, choice = sch.get_block(own.name_hint), rng.randrange(8)
    side, regions = rng.choice([("read", own.reads), ("write", own.writes)])
    if choice < 3:
        sch.blockize(rng.choice([block, *sch.get_loops(block) * 3]), rng.random() < 0.7)
    elif choice == 3:
        sch.pad_einsum(block, [rng.choice([1, 2, 4]) for _ in own.iter_vars])
    elif choice == 4:
        sch.compute_at(block, sch.sample_compute_location(block), index=rng.choice([-1, -2]))
    elif regions:
        buffer = regions[at := rng.randrange(len(regions))].buffer
        if choice == 5:
            sch.reindex(block, (side, at))
        elif buffer.shape and buffer not in func.buffer_map.values():
            sch.transform_layout(block, (side, at), rng.choice(MAPS), rng.choice([None, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_built_kernel_and_trace(seed):
    rng = random.Random(seed)
    computation = Computation(rng, tuples=False)
    sch = tir.Schedule(func := te.create_prim_func(computation.tensors), seed=seed + 1, debug_mask="all")
    for _ in range(rng.randint(1, 20)):
        before = sch.mod["main"]
        with contextlib.suppress(tir.ScheduleError):
            rng.choice([later_step, random_block_step])(rng, sch)
            continue
        assert sch.mod["main"] is before
    inputs = random_inputs(computation.tensors, computation.sizes, seed)
    check_kernel(behind_fences(treadle.build(sch.mod)), computation.tensors, inputs, samples=10**5)
    verify_trace_roundtrip(sch, func)
    ir.assert_structural_equal(from_source(sch.mod.script()), sch.mod)
