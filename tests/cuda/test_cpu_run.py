"""The CPU run of CUDA text finds what would be wrong on a GPU. Its kernels are written as lowered IR."""

import numpy as np
import pytest

from fuzz.cuda import KernelFailure, check_cuda, run_on_cpu
from treadle import ir
from treadle.analysis.bounds import checked
from treadle.analysis.interface import Interface, Parameter
from treadle.codegen.cuda import emit_module
from treadle.errors import BoundsError, TreadleError
from treadle.ir.buffer import pointer_to
from treadle.ir.launch import Plan
from treadle.target.gpu import describe_gpu

A, B = pointer_to("A", "float32"), pointer_to("B", "float32")
TILE = pointer_to("tile", "float32", "shared")
BX, TX = ir.Var("bx", "int32"), ir.Var("tx", "int32")
X = np.arange(512, dtype="float32")


def effect(name, *args):
    return ir.Evaluate(ir.Call("int32", f"tir.{name}", args))


BARRIER = effect("tvm_storage_sync", "shared")


def load(pointer, index):
    return ir.Load("float32", pointer, index)


def launch(*body, threads=256):
    body = ir.Allocate(TILE, "float32", [256], True, ir.sequence(body))
    for var, tag, extent in ((TX, "threadIdx.x", threads), (BX, "blockIdx.x", 2)):
        body = ir.AttrStmt(ir.IterVar(None, var, ir.IterVar.ThreadIndex, tag), "thread_extent", extent, body)
    return body


def emitted(body, in_place=()):
    shape = (ir.const(512),)
    parameters = Parameter("A", A, "float32", shape), Parameter("B", B, "float32", shape, True)
    functions = {"f": (ir.PrimFunc([], body), Interface(parameters, (), in_place))}
    return emit_module(functions, describe_gpu({"arch": "sm_80"}))


def edited(source, old, new=""):
    assert old in source.text
    return source._replace(text=source.text.replace(old, new))


def mirror():
    fetch = ir.Store(TILE, load(A, BX * 256 + TX), TX)
    return emitted(launch(fetch, BARRIER, ir.Store(B, load(TILE, 255 - TX), BX * 256 + TX)))


def test_a_removed_barrier_fails():
    np.testing.assert_array_equal(check_cuda(mirror(), X), X.reshape(2, 256)[:, ::-1].ravel())
    with pytest.raises(KernelFailure, match="B depends on the order"):
        run_on_cpu(edited(mirror(), "__syncthreads();"), X)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__syncthreads();", "if (tx < 100) __syncthreads();", "divergent barrier"),
        ("__syncthreads();", "if (tx < 32) __syncthreads();\nelse __syncthreads();", "divergent barrier"),
        ("__syncthreads();", "if (tx & 1) __shfl_sync(~0u, 1, 0); __syncthreads();", "divergent shuffle"),
        ("A[bx * 256 + tx]", "A[bx * 256 + tx + 1]", "out of bounds"),
        ("B[bx * 256 + tx]", "B[bx * 256 + tx - 1]", "out of bounds"),
        ("tile[255 - tx]", "tile[256 - tx]", "out of bounds"),
        ("__syncthreads();", "float few[4]; few[tx] = 0;", "undefined behaviour"),
        ("__syncthreads();", "gpu_copy_16(B + 1, A);", "misaligned"),
    ],
)
def test_mistakes_are_found(old, new, message):
    with pytest.raises(KernelFailure, match=message):
        run_on_cpu(edited(mirror(), old, new), X)


def test_asynchronous_copies_need_their_wait_and_fill_with_zeros():
    start = BX * 256 + TX * 4
    fetch = effect("cp_async", TILE, TX * 4, A, start, 16, start < 500)
    store = ir.Store(B, ir.Load("float32x4", TILE, ir.Ramp(252 - TX * 4, 1, 4)), ir.Ramp(start, 1, 4))
    source = emitted(launch(fetch, effect("cp_async_commit"), effect("cp_async_wait", 0), BARRIER, store, threads=64))
    assert source.plans["f"].alignments == (16, 16)
    assert "const float *__restrict__ A" in source.text
    np.testing.assert_array_equal(check_cuda(source, X), np.where(X < 500, X, 0).reshape(2, 64, 4)[:, ::-1].ravel())
    for old, new in (("gpu_wait_for_copies<0>", "gpu_wait_for_copies<1>"), ("__syncthreads();", "")):
        with pytest.raises(KernelFailure, match="depends on the order"):
            run_on_cpu(edited(source, old, new), X)


def test_shuffles():
    value, lanes = load(A, BX * 256 + TX), np.arange(512)
    moved = [
        ir.Call("float32", f"tir.tvm_warp_shuffle{way}", [ir.const(2**32 - 1, "uint32"), value, by, 16, 32]) * weight
        for way, by, weight in (("", 3, 1), ("_up", 2, 3), ("_down", 5, 7), ("_xor", 6, 11))
    ]
    expected = lanes // 16 * 16 + 3 + 11 * (lanes ^ 6)
    expected += 3 * np.where(lanes % 16 < 2, lanes, lanes - 2) + 7 * np.where(lanes % 16 > 10, lanes, lanes + 5)
    np.testing.assert_array_equal(check_cuda(emitted(launch(ir.Store(B, sum(moved), BX * 256 + TX))), X), expected)


def test_a_thread_that_fails_still_reaches_the_barrier():
    index = checked(load(A, BX * 256 + TX).astype("int32"), ir.const(512), "the access A[A[i]]")
    rest = ir.sequence([BARRIER, ir.Store(B, load(TILE, TX), BX * 256 + TX)])
    source = emitted(launch(ir.Store(TILE, load(A, index), TX), ir.AssertStmt(load(TILE, TX) < 512, "too big", rest)))
    np.testing.assert_array_equal(check_cuda(source, X[::-1].copy()), X)
    with pytest.raises(BoundsError, match="the index is -7, and the extent is 512"):
        run_on_cpu(source, np.where(X == 300, -7, X))


def test_host_code_runs_around_the_launches():
    scratch, step, scale = pointer_to("T", "float32"), ir.Var("step", "int32"), ir.Var("scale", "float32")
    at = BX * 256 + TX
    steps = launch(ir.Store(scratch, load(scratch, at) * scale, at))
    steps = ir.LetStmt(scale, (step + 2).astype("float32"), ir.IfThenElse(step != 1, steps))
    parts = launch(ir.Store(scratch, load(A, at), at)), ir.For(step, 0, 3, 0, steps)
    body = ir.sequence([*parts, launch(ir.Store(B, load(scratch, 511 - at), at))])
    source = emitted(ir.Allocate(scratch, "float32", [512], True, body))
    source.plans["f"] = Plan.from_record(source.plans["f"].to_record())
    timeline = source.plans["f"].schedule()
    assert (len(timeline.launches), timeline.workspace_bytes) == (4, 2048)
    np.testing.assert_array_equal(check_cuda(source, X), X[::-1] * 8)
    with pytest.raises(TreadleError, match="f writes B outside any kernel"):
        emitted(ir.Store(B, 0.0, 0))


def test_arrays_that_may_be_one_are_not_restricted():
    source, x = emitted(launch(ir.Store(B, load(A, BX * 256 + TX) + 1, BX * 256 + TX)), [(1, 0)]), X.copy()
    assert "__restrict__" not in source.text
    np.testing.assert_array_equal(run_on_cpu(source, x, x), X + 1)
