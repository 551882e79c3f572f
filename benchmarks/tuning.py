"""The tuner's own speed, and what ten seconds of it gain over `compile`.

To race MetaSchedule too, set TVM_PYTHON to an interpreter with the `apache-tvm` wheel, and TVM_RESULTS to a
folder for what it finds.
"""

import os
import signal
import statistics
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from matmuls import matmul
from operator_cases import convolution

import treadle
from treadle import auto_scheduler
from treadle.tuning.workers.pool import POOL

SECONDS = 10


def race_metaschedule(sizes, call):
    folder = Path(os.environ["TVM_RESULTS"], "x".join(map(str, sizes)))
    command = [os.environ["TVM_PYTHON"], Path(__file__).with_name("metaschedule.py"), folder, *map(str, sizes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        took, theirs, ours = float(peer.stdout.readline()), [], []
        for _ in range(8):
            print(file=peer.stdin, flush=True)
            theirs.append(float(peer.stdout.readline()))
            peer.send_signal(signal.SIGSTOP)
            ours += timeit.repeat(call, number=2, repeat=10)
            peer.send_signal(signal.SIGCONT)
    print(f"    {2 * min(theirs) / min(ours):.2f}× the speed of MetaSchedule's kernel, which took {took:.0f} s to find")


def resident_megabytes():
    processes = [os.getpid(), *(worker.process.pid for worker in POOL.workers)]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in processes)
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20


def report_memory(_rounds):
    """The tuner and its workers together, over one search that is resumed every 250 trials."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TREADLE_CACHE_DIR=folder):
        for _ in range(8):
            summary = treadle.tune(matmul(256, 256, 256), trials=250, verbose=False).explain().splitlines()
            print(f"  {resident_megabytes()} MB. {next(line for line in summary if 'Tuned in' in line)}", flush=True)


def report(_rounds):
    task = auto_scheduler.SearchTask(
        compute_dag=auto_scheduler.ComputeDAG(matmul(256, 256, 256)), workload_key='["matmul"]', target="llvm"
    )
    policy, began = auto_scheduler.SketchPolicy(task, seed=0), time.perf_counter()
    policy.propose(16, 0.0)
    print(f"  {policy.learner.ranked / (time.perf_counter() - began):.0f} candidates ranked a second")
    for m, k, n in ((256, 256, 256), (1024, 1024, 1024), (100, 200, 500)):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TREADLE_CACHE_DIR=folder):
            plain, log, began = treadle.compile(matmul(m, k, n)), Path(folder, "log"), time.perf_counter()
            tuned = treadle.tune(matmul(m, k, n), seconds=SECONDS, log=log, verbose=False)
            took, trials = time.perf_counter() - began, int(tuned.explain().split("Tuned in ")[1].split()[0])
        arrays = [np.ones(shape, "float32") for shape in ((m, k), (k, n), (m, n))]
        rounds = [[timeit.timeit(partial(f, *arrays), number=2) / 2 for f in (plain, tuned)] for _ in range(40)]
        print(
            f"  {m}×{k}×{n}: {took:.1f} s of {SECONDS}, {trials / took:.1f} trials/s, "
            f"{min(new for _, new in rounds) * 1e3:.3f} ms, "
            f"{statistics.median(old / new for old, new in rounds):.2f}× the speed of compile's kernel",
            flush=True,
        )
        if "TVM_PYTHON" in os.environ and m != 256:
            race_metaschedule((m, k, n), partial(tuned, *arrays))
    if "TVM_PYTHON" in os.environ:
        tensors = convolution("", 64, 64, 56, 3, 1).define()
        x, w, b, out = (np.ones(list(map(int, tensor.shape)), "float32") for tensor in tensors)
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TREADLE_CACHE_DIR=folder):
            tuned = treadle.tune(tensors, seconds=SECONDS, verbose=False)
        print("  conv 64→64 56 3 1, with the weights an argument of both:")
        race_metaschedule((64, 56), partial(tuned, x, w, b, out))
