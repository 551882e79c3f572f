"""One contender, in a process of its own. It answers each case name on its input with a time."""

import json
import sys
import time

from cases import CASES, calling

import treadle
from treadle.reference.check import Checker, random_inputs
from treadle.runtime.module import time_calls

SECONDS_A_ROUND = 0.06


def prepare(contender, case):
    """The call to time, after its answer has been checked."""
    tensors, calls = case.define(), []
    if contender in case.peers:
        bind = case.peers[contender]
    else:
        bind = case.variants[contender]() if contender in case.variants else calling(treadle.compile(tensors))

    def run(*args):
        calls.append(bind(*args))
        calls[0]()

    Checker(tensors, random_inputs(tensors)).check(run)
    return calls[0]


def main(contender):
    name, call = None, None
    for line in sys.stdin:
        if json.loads(line) != name:
            name = json.loads(line)
            call = prepare(contender, next(case for case in CASES if case.name == name))
        best, deadline = float("inf"), time.perf_counter() + SECONDS_A_ROUND
        while time.perf_counter() < deadline:
            best = min(best, time_calls(call, 1, 3, 1).min)
        print(best, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
