"""The cost of compiling and of starting up, each measured in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES

COMPILE = """
import re, sys, time
import treadle
from cases import CASES
case = next(case for case in CASES if case.name == sys.argv[1])
start = time.perf_counter()
for make in case.variants.values() or [lambda: treadle.compile(case.define()).module.entry_func]:
    make()
took = time.perf_counter() - start
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]  # getrusage would count the parent's too
print(took, int(peak) / 1024)
"""


def _run(cache, *args):
    start = time.perf_counter()
    environment = {**os.environ, "TREADLE_CACHE_DIR": cache, "PYTHONPATH": str(Path(__file__).parent)}
    printed = subprocess.run([sys.executable, "-c", *args], env=environment, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, [float(word) for word in printed.stdout.split()]


def _cold(name):
    with tempfile.TemporaryDirectory() as cache:
        return _run(cache, COMPILE, name)[1]


def report(rounds):
    cold = {
        case.name: min(_cold(case.name) for _ in range(rounds))
        for case in CASES
        if case.group in ("compute", "fused", "symbolic") and not case.constants
    }
    slowest = max(cold, key=cold.get)
    print(
        f"cold compile, imports and linking included: "
        f"{min(cold.values())[0]:.2f} to {cold[slowest][0]:.2f} s ({slowest})"
    )
    print(f"peak memory of the compiling process: {max(memory for _, memory in cold.values()):.0f} MB")
    with tempfile.TemporaryDirectory() as cache:
        _run(cache, COMPILE, CASES[0].name)
        pairs = [(_run(cache, COMPILE, CASES[0].name)[0], _run(cache, "import numpy")[0]) for _ in range(3 * rounds)]
    ours, numpy = map(min, zip(*pairs))
    print(f"new process with a cached kernel: {ours - numpy:.2f} s more than `import numpy` ({numpy:.2f} s)")
