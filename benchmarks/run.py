"""Times Treadle beside its peers: `python benchmarks/run.py [GROUP ...]`.

Each contender has its own process on the same cores. They take turns, and those that wait are stopped, so
that their spinning threads disturb nobody. The best time counts, and every answer is checked first.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import primitives
import startup
import tuning
from cases import CASES

from treadle.auto_scheduler import ComputeDAG
from treadle.cli.report import duration
from treadle.kernel.peak import peak_flops

#: Groups that are no race between kernels.
OTHERS = {
    "startup": startup.report,
    "primitives": primitives.report,
    "tuning": tuning.report,
    "tuning-memory": tuning.report_memory,
}


class Contender:
    def __init__(self, name):
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), name]
        self.name, self.process = (
            name,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True),
        )

    def time(self, case):
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(case.name), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.name} failed on {case.name}")
        self.process.send_signal(signal.SIGSTOP)
        return float(answer)


def race(cases, rounds, contenders, peak):
    ratios = {}
    for case in cases:
        names = ["treadle", *case.peers, *case.variants]
        contenders.update((name, Contender(name)) for name in names if name not in contenders)
        times = dict(
            zip(names, map(min, zip(*([contenders[name].time(case) for name in names] for _ in range(rounds)))))
        )
        rival = min(case.peers or ["treadle"], key=times.get)
        for name in (name for name in names if name not in case.peers and name != rival):
            rate = ComputeDAG(case.define()).flop_ct / times[name]
            ratios.setdefault((name, "its peers" if case.peers else rival), []).append(times[rival] / times[name])
            print(
                f"  {case.name:28} {name:9}{duration(times[name]):>10} {rate / 1e9:6.1f} GFLOP/s "
                f"{rate / peak:4.0%} of peak"
                f"   {rival} {duration(times[rival]):>9}   {times[rival] / times[name]:.2f}×",
                flush=True,
            )
    for (name, rival), found in ratios.items():
        print(
            f"  {name} against {rival}: "
            f"geometric mean {statistics.geometric_mean(found):.2f}×, lowest {min(found):.2f}×"
        )


def main():
    groups = [*dict.fromkeys(case.group for case in CASES), *OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(groups)}; all by default")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()}")
    peak, contenders = max(peak_flops() for _ in range(5)), {}
    print(f"measured peak: {peak / 1e9:.0f} GFLOP/s")
    try:
        for group in options.groups or groups:
            print(group)
            if group in OTHERS:
                OTHERS[group](min(options.rounds, 3))
            else:
                race([case for case in CASES if case.group == group], options.rounds, contenders, peak)
    finally:
        for contender in contenders.values():
            contender.process.kill()


if __name__ == "__main__":
    main()
