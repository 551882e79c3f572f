"""Every way into `build` checks the accesses that it cannot prove, and sizes only once a call."""

import numpy as np
import pytest
from support.common import behind_fences

import treadle
from fuzz import cuda
from treadle import te, tir
from treadle.errors import BoundsError

WAYS = {
    "schedule": lambda s, args: treadle.build(s, args),
    "c": lambda s, args: treadle.build(s, args, "c"),
    "lowered": lambda s, args: treadle.build(treadle.lower(s, args)),
    "blocks": lambda s, args: treadle.build(te.create_prim_func(args)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_gather_is_checked(way):
    table, at = te.placeholder((4,), name="table"), te.placeholder((8,), "int32", "at")
    picked = te.compute((8,), lambda i: table[at[i]])
    s = te.create_schedule(picked.op)
    s[picked].vectorize(picked.op.axis[0])
    gather, out = behind_fences(WAYS[way](s, [table, at, picked])), np.zeros(8, "float32")
    gather(np.arange(4, dtype="float32"), np.int32([3, 0] * 4), out)
    assert out.tolist() == [3, 0] * 4
    for index in (4, -1, 2**31 - 1):
        with pytest.raises(BoundsError, match=f"index is {index},"):
            gather(np.arange(4, dtype="float32"), np.int32([0] * 7 + [index]), out)


def shifted():
    x = te.placeholder((te.var("m"),), name="x")
    y = te.compute((te.var("n"),), lambda i: x[i + 2] * 2.0)
    s = te.create_schedule(y.op)
    return s, [x, y], s[y].split(y.op.axis[0], 8)


@pytest.mark.parametrize("way", WAYS)
def test_sizes_are_checked_before_anything_is_written(way):
    s, args, (_, lanes) = shifted()
    s[args[1]].vectorize(lanes)
    module = WAYS[way](s, args)
    behind_fences(module)(np.ones(22, "float32"), out := np.zeros(20, "float32"))
    assert (out == 2).all()
    module(np.ones(0, "float32"), np.zeros(0, "float32"))
    with pytest.raises(BoundsError):
        module(np.zeros(21, "float32"), out)
    assert (out == 2).all()
    assert way not in ("schedule", "lowered") or "load <8 x float>" in module.get_source()


def test_a_gpu_checks_sizes_on_the_host():
    s, args, loops = shifted()
    for loop, tag in zip(loops, ("blockIdx.x", "threadIdx.x")):
        s[args[1]].bind(loop, te.thread_axis(tag))
    module = treadle.build(s, args, "cuda")
    assert "status" not in module.get_source()
    cuda.run_on_cpu(module, np.ones(22, "float32"), out := np.zeros(20, "float32"))
    assert (out == 2).all()
    with pytest.raises(BoundsError, match="x"):
        cuda.run_on_cpu(module, np.ones(21, "float32"), out)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("lanes", [1, 4])
def test_an_extern_is_checked(target, lanes):
    at = te.placeholder((1,), "int32", "at")

    def scatter(ins, outs):
        start = ins[0].vload([0])
        index = start if lanes == 1 else tir.Ramp(start, 1, lanes)
        return tir.Store(outs[0].data, tir.const(1, f"float32x{lanes}"), index)

    y = te.extern((8,), [at], scatter, dtype="float32")
    module, out = treadle.build(te.create_schedule(y.op), [at, y], target), np.zeros(8, "float32")
    module(np.int32([8 - lanes]), out)
    assert out.sum() == lanes
    with pytest.raises(BoundsError):
        behind_fences(module)(np.int32([9 - lanes]), out)


def test_the_check_can_be_dropped():
    table, at = te.placeholder((4,), name="table"), te.placeholder((1,), "int32", "at")
    picked = te.compute((1,), lambda i: table[at[i]])
    module = treadle.build(te.create_schedule(picked.op), [table, at, picked], check_bounds=False)
    module(np.arange(9, dtype="float32")[:4], np.int32([6]), out := np.zeros(1, "float32"))
    assert out == 6
