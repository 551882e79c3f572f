"""Deals a search's jobs out to the nodes of a cluster.

Any node builds. Only nodes of one kind of hardware, which matches the target, time. Each has its next call
waiting, so that it need not wait for the driver. Answers count only here, when a call returns: the jobs of a node
that is lost go back in the queue, so each is answered once.
"""

from __future__ import annotations

import collections
import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from treadle.errors import TreadleError
from treadle.planner.spec import Spec
from treadle.target import Target
from treadle.target.cpus import ARM_CPUS, X86_CPUS, architecture, needed_features
from treadle.tuning.cluster.connection import Connection, Lost, Seat
from treadle.tuning.cluster.node import Hardware, release
from treadle.tuning.workers.answers import Answer, Failure
from treadle.tuning.workers.queue import Job, Queue

#: The calls that a node may have under way, and the trials that are kept going for each of its CPUs.
CALLS_A_NODE, TRIALS_A_CPU = 3, 4
#: How often the list of nodes is read, and how long a search waits, from its start or later, for one that can time.
SURVEY_SECONDS, PATIENCE = 1.0, 25.0
#: A job that has been under way on this many lost nodes is taken for the cause. A seat is tried as often.
MAX_LOSSES = 3


@dataclass(eq=False)
class _Node:
    seat: Seat
    actor: Any
    hardware: Hardware | None = None
    calls: set[Any] = field(default_factory=set)


class _Call(NamedTuple):
    node: _Node
    method: str
    jobs: list[Job]
    #: When the node counts as hung.
    due: float


class ClusterQueue(Queue):
    def __init__(self, address: str, target: Target, threads: int) -> None:
        super().__init__(1)
        self.address, self.target, self.threads = address, target, threads
        self.nodes: dict[Seat, _Node] = {}
        self.calls: dict[Any, _Call] = {}
        #: The hardware that times; why each seat that has been given up was; and how often each seat or job was lost.
        self.kind: Hardware | None = None
        self.reasons: dict[Seat, str] = {}
        self.losses: collections.Counter[Any] = collections.Counter()
        self.surveyed, self.last_manned = 0.0, time.perf_counter()

    def connect(self) -> Connection:
        return Connection(self.address)

    def __enter__(self) -> Self:
        self.last_manned, self.link = time.perf_counter(), self.connect()
        try:
            while self.kind is None:
                self._pump(SURVEY_SECONDS / 4)
                kinds = collections.Counter(node.hardware for node in self.nodes.values() if self._suits(node.hardware))
                has_heard_all = all(node.hardware for node in self.nodes.values())
                if kinds and (has_heard_all or time.perf_counter() > self.last_manned + PATIENCE / 2):
                    ((self.kind, _),) = kinds.most_common(1)
                    self.hardware, self.last_manned = f" on {self.kind}", time.perf_counter()
                self._require_timers(is_final=has_heard_all and bool(self.nodes or self.reasons))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        for node in self.nodes.values():
            self.link.leave(node.actor)
        self.link.close()

    def _suits(self, hardware: Hardware | None) -> bool:
        if hardware is None or self.target.gpu is not None:
            return hardware is not None and self.target.gpu is not None and hardware.arch == self.target.gpu.arch
        wanted, own = self.target.machine, hardware.machine
        is_same = (architecture(own.triple), own.cpu) == (architecture(wanted.triple), wanted.cpu)
        lacks = any(f"-{name}" in own.features.split(",") for name in needed_features(wanted))
        return is_same and not lacks and hardware.cpus >= self.threads

    def _timers(self) -> list[_Node]:
        return [node for node in self.nodes.values() if self.kind is not None and node.hardware == self.kind]

    def _require_timers(self, is_final: bool = False) -> None:
        if self._timers():
            self.last_manned = time.perf_counter()
        elif is_final or time.perf_counter() > self.last_manned + PATIENCE:
            gpu, cpu = self.target.gpu, f"{self.target.machine.cpu} with {self.threads} CPUs or more"
            wanted = self.kind or (gpu.arch if gpu else cpu)
            states = {
                **self.reasons,
                **{s: str(n.hardware or "busy, or still starting") for s, n in self.nodes.items()},
            }
            listed = "".join(f"\n  {seat.host}: {state}" for seat, state in states.items()) or " none with CPUs"
            raise TreadleError(
                f"no node of the cluster at {self.address} can time kernels for {wanted}"
                '. Add one, or name the nodes\' hardware in the target, as in "llvm -mcpu=znver4 -num-cores=16" or '
                f'"cuda -arch=sm_90". Its nodes are:{listed}'
            )

    def _ask(self, node: _Node, method: str, jobs: list[Job], *args: Any) -> None:
        ahead = max((self.calls[call].due for call in node.calls), default=time.perf_counter() + 4 * PATIENCE)
        due = ahead + sum(job.timeout for job in jobs) if jobs else float("inf")  # a busy seat is waited for
        node.calls.add(call := self.link.call(node.actor, method, *args))
        self.calls[call] = _Call(node, method, jobs, due)

    def _survey(self) -> None:
        """Take the seats that are new, and give up those that are gone or hung."""
        self.surveyed, seats = time.perf_counter(), self.link.seats(self.target.gpu is not None)
        for node in list(self.nodes.values()):
            if node.seat not in seats or any(self.calls[call].due < self.surveyed for call in node.calls):
                self._drop(node, "lost")
        for seat in seats:
            if seat not in self.nodes and self.losses[seat] < MAX_LOSSES:
                self.nodes[seat] = _Node(seat, self.link.take(seat))
                self._ask(self.nodes[seat], "release", [])

    def _drop(self, node: _Node, reason: str) -> None:
        self.link.leave(self.nodes.pop(node.seat).actor)
        self.reasons[node.seat] = reason
        self.losses[node.seat] += 1 if node.hardware else MAX_LOSSES
        for job in [job for call in node.calls for job in self.calls.pop(call).jobs]:
            self.losses[job.then] += 1
            if self.losses[job.then] < MAX_LOSSES:
                self.line_for(job).appendleft(job)
            else:
                job.then(Answer(None, Failure.CRASH, f"{MAX_LOSSES} nodes were lost while they had it: {reason}", 0))

    def _deal(self) -> None:
        ready = [node for node in self.nodes.values() if node.hardware is not None]
        self.width = sum(node.seat.cpus for node in ready) or 1
        for load in range(CALLS_A_NODE):
            for node in (node for node in ready if len(node.calls) == load):
                if self.timings and node.hardware == self.kind:
                    jobs = [self.timings.popleft()]
                else:
                    jobs = [self.builds.popleft() for _ in range(min(len(self.builds), node.seat.cpus))]
                if jobs:
                    self._ask(node, "run", jobs, jobs[0].function, [j.args for j in jobs], max(j.timeout for j in jobs))

    def _pump(self, seconds: float) -> None:
        if time.perf_counter() > self.surveyed + SURVEY_SECONDS:
            self._survey()
        self._deal()
        if not self.calls:
            time.sleep(seconds)
            return
        for call in self.link.wait(list(self.calls), seconds):
            if call in self.calls:
                self._receive(call)
                self._deal()

    def _receive(self, call: Any) -> None:
        node, method, jobs, _ = self.calls[call]
        try:
            value = self.link.result(call)
        except Lost as error:
            return self._drop(node, f"lost: {error}" if node.hardware else f"Treadle did not start there: {error}")
        del self.calls[call]
        node.calls.remove(call)
        if method == "hardware":
            node.hardware = value
        elif method == "run":
            for job, answer in zip(jobs, value):
                job.then(answer)
        elif value == release():
            self._ask(node, "hardware", [])
        else:
            self._drop(node, "it has another version of Treadle or of llvmlite; install the same on every node")

    @property
    def pending(self) -> int:
        return super().pending + sum(len(call.jobs) for call in self.calls.values())

    @property
    def room(self) -> int:
        """Trials start a few at a time: that shares the cost of proposing, and keeps no node waiting for long."""
        wanted = TRIALS_A_CPU * min(self.width, 8 * max(len(self._timers()), 1))
        return min(free, 16) if (free := wanted - self.pending) >= min(wanted // 4, 8) else 0

    def seconds_a_trial(self, build: float, timing: float) -> float:
        return build / self.width + timing / max(len(self._timers()), 1)

    def portable(self, spec: Spec) -> Spec:
        """With the target's CPU spelled out, since "this computer" is another on each node."""
        if spec.gpu is not None:
            return spec
        machine = spec.machine
        cpu = machine.cpu if machine.cpu in (*X86_CPUS, *ARM_CPUS) else "generic"
        spelled = Target({"kind": "llvm", "mtriple": machine.triple, "mcpu": cpu, "mattr": machine.features})
        return replace(spec, target=spelled)

    def cancel(self) -> None:
        super().cancel()
        self.calls = {key: call._replace(jobs=[]) for key, call in self.calls.items()}

    def advance(self, deadline: float | None = None) -> None:
        self._pump(max(0, min(SURVEY_SECONDS, (deadline or float("inf")) - time.perf_counter())))
        self._require_timers()
