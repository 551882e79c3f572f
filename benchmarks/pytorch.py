"""Times `torch.compile` with Treadle beside eager mode and Inductor: `python benchmarks/pytorch.py [CASE ...]`.

Each contender has its own process and empty caches. They take turns while the others are stopped, and the best time
counts. A case named `train-...` is a step of SGD. Every result, or every loss, is checked against eager mode's.
"""

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from models import SECONDS_A_ROUND, Contender
from serving import mebibytes

TOLERANCE, LOSS_TOLERANCE, M_MMAP_THRESHOLD = 1e-3, 0.02, -3


def stepper(contender, name, freezes):
    import torch
    from torch_cases import INFERENCE, OTHERS, TRAINING

    torch.manual_seed(0)
    model, *inputs = (INFERENCE | TRAINING | OTHERS)[name]()
    options = {"options": {"freeze" if contender == "treadle" else "freezing": True}} if freezes else {}
    run = model if contender == "eager" else torch.compile(model, backend=contender, **options)

    def result():
        return torch.utils._pytree.tree_leaves(run(*inputs))[0]

    if not name.startswith("train"):
        torch.set_grad_enabled(False)
        if isinstance(model, torch.nn.Module):
            model.eval()
        return result
    optimizer = torch.optim.SGD(model.train().parameters(), 0.001)  # at 0.01 the GPT diverges, in eager mode too

    def step():
        optimizer.zero_grad()
        scores = result().flatten(0, -2)
        (loss := torch.nn.functional.cross_entropy(scores, torch.arange(len(scores)) % 10)).backward()
        optimizer.step()
        return loss.detach()

    return step


def step_memory(step):
    """The most MiB that the process holds during a step, once the heap keeps nothing that has been freed."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 1 << 16)
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    step(), step()
    return mebibytes("VmHWM")


def serve(contender, name, folder, freezes, steps):
    """Answers with the time of the first call. Then, for each line, with a round's best time; or for -1, its memory."""
    step, began = stepper(contender, name, freezes == "True"), time.perf_counter()
    results, took = [step()], time.perf_counter() - began
    results += [step() for _ in range(int(steps) - 1 if name.startswith("train") else 0)]
    np.save(Path(folder, contender), np.array([own.numpy() for own in results]))
    print(took, flush=True)
    for request in map(int, sys.stdin):
        deadline, times = time.perf_counter() + SECONDS_A_ROUND, []
        while (start := time.perf_counter()) < deadline or len(times) < 2:
            step()
            times.append(time.perf_counter() - start)
        print(step_memory(step) if request < 0 else min(times), flush=True)


def race(name, options, folder):
    contenders, trains = {}, name.startswith("train")
    try:
        for own in ("treadle", *options.peers):
            contenders[own] = Contender(own, name, folder, options.freeze, options.steps, script=__file__)
        best = dict(
            zip(contenders, np.min([[own.round(0) for own in contenders.values()] for _ in range(options.rounds)], 0))
        )
        memory = [contenders[own].round(-1) for own in ("treadle", "eager") if trains]
    finally:
        for contender in contenders.values():
            contender.close()
    ours, theirs = (np.load(Path(folder, f"{own}.npy")) for own in ("treadle", "eager"))
    if not (error := np.abs(ours - theirs).max() / np.abs(theirs).max()) <= (LOSS_TOLERANCE if trains else TOLERANCE):
        sys.exit(f"{name} is off by {error:.2g} of the largest value")
    ratios = {own: best[own] / best["treadle"] for own in options.peers}
    firsts = ", ".join(f"{contenders[own].load:.0f} s" for own in contenders if own != "eager")
    listed = "  ".join(f"{own} {ratio:.2f}×" for own, ratio in ratios.items())
    peak = f"  peak {memory[0]} MiB, eager {memory[1]}" if trains else ""
    print(
        f"{name:13}{best['treadle'] * 1e3:8.2f} ms  over {listed}  first call {firsts}  error {error:.0e}{peak}",
        flush=True,
    )
    return min(ratios.values())


def main():
    from torch_cases import INFERENCE, TRAINING

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=[*INFERENCE, *TRAINING])
    parser.add_argument("--peers", nargs="+", default=["eager", "inductor"])
    parser.add_argument("--freeze", action="store_true", help="let both compilers take the weights for constants")
    parser.add_argument("--steps", type=int, default=200, help="how many losses of a training are compared")
    parser.add_argument("--rounds", type=int, default=5)
    options, ratios = parser.parse_args(), {}
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update({f"{own}_CACHE_DIR": f"{folder}/{own}" for own in ("TREADLE", "TORCHINDUCTOR")})
            ratios.setdefault("Training" if name.startswith("train") else "Inference", []).append(
                race(name, options, folder)
            )
    for kind, own in ratios.items():
        print(f"{kind}: geometric mean {statistics.geometric_mean(own):.2f}× the faster peer, lowest {min(own):.2f}×")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
