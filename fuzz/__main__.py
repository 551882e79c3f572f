"""Compares Treadle with NumPy on random computations and schedules. The exit status is 1 if any case fails."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from fuzz import runner
from fuzz.backends import BACKENDS
from fuzz.case import Outcome
from fuzz.kinds import kinds


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="the first case's seed; the others follow on")
    add("--cases", type=int, help="how many to run (1000, unless --seconds is given)")
    add("--seconds", type=float, help="start no case after this time")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--only", nargs="+", default=(), choices=list(kinds()), help="kinds of case")
    add("--backends", nargs="+", default=(), choices=BACKENDS)
    add("--first", action="store_true", help="stop at the first failure")
    add("--patience", type=float, default=60, help="seconds after which a case counts as a hang")
    add("--shrink", type=float, default=10, help="seconds to spend on shrinking each failure")
    add("--scripts", type=int, default=2, help="how many failures of each cause to write as scripts")
    add("--reasons", type=int, default=8, help="how many of the commonest refusals to list")
    add("--out", type=Path, default=Path("fuzz-failures"), help="the folder for the scripts")
    options = parser.parse_args()
    count = options.cases if options.cases is not None else sys.maxsize if options.seconds else 1000

    def watch(outcome: Outcome) -> bool:
        if outcome.failure is not None:
            print(f"seed {outcome.case.seed} ({outcome.case.kind}): {outcome.failure.cause}", file=sys.stderr)
        return outcome.failure is None or not options.first

    with tempfile.TemporaryDirectory(prefix="fuzz-") as cache:
        os.environ["TREADLE_CACHE_DIR"] = cache
        cases = runner.plan(range(options.seed, options.seed + count), options.only, options.backends)
        report = runner.run(cases, options.jobs, options.seconds or float("inf"), options.patience, watch)
        print(report.summary(options.reasons), flush=True)
        for outcomes in report.failures.values():
            for outcome in outcomes[: options.scripts]:
                print("wrote", runner.write_script(outcome, options.out, options.shrink, options.patience), flush=True)
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())
