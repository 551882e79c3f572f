"""Apache TVM's MetaSchedule as a peer. It runs in an interpreter that has the `apache-tvm` wheel.

    python metaschedule.py FOLDER M K N | FOLDER CHANNELS IMAGE

tunes that matmul, or that 3×3 convolution with bias and ReLU, for 256 trials, unless FOLDER holds the result
already, and prints the tuning time. Then, for each line of its input, it prints the time of one call.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule

TRIALS, SECONDS_A_ROUND = 256, 0.06


def build(module, target, *_):
    """The default builder also imports the GPU intrinsics, which takes longer than its own time limit."""
    import tvm
    from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

    return tvm.driver.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def matmul(m, k, n):
    a, b, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")], np.matmul


def convolution(channels, image):
    def expected(x, w, b):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return np.maximum(np.einsum("nchwrs,ocrs->nohw", windows, w, optimize=True) + b, 0)

    x, w, b = map(te.placeholder, [(1, channels, image, image), (channels, channels, 3, 3), (channels, 1, 1)])
    return [x, w, b, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, 1, 1) + b)], expected


def tuned(folder, tensors):
    func = te.create_prim_func(tensors)
    cores = len(os.sched_getaffinity(0))
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": cores})
    if not (folder / "seconds").exists():
        start, builder = time.perf_counter(), meta_schedule.builder.LocalBuilder(f_build=build)
        meta_schedule.tune_tir(func, target, str(folder), TRIALS, builder=builder, num_tuning_cores=cores)
        (folder / "seconds").write_text(json.dumps(time.perf_counter() - start))
    database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
    schedule = meta_schedule.tir_integration.compile_tir(database, func, target)
    return tvm.driver.build(schedule.mod, target=target), json.loads((folder / "seconds").read_text())


def main(folder, *sizes):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the tuner's own messages must not be taken for answers
    os.environ["TVM_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))  # by default it takes only half the CPUs
    folder.mkdir(parents=True, exist_ok=True)
    tensors, expected = (matmul if len(sizes) == 3 else convolution)(*sizes)
    kernel, seconds = tuned(folder, tensors)
    generator = np.random.default_rng(0)
    data = [generator.uniform(-1, 1, list(map(int, tensor.shape))).astype("float32") for tensor in tensors]
    kernel(*(arrays := list(map(tvm.runtime.tensor, data))))
    np.testing.assert_allclose(arrays[-1].numpy(), expected(*data[:-1]), atol=1e-3)
    print(seconds, file=answers, flush=True)
    for _ in sys.stdin:
        timer = kernel.time_evaluator("main", tvm.cpu(), number=1, repeat=3, min_repeat_ms=1)
        best, deadline = float("inf"), time.perf_counter() + SECONDS_A_ROUND
        while time.perf_counter() < deadline:
            best = min(best, timer(*arrays).min)
        print(best, file=answers, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
