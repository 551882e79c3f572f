"""Building and timing candidates."""

from __future__ import annotations

import enum
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.workers.jobs import Code
from treadle.auto_scheduler.workers.pool import Answer
from treadle.auto_scheduler.workers.queue import Queue
from treadle.errors import ArgumentError
from treadle.target.machine import usable_cpus

__all__ = [
    "BuildResult", "LocalBuilder", "LocalRPCMeasureContext", "LocalRunner", "MeasureErrorNo", "MeasureInput",
    "MeasureResult", "PythonBasedMeasureCallback", "WrongAnswerWarning", "recover_measure_input",
]  # fmt: skip

FAILED_COST = 1e10


class MeasureErrorNo(enum.IntEnum):
    NO_ERROR = 0
    INSTANTIATION_ERROR = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME_DEVICE = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8


class WrongAnswerWarning(RuntimeWarning):
    """A candidate compiled, ran, and gave other numbers than its definition. It is never returned."""


class MeasureInput:
    """A task and a state. `notes` is what the search wants kept with the record."""

    def __init__(self, task: Any, state: State | StateObject, notes: dict[str, Any] | None = None) -> None:
        self.task, self.notes = task, notes or {}
        self.state = state.state_object if isinstance(state, State) else state


class MeasureResult:
    """`costs` are seconds for one call; `all_cost` is the time that building and running took."""

    def __init__(
        self, costs: Sequence[Any], error_no: int, error_msg: str | None, all_cost: float, timestamp: float
    ) -> None:
        self.costs = [ir.FloatImm("float64", float(cost)) for cost in costs]
        self.error_no, self.error_msg = int(error_no), error_msg or ""
        self.all_cost, self.timestamp = all_cost, timestamp

    @property
    def seconds(self) -> float | None:
        """The mean cost, or None for a failure."""
        return None if self.error_no or not self.costs else statistics.fmean(map(float, self.costs))

    def __repr__(self) -> str:
        if self.error_no:
            return f"MeasureResult(error_no: {self.error_no}, error_msg: {self.error_msg})"
        costs = ", ".join(f"{cost.value:.4g}" for cost in self.costs)
        spent = f"all_cost: {self.all_cost:.2f}, timestamp: {int(self.timestamp)}"
        return f"MeasureResult(cost: [{costs}], error_no: 0, {spent})"


@dataclass
class BuildResult:
    """The code stays in memory, so `filename` is empty."""

    filename: str
    args: Sequence[Any]
    error_no: int
    error_msg: str
    time_cost: float
    code: Code | None = None

    def as_failure(self) -> MeasureResult:
        return MeasureResult([FAILED_COST], self.error_no, self.error_msg, self.time_cost, time.time())


def result_of(answer: Answer, costs: Sequence[float], built: BuildResult) -> MeasureResult:
    """The result of a timing job. A wrong answer is also warned of, since it is a bug in the compiler."""
    codes = {
        "": MeasureErrorNo.NO_ERROR,
        "timeout": MeasureErrorNo.RUN_TIMEOUT,
        "WrongResult": MeasureErrorNo.WRONG_ANSWER,
    }
    code = codes.get(answer.failure, MeasureErrorNo.RUNTIME_DEVICE)
    if code == MeasureErrorNo.WRONG_ANSWER:
        warnings.warn(
            f"a candidate gave a WRONG ANSWER and is ruled out: {answer.message.splitlines()[-1]}",
            WrongAnswerWarning,
            2,
        )
    return MeasureResult(
        [FAILED_COST] if code else costs, code, answer.message, built.time_cost + answer.seconds, time.time()
    )


def built_from(inp: MeasureInput, answer: Answer) -> BuildResult:
    codes = {"": 0, "ReplayFailed": MeasureErrorNo.INSTANTIATION_ERROR, "timeout": MeasureErrorNo.BUILD_TIMEOUT}
    code = codes.get(answer.failure, MeasureErrorNo.COMPILE_HOST)
    return BuildResult("", inp.task.compute_dag.tensors, code, answer.message, answer.seconds, answer.value)


#: Where the jobs for some inputs run.
QueueFor = Callable[[Sequence[MeasureInput]], Queue]


def _timing_here(inputs: Sequence[MeasureInput]) -> Queue:
    for inp in inputs:
        inp.task.require_device()
    return Queue()


class LocalBuilder:
    def __init__(self, timeout: float = 15, n_parallel: int | None = None, build_func: str = "default") -> None:
        if build_func != "default":
            raise ArgumentError(f'kernels are built in process, so build_func must be "default", got {build_func!r}')
        self.timeout, self.n_parallel = timeout, n_parallel or usable_cpus()
        self.queue_for: QueueFor = lambda _: Queue(self.n_parallel)

    def build(
        self, measure_inputs: Sequence[MeasureInput], verbose: int = 1, deadline: float | None = None
    ) -> list[BuildResult]:
        """One result for each input, or only for the first few if the `deadline` comes."""
        queue = self.queue_for(measure_inputs)
        jobs = [(queue.portable(inp.task.workload()), inp.state.transform_steps) for inp in measure_inputs]
        return list(map(built_from, measure_inputs, queue.map("build", jobs, self.timeout, deadline)))


@dataclass
class LocalRunner:
    """Times kernels one at a time, after checking each against its definition."""

    timeout: float = 10
    number: int = 3
    repeat: int = 1
    min_repeat_ms: float = 100
    cooldown_interval: float = 0.0
    enable_cpu_cache_flush: bool = False

    def __post_init__(self) -> None:
        self.queue_for: QueueFor = _timing_here
        self.is_local = True
        if self.enable_cpu_cache_flush:
            self.number, self.min_repeat_ms = 1, 0

    def run(
        self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[BuildResult], verbose: int = 1
    ) -> list[MeasureResult]:
        sound = [(inp, built) for inp, built in zip(measure_inputs, build_results) if not built.error_no]
        queue = self.queue_for([inp for inp, _ in sound])
        timing = self.number, self.repeat, self.min_repeat_ms, self.enable_cpu_cache_flush, self.cooldown_interval
        jobs = [(queue.portable(inp.task.workload()), b.code, inp.task.given_inputs(), *timing) for inp, b in sound]
        answers = iter(queue.map("run", jobs, self.timeout + self.cooldown_interval))
        return [
            built.as_failure() if built.error_no else result_of(answer := next(answers), answer.value, built)
            for built in build_results
        ]


class LocalRPCMeasureContext:
    """Classic programs used this to isolate measurements, which every runner here does."""

    def __init__(self, priority: int = 1, n_parallel: int = 1, *runner_args: Any, **runner_options: Any) -> None:
        self.runner = LocalRunner(
            *runner_args, **{**({} if len(runner_args) > 3 else {"min_repeat_ms": 0}), **runner_options}
        )


class PythonBasedMeasureCallback:
    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Called with each batch of measurements."""
        raise NotImplementedError


def recover_measure_input(inp: MeasureInput, rebuild_state: bool = False) -> MeasureInput:
    """An input read from a log, with its DAG made again from the registered workload."""
    task = inp.task.with_dag(ComputeDAG(inp.task.workload_key))
    return MeasureInput(
        task, task.compute_dag.infer_bound_from_state(inp.state) if rebuild_state else inp.state, inp.notes
    )
