"""Times Treadle beside PyTorch (cuBLAS, cuDNN) on an NVIDIA GPU: `python benchmarks/gpu.py`.

The two take turns, timed by events, and the median round counts. Both allocate their results, and TF32 is off.
Every answer is checked against float64 first.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

import treadle
from treadle import te, topi
from treadle.runtime.gpu.driver import absence

ROUND_SECONDS = 0.01
#: Of the largest element of the answer.
TOLERANCES = {"float32": 2e-5, "float16": 2e-3}


class Case(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    define: Callable
    peer: Callable
    dtype: str = "float32"

    def tensors(self):
        inputs = [te.placeholder(shape, self.dtype, f"input{at}") for at, shape in enumerate(self.shapes)]
        return [*inputs, self.define(*inputs)]


def product(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    shape = a.shape[0], b.shape[1]
    c = te.compute(shape, lambda i, j: te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), axis=k), "C")
    return c if a.dtype == c.dtype else te.compute(shape, lambda i, j: c[i, j].astype(a.dtype), "narrow")


def matmul(m, n, k, dtype="float32"):
    return Case(f"matmul {dtype} {m}x{n}x{k}", [(m, k), (k, n)], product, torch.matmul, dtype)


def layer_norm(x, gamma, beta):
    return functional.layer_norm(x, gamma.shape, gamma, beta)


ROWS = ((8192, 1024), (4096, 4096), (32768, 128))
CASES = [
    matmul(4096, 4096, 4096),
    matmul(1024, 1024, 1024),
    matmul(8192, 3072, 768),
    *(Case(f"softmax {m}x{n}", [(m, n)], topi.nn.softmax, lambda x: x.softmax(1)) for m, n in ROWS),
    *(Case(f"layer norm {m}x{n}", [(m, n), (n,), (n,)], topi.nn.layer_norm, layer_norm) for m, n in ROWS),
    Case(
        "bias gelu 8192x4096",
        [(8192, 4096), (4096,)],
        lambda x, b: topi.nn.gelu(x + b),
        lambda x, b: functional.gelu(x + b),
    ),
    Case("add 8192x4096", [(8192, 4096)] * 2, lambda x, y: x + y, torch.add),
    Case(
        "conv2d 32x128x28x28 3x3",
        [(32, 128, 28, 28), (128, 128, 3, 3)],
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1),
        lambda x, w: functional.conv2d(x, w, padding=1),
    ),
    matmul(4096, 4096, 4096, "float16"),
    Case("tiny call", [(32,)] * 2, lambda x, y: x + y, torch.add),
]


def seconds(function, inputs, number):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    function(*inputs)  # the timed calls queue up behind this one
    start.record()
    for _ in range(number):
        function(*inputs)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / number


def race(case, options):
    """Prints a line for each of Treadle's kernels, and tells whether all were right."""
    inputs = [torch.randn(shape, dtype=getattr(torch, case.dtype), device="cuda") for shape in case.shapes]
    exact, start = case.peer(*(x.double() for x in inputs)), time.perf_counter()
    contenders = {"torch": case.peer, "compile": treadle.compile(case.tensors(), "cuda")}
    ready = {"compile": time.perf_counter() - start, "tune": options.tune}
    if options.tune:
        contenders["tune"] = treadle.tune(case.tensors(), "cuda", seconds=options.tune, verbose=False)
    for name, function in contenders.items():
        error = float((function(*inputs) - exact).abs().max() / exact.abs().max())
        if not error <= TOLERANCES[case.dtype]:
            print(f"{case.name:32} {name:8} WRONG: off by {error:.1e} of the largest element", flush=True)
            if name != "torch":
                return False
    numbers = {name: max(2, int(ROUND_SECONDS / seconds(f, inputs, 2))) for name, f in contenders.items()}
    rounds = [[seconds(f, inputs, numbers[name]) for name, f in contenders.items()] for _ in range(options.rounds)]
    theirs, *ours = map(statistics.median, zip(*rounds))
    for name, own in zip(list(contenders)[1:], ours):
        print(
            f"{case.name:32} {name:8}{own * 1e6:10.1f} µs  ready in {ready[name]:4.1f} s  "
            f"torch {theirs * 1e6:10.1f} µs  {theirs / own:.2f}×",
            flush=True,
        )
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose names match")
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="also race what tuning finds")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if reason := absence(0):
        sys.exit(f"this benchmark needs a GPU: {reason}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{treadle.cuda().device_name}, PyTorch {torch.__version__}")
    outcomes = [race(case, options) for case in CASES if re.search(options.only, case.name)]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
