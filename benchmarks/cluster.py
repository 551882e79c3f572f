"""The driver's cost for each trial on a cluster, and how busy it keeps the nodes.

The search, the log and the dealing out of jobs are real. The nodes are simulated: each has one CPU, takes 0.15 s to
build and 0.05 s to time, and answers with a random speed. Every job and answer is pickled, and each call also burns
the CPU time that one call of a real Ray actor is measured to cost the driver.
"""

import os
import pickle
import random
import tempfile
import time
from pathlib import Path

from matmuls import matmul

from treadle.kernel.request import spec_of
from treadle.tuning.cluster.connection import Seat
from treadle.tuning.cluster.node import Hardware, release
from treadle.tuning.cluster.queue import ClusterQueue
from treadle.tuning.loop import Allocation, Budget, explore
from treadle.tuning.session import Session
from treadle.tuning.workers import jobs
from treadle.tuning.workers.answers import Answer

SECONDS, WARM_UP, DURATIONS = 12, 3, {jobs.build: 0.15, jobs.race: 0.05}


class Echo:
    def answer(self, value):
        return value


def ray_call_seconds(payload):
    """The driver's CPU time, on all its threads, to send a call, wait for it and fetch its answer."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")  # loopback only
    import ray

    ray.init("local", num_cpus=1, include_dashboard=False, logging_level="error")
    actor = ray.remote(Echo).remote()
    ray.get(actor.answer.remote(None))
    began = time.process_time()
    for _ in range(500):
        ray.get(ray.wait([actor.answer.remote(payload)])[0])
    spent = time.process_time() - began
    ray.shutdown()
    return spent / 500


class SimulatedNodes:
    """It stands in for `Connection`."""

    def __init__(self, count, machine, code, call_seconds):
        self.count, self.hardware, self.code, self.call_seconds = count, Hardware(machine, 1), code, call_seconds
        self.free, self.calls, self.spans = {}, [], []

    def seats(self, wants_gpus):
        return [Seat(str(at), 0, "simulated", 1, False) for at in range(self.count)]

    def take(self, seat):
        return seat

    def call(self, actor, method, *args):
        until, value, duration = time.thread_time() + self.call_seconds, self.hardware, 0
        while time.thread_time() < until:
            pass
        pickle.dumps(args)
        if method == "run":
            duration = DURATIONS[args[0]]
            timing = 0.001, [1, random.lognormvariate(0.05, 0.05)]
            value = [Answer(self.code if args[0] is jobs.build else timing, None, "", duration)]
        begin = max(time.perf_counter(), self.free.get(actor, 0))
        self.free[actor] = begin + duration
        self.spans.append((begin, begin + duration))
        self.calls.append(pickle.dumps(release() if method == "release" else value))
        return len(self.calls) - 1

    def wait(self, calls, seconds):
        time.sleep(max(0, min(seconds, min(self.spans[call][1] for call in calls) - time.perf_counter())))
        return [call for call in calls if self.spans[call][1] <= time.perf_counter()]

    def result(self, call):
        return pickle.loads(self.calls[call])

    def leave(self, actor=None):
        pass

    close = leave


def simulate(spec, nodes):
    queue = ClusterQueue("simulated", spec.target, 1)
    queue.connect, marks = lambda: nodes, []

    def note():
        marks.append((time.perf_counter(), time.thread_time()))

    with queue, tempfile.TemporaryDirectory() as folder:
        explore([Session(spec, queue, Path(folder, "log"), 0, note)], Allocation(1), queue, Budget(SECONDS))
    steady = [mark for mark in marks if marks[0][0] + WARM_UP <= mark[0] <= marks[-1][0] - 1]
    (begin, used), (end, spent) = steady[0], steady[-1]
    busy = sum(max(0, min(end, b) - max(begin, a)) for a, b in nodes.spans) / (end - begin) / nodes.count
    print(
        f"  {nodes.count:3} simulated nodes: {(len(steady) - 1) / (end - begin):5.1f} trials/s, "
        f"{(spent - used) / (len(steady) - 1) * 1e3:4.1f} ms of the driver for each, nodes {busy:4.0%} busy",
        flush=True,
    )


def report(rounds=1):
    spec, _ = spec_of(matmul(1024, 1024, 1024), "llvm -num-cores=1")
    code = jobs.build(spec, ())
    call_seconds = ray_call_seconds(code)
    print(f"  one call of a real Ray actor costs the driver {call_seconds * 1e3:.2f} ms")
    for count in (1, 4, 16, 64):
        simulate(spec, SimulatedNodes(count, spec.target.machine, code, call_seconds))


if __name__ == "__main__":
    report()
