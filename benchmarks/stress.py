"""The runtime under stress: `python benchmarks/stress.py [PART ...]`. It fails if a figure is past its limit.

calls     resident memory over a million calls
compiles  resident memory over 2,000 different kernels, each compiled, called and dropped
busy      a 128×128×128 matmul's median call beside twice as many busy processes as cores
"""

import argparse
import contextlib
import gc
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import treadle
from treadle import te, topi
from treadle.cli.report import duration
from treadle.target.machine import usable_cpus

CALLS, COMPILES = 1_000_000, 2_000
#: The scheduler remembers the tilings of its last 512 products, which takes up to half of this.
MAX_GROWTH_MB = 3
MAX_SLOWDOWN = 5
#: It says when it has started, and ends by itself if its parent is killed.
SPIN = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(100000))"


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def stays_flat(what, step, count):
    """Memory is read after each tenth of the steps. The first tenth loads the compiler and fills its tables."""
    sizes = []
    for number in range(count):
        step(number)
        if (number + 1) % (count // 10) == 0:
            sizes.append(resident_mb())
    growth = sizes[-1] - sizes[0]
    print(f"  {count:,} {what}: {' '.join(f'{size:.1f}' for size in sizes)} MB, growth {growth:+.1f} MB", flush=True)
    return growth < MAX_GROWTH_MB


def product(m, k, n):
    a, b = te.placeholder((m, k)), te.placeholder((k, n))
    return [a, b, topi.matmul(a, b)]


def calls():
    """By turns: into a given array, into a new one, with scratch memory and threads, and refused."""
    kernel, (x, y) = treadle.compile(product(8, 8, 8)), np.ones((2, 8, 8), "float32")
    n = te.var("n")
    free = te.placeholder((n,))
    twice = te.compute((n,), lambda i: free[i] * 2)
    last = te.compute((n,), lambda i: twice[n - 1 - i])
    schedule = te.create_schedule(last.op)
    schedule[twice].parallel(twice.op.axis[0])
    with_scratch, row, result = treadle.build(schedule, [free, last]), x.ravel(), y.ravel()

    def refused():
        with contextlib.suppress(treadle.TreadleError):
            kernel(x, x, row)

    ways = (lambda: kernel(x, x, y), lambda: kernel(x, x), lambda: with_scratch(row, result), refused)
    return stays_flat("calls", lambda number: ways[number % len(ways)](), CALLS)


def compiles():
    """By turns: a product and a row sum that `compile` schedules, and a plain loop that `build` is given."""
    # Shuffled, since kernels that grew as time went on would look like a leak.
    shapes = np.random.default_rng(0).permutation([divmod(n, 20) for n in range(COMPILES)]) + 2

    def cycle(number):
        columns, rows = shapes[number].tolist()
        x = np.ones((rows, columns), "float32")
        if number % 3 == 0:
            got, expected = treadle.compile(product(rows, columns, 4))(x, np.ones((columns, 4), "float32")), columns
        elif number % 3 == 1:
            a = te.placeholder(x.shape)
            got, expected = treadle.compile([a, topi.sum(topi.add(a, number), 1)])(x), columns * (1 + number)
        else:
            a, got, expected = te.placeholder(x.shape), np.empty_like(x), 1 + number
            b = topi.add(a, number)
            treadle.build(te.create_schedule(b.op), [a, b])(x, got)
        assert (got == expected).all()

    with tempfile.TemporaryDirectory() as empty:
        os.environ["TREADLE_CACHE_DIR"] = empty
        return stays_flat("compiles", cycle, COMPILES)


def median_call(call, seconds=2):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def busy():
    kernel = treadle.compile(product(128, 128, 128))
    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, 128, 128)).astype("float32")
    quiet, count = median_call(lambda: kernel(a, b, c)), 2 * usable_cpus()
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        loaded = median_call(lambda: kernel(a, b, c), 4)
    np.testing.assert_allclose(c, a @ b, atol=1e-4)
    print(
        f"  128×128×128 matmul: {duration(quiet)} quiet, {duration(loaded)} beside {count} busy processes, "
        f"{loaded / quiet:.2f}×"
    )
    return loaded / quiet < MAX_SLOWDOWN


PARTS = {"calls": calls, "compiles": compiles, "busy": busy}


def report(rounds):
    """Each part has a new process, so that memory which earlier work freed cannot hide a leak."""
    for name in PARTS:
        subprocess.run([sys.executable, __file__, name], check=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if failed := [name for name in names if not PARTS[name]()]:
        sys.exit(f"  past the limit: {', '.join(failed)}")


if __name__ == "__main__":
    main()
