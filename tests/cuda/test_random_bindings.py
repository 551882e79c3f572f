"""Whatever is bound to what, and in whichever scope, a schedule is refused or gives the right numbers."""

import contextlib
import random

import numpy as np
import pytest
from support.common import rand

import treadle
from fuzz.cuda import run_on_cpu
from treadle import te, tir
from treadle.errors import ScheduleError

THREADS = ["threadIdx.x", "threadIdx.y"]
SCOPES = ["global", "shared", "shared", "local"]


def pipeline(rng):
    """A window sum or a product, then a row maximum, then a stage that reads both."""
    rows, columns = rng.choice([4, 7, 9]), rng.choice([8, 13, 38])
    a, k, r = te.placeholder((rows, columns + 2), name="A"), te.reduce_axis((0, 3), "k"), te.reduce_axis((0, columns))
    x, is_window, is_mirrored = rand(rows, columns + 2), rng.random() < 0.5, rng.random() < 0.3
    b = te.compute((rows, columns), lambda i, j: te.sum(a[i, j + k], k) if is_window else a[i, j] * 2, "B")
    c = te.compute((rows,), lambda i: te.max(b[i, r], r), "C")
    d = te.compute((rows, columns), lambda i, j: b[i, columns - 1 - j if is_mirrored else j] - c[i], "D")
    y = x[:, :-2] + x[:, 1:-1] + x[:, 2:] if is_window else x[:, :-2] * 2
    return (a, b, c, d), x, (y[:, ::-1] if is_mirrored else y) - y.max(1, keepdims=True)


def bind_some(rng, loops, tags, split, bind):
    """Split some loops and bind a part of each to one of `tags`."""
    for loop, tag in zip(loops, rng.sample(tags, len(tags))):
        if rng.random() < 0.7:
            bind(split(loop, rng.choice([1, 2, 3, 4, 8, 16]))[1], tag)


def staged(rng, tensors):
    a, b, c, d = tensors
    s = te.create_schedule(d.op)
    (i0, i1), (j0, j1) = (s[d].split(axis, rng.choice([1, 2, 4, 6])) for axis in d.op.axis)
    loops = [i0, *rng.sample([i1, j0, j1], 3)]
    s[d].reorder(*loops)
    for loop, tag in zip(loops, ["blockIdx.x", *rng.sample([*THREADS, "vthread", "", "blockIdx.y"], 3)]):
        if tag:
            s[d].bind(loop, te.thread_axis(tag))
    depth = len(loops)
    for stage in (s[c], s[b]):
        stage.compute_at(s[d], loops[(depth := rng.randint(1, depth)) - 1])
        stage.set_scope(rng.choice(SCOPES))
        own = [*stage.op.axis, *stage.op.reduce_axis]
        bind_some(rng, own[::-1], THREADS, stage.split, lambda x, tag, at=stage: at.bind(x, te.thread_axis(tag)))
    return s, [a, d]


def in_blocks(rng, tensors):
    sch = tir.Schedule(te.create_prim_func([tensors[0], tensors[-1]]))
    i, j = sch.get_loops(sch.get_block("D"))
    (i0, i1), (j0, j1) = (sch.split(loop, [None, rng.choice([1, 2, 4, 6])]) for loop in (i, j))
    loops = [i0, *rng.sample([i1, j0, j1], 3)]
    sch.reorder(*loops)
    for loop, tag in zip(loops, ["blockIdx.x", *rng.sample([*THREADS, "vthread.x", "", "blockIdx.y"], 3)]):
        if tag:
            sch.bind(loop, tag)
    depth = len(loops)
    for block in map(sch.get_block, "CB"):
        sch.set_scope(block, 0, rng.choice(SCOPES))
        sch.compute_at(block, loops[(depth := rng.randint(1, depth)) - 1])
        with contextlib.suppress(ScheduleError):
            own = sch.get_loops(block)[depth:]
            bind_some(rng, own[::-1], THREADS, lambda loop, n: sch.split(loop, [None, n]), sch.bind)
    return sch.mod["main"], None


def is_built_and_right(schedule, seed):
    tensors, x, expected = pipeline(rng := random.Random(seed))
    try:
        module = treadle.build(*schedule(rng, tensors), "cuda -arch=sm_90")
    except ScheduleError:
        return False
    run_on_cpu(module, x, out := np.empty(expected.shape, "float32"))
    np.testing.assert_allclose(out, expected, atol=1e-5, err_msg=f"seed {seed}")
    return True


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [staged, in_blocks])
def test_random_bindings(schedule):
    assert sum(is_built_and_right(schedule, seed) for seed in (*range(20), 47, 60, 63, 124, 232, 310, 359)) >= 5
