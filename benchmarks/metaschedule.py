"""Apache TVM's MetaSchedule as a peer. It runs in an interpreter that has the `apache-tvm` wheel.

    python metaschedule.py FOLDER M K N

tunes that matmul for 256 trials, unless FOLDER holds the result already, and prints the tuning time. Then,
for each line of its input, it prints the time of one call.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import te
from tvm.s_tir import meta_schedule

TRIALS, SECONDS_A_ROUND = 256, 0.06


def build(module, target, *_):
    """The default builder also imports the GPU intrinsics, which takes longer than its own time limit."""
    import tvm
    from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

    return tvm.driver.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def tuned(folder, m, k, n):
    a, b, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "k")
    func = te.create_prim_func([a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")])
    cores = len(os.sched_getaffinity(0))
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": cores})
    if not (folder / "seconds").exists():
        start, builder = time.perf_counter(), meta_schedule.builder.LocalBuilder(f_build=build)
        meta_schedule.tune_tir(func, target, str(folder), TRIALS, builder=builder, num_tuning_cores=cores)
        (folder / "seconds").write_text(json.dumps(time.perf_counter() - start))
    database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
    schedule = meta_schedule.tir_integration.compile_tir(database, func, target)
    return tvm.driver.build(schedule.mod, target=target), json.loads((folder / "seconds").read_text())


def main(folder, m, k, n):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the tuner's own messages must not be taken for answers
    os.environ["TVM_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))  # by default it takes only half the CPUs
    folder.mkdir(parents=True, exist_ok=True)
    kernel, seconds = tuned(folder, m, k, n)
    generator = np.random.default_rng(0)
    a, b = (generator.uniform(-1, 1, shape).astype("float32") for shape in ((m, k), (k, n)))
    arrays = [tvm.runtime.tensor(x) for x in (a, b, np.zeros((m, n), "float32"))]
    kernel(*arrays)
    np.testing.assert_allclose(arrays[2].numpy(), a @ b, atol=1e-3)
    print(seconds, file=answers, flush=True)
    for _ in sys.stdin:
        timer = kernel.time_evaluator("main", tvm.cpu(), number=1, repeat=3, min_repeat_ms=1)
        best, deadline = float("inf"), time.perf_counter() + SECONDS_A_ROUND
        while time.perf_counter() < deadline:
            best = min(best, timer(*arrays).min)
        print(best, file=answers, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
