"""Building and timing candidates."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import ir
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.errors import ArgumentError
from treadle.target.machine import usable_cpus
from treadle.tuning.log import FAILED_COST, WrongAnswerWarning, build_error, run_error
from treadle.tuning.log import ErrorNo as MeasureErrorNo
from treadle.tuning.queues import require_device
from treadle.tuning.workers import jobs
from treadle.tuning.workers.answers import Answer
from treadle.tuning.workers.jobs import Code
from treadle.tuning.workers.queue import Queue

__all__ = [
    "BuildResult", "LocalBuilder", "LocalRPCMeasureContext", "LocalRunner", "MeasureErrorNo", "MeasureInput",
    "MeasureResult", "PythonBasedMeasureCallback", "WrongAnswerWarning", "recover_measure_input",
]  # fmt: skip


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


def _result_of(built: BuildResult, answer: Answer | None) -> MeasureResult:
    if answer is None:
        return MeasureResult([FAILED_COST], built.error_no, built.error_msg, built.time_cost, time.time())
    code, spent = run_error(answer), built.time_cost + answer.seconds
    return MeasureResult([FAILED_COST] if code else answer.value, code, answer.message, spent, time.time())


#: Where the jobs for some inputs run.
QueueFor = Callable[[Sequence[MeasureInput]], Queue]


def _timing_here(inputs: Sequence[MeasureInput]) -> Queue:
    for inp in inputs:
        require_device(inp.task.target)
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
        calls = [(queue.portable(inp.task.spec()), inp.state.transform_steps) for inp in measure_inputs]
        return [
            BuildResult("", inp.task.compute_dag.tensors, build_error(own), own.message, own.seconds, own.value)
            for inp, own in zip(measure_inputs, queue.map(jobs.build, calls, self.timeout, deadline))
        ]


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
        calls = [(queue.portable(inp.task.spec()), b.code, inp.task.given_inputs(), *timing) for inp, b in sound]
        answers = iter(queue.map(jobs.run, calls, self.timeout + self.cooldown_interval))
        return [_result_of(built, None if built.error_no else next(answers)) for built in build_results]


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
