"""Times Treadle beside its peers: `python benchmarks/run.py [GROUP ...]`.

Each contender has its own process on the same cores. They take turns, and those that wait are stopped, so
that their spinning threads disturb nobody. The best time counts, and every answer is checked first.
`run.py gpu` runs gpu.py instead.
"""

import argparse
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import chart
import cluster
import limits
import models
import numpy as np
import primitives
import scaling
import startup
import stress
import tuning
from cases import CASES
from drawn import drawn_case
from variants import add_variants, environment_for

from treadle.auto_scheduler import ComputeDAG
from treadle.cli.report import duration

#: How often the machine's limits are measured again during a race.
ROUNDS_A_PROBE = 3
#: A drawn case counts if its fastest peer takes this many seconds.
SHORTEST_DRAWN = 50e-6
#: Groups that are no race between kernels.
OTHERS = {
    "models": models.report,
    "cluster": cluster.report,
    "startup": startup.report,
    "primitives": primitives.report,
    "scaling": scaling.report,
    "stress": stress.report,
    "tuning": tuning.report,
    "tuning-memory": tuning.report_memory,
}


class Contender:
    def __init__(self, name, checkout=None):
        command, settings = (
            [sys.executable, str(Path(__file__).with_name("worker.py")), name],
            environment_for(checkout),
        )
        self.name = name
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)

    def time(self, case):
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(case.name), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.name} failed on {case.name}")
        self.process.send_signal(signal.SIGSTOP)
        return tuple(map(float, answer.split()))


def floor(case):
    """The time that the tighter limit allows, and its name. They are of arithmetic and of moving each argument once."""
    tensors = case.define()
    size = sum(math.prod(map(int, tensor.shape)) * np.dtype(tensor.dtype).itemsize for tensor in tensors)
    arithmetic = ComputeDAG(tensors).flop_ct / limits.operations(tensors[0].dtype)
    return max((arithmetic, "peak"), (size / limits.bandwidth(size), "bandwidth"))


def race(cases, options, contenders):
    """Gives (case name, contender, rival, ratio) for each of Treadle's contenders in each case."""
    results = []
    for case in cases:
        asked = {"tuned": options.tune, "fast-math": options.fast_math, "beside": options.beside}
        names = ["treadle", *filter(asked.get, asked), *case.peers, *case.variants]
        for name in (name for name in names if name not in contenders):
            contenders[name] = Contender(name, options.beside if name == "beside" else None)
        rounds = []
        for number in range(options.rounds):
            rounds.append([contenders[name].time(case) for name in names])
            if number % ROUNDS_A_PROBE == 0:
                least, limit = floor(case)
        best = dict(zip(names, map(min, zip(*rounds))))
        rival = min(case.peers or ["treadle"], key=best.get)
        for name in (name for name in names if name not in case.peers and name != rival):
            (seconds, ready), theirs = best[name], best[rival][0]
            if case.group != "drawn" or theirs >= SHORTEST_DRAWN:
                results.append((case.name, name, rival, theirs / seconds))
            print(
                f"  {case.name:38} {name:9}{duration(seconds):>9} {least / seconds:4.0%} of {limit:9} "
                f"ready in {ready:4.1f} s  {rival:>11} {duration(theirs):>9}   {theirs / seconds:.2f}×",
                flush=True,
            )
    for name in dict.fromkeys(name for _, name, _, _ in results):
        if ratios := [ratio for _, own, _, ratio in results if own == name]:
            mean, losses = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
            print(
                f"  {name}: geometric mean {mean:.2f}×, lowest {min(ratios):.2f}×, {losses} of {len(ratios)} under 1×"
            )
    return results


def main():
    groups = [*dict.fromkeys(case.group for case in CASES), "drawn", *OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(groups)}; all by default")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose names match")
    parser.add_argument("--tune", nargs="?", const="10", metavar="SECONDS", help="also race what tuning finds")
    parser.add_argument("--seed", type=int, default=0, help="that of the first drawn case; the others follow on")
    parser.add_argument("--count", type=int, default=200, help="how many cases to draw")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios as an image")
    add_variants(parser)
    if sys.argv[1:2] == ["gpu"]:
        sys.exit(subprocess.call([sys.executable, str(Path(__file__).with_name("gpu.py")), *sys.argv[2:]]))
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()}")
    contenders, results, os.environ["TUNING_SECONDS"] = {}, [], options.tune or ""
    listed = [*CASES, *map(drawn_case, range(options.seed, options.seed + options.count))]
    try:
        for group in options.groups or groups:
            print(group)
            if group in OTHERS:
                OTHERS[group](min(options.rounds, 3))
            else:
                cases = [case for case in listed if case.group == group and re.search(options.only, case.name)]
                results += race(cases, options, contenders)
        print(f"measured peak: {limits.operations('float32') / 1e9:.0f} GFLOP/s")
        if options.chart:
            chart.draw(results, options.chart)
    finally:
        for contender in contenders.values():
            contender.process.send_signal(signal.SIGCONT)
            contender.process.stdin.close()
            contender.process.wait()


if __name__ == "__main__":
    main()
