"""One contender, in a process of its own. It answers each case name on its input with two times: of a call, and of
getting ready for it."""

import json
import os
import sys
import tempfile
import time
import warnings

import numpy as np
from cases import CASES
from drawn import drawn_case

import treadle
from treadle.reference.check import Checker, random_inputs
from treadle.runtime.timing import time_calls

SECONDS_A_ROUND = 0.06
#: A definition can be more exact than a peer: `mean` adds in float64. This is a share of the largest result.
PEER_SLACK = 1e-5


def own_binder(contender, case, tensors):
    def bind(*args):
        constants = {tensors[at]: args[at] for at in case.constants}
        if contender == "tuned":
            kernel = treadle.tune(
                tensors, constants=constants, seconds=float(os.environ["TUNING_SECONDS"]), verbose=False
            )
        else:
            options = {"fast_math": True} if contender == "fast-math" else {}
            kernel = treadle.compile(tensors, constants=constants, **options)
        others = [arg for at, arg in enumerate(args) if at not in case.constants]
        return lambda: kernel(*others)

    return case.variants[contender]() if contender in case.variants else bind


def prepare(contender, case):
    """The calls to time, after their answers have been checked, and how long making them took."""
    tensors, calls, took = case.define(), [], []
    checker = Checker(tensors, random_inputs(tensors))
    if contender in case.peers:
        checker.expected = [x._replace(error=x.error + PEER_SLACK * np.abs(x.value).max()) for x in checker.expected]

    def run(*args, number=0):
        if not calls:
            began = time.perf_counter()
            made = (case.peers.get(contender) or own_binder(contender, case, tensors))(*args)
            calls.extend(made if isinstance(made, list) else [made])
            took.append(time.perf_counter() - began)
        if hasattr(result := calls[number](), "shape"):
            args[-1][...] = np.asarray(result)

    checker.check(run)
    for number in range(1, len(calls)):
        checker.check(lambda *args: run(*args, number=number))
    return calls, took[0]


def main(contender):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not be taken for an answer
    warnings.simplefilter("ignore")
    name = None
    for line in sys.stdin:
        if json.loads(line) != name:
            name = json.loads(line)
            case = next((case for case in CASES if case.name == name), None) or drawn_case(int(name.split()[0][1:]))
            calls, took = prepare(contender, case)
        best = float("inf")
        for call in calls:
            deadline = time.perf_counter() + SECONDS_A_ROUND
            while time.perf_counter() < deadline:
                best = min(best, time_calls(call, 1, 3, 1).min)
        print(best, took, file=answers, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        main(sys.argv[1])
