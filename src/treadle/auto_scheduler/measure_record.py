"""Tuning logs, as pairs of a `MeasureInput` and a `MeasureResult`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from treadle.auto_scheduler.loop_state import StateObject
from treadle.auto_scheduler.measure import MeasureInput, MeasureResult, PythonBasedMeasureCallback
from treadle.auto_scheduler.task import HardwareParams, Task
from treadle.auto_scheduler.utils import calc_workload_dis_factor, decode_workload_key
from treadle.errors import TreadleError
from treadle.target import Target
from treadle.tuning import log

__all__ = [
    "RecordReader", "RecordToFile", "distill_record_file", "dump_record_to_string", "load_best_record",
    "load_record_from_string", "load_records", "save_records",
]  # fmt: skip

Record = tuple[MeasureInput, MeasureResult]


def _to_log(inp: MeasureInput, res: MeasureResult) -> log.Record:
    task, result = inp.task, (list(map(float, res.costs)), res.error_no, res.error_msg, res.all_cost, res.timestamp)
    classic = task.hardware_params.values, int(task.layout_rewrite_option), task.task_input_names
    return log.Record(task.workload_key, task.target, inp.state.transform_steps, *result, inp.notes, *classic)


def _from_log(own: log.Record) -> Record:
    hardware = HardwareParams(*own.hardware, target=own.target)  # type: ignore[misc]
    task = Task(None, own.workload_key, own.target, hardware, own.layout_option, own.input_names)
    result = MeasureResult(own.costs, own.error_no, own.message, own.spent, own.timestamp)
    return MeasureInput(task, StateObject(own.steps), own.notes), result


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    return _to_log(inp, res).to_line()


def load_record_from_string(record: str) -> Record:
    return _from_log(log.parse_line(record))


def save_records(filename: Any, inputs: Iterable[MeasureInput], results: Iterable[MeasureResult]) -> None:
    """Append."""
    log.append_records(filename, map(_to_log, inputs, results))


class RecordToFile(PythonBasedMeasureCallback):
    """Appends every measurement, failures too, to a log."""

    def __init__(self, filename: Any) -> None:
        self.filename = filename

    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        save_records(self.filename, inputs, results)


def load_records(filename: Any) -> Iterator[Record]:
    """Each record of a log. A line that is none is skipped, with a warning that gives its number."""
    yield from map(_from_log, log.read_records(filename))


class RecordReader:
    def __init__(self, filename: Any) -> None:
        self.filename = filename

    def __iter__(self) -> Iterator[Record]:
        return load_records(self.filename)

    def read_lines(
        self, max_lines: int | None = None, skip_lines: int = 0
    ) -> tuple[list[MeasureInput], list[MeasureResult]]:
        records = list(
            itertools.islice(self, skip_lines, None if max_lines is None or max_lines < 0 else skip_lines + max_lines)
        )
        return [inp for inp, _ in records], [result for _, result in records]


def _matching(
    filename: Any, workload_key: str | None, target: Any, include_compatible: bool
) -> Iterator[tuple[float, Record]]:
    """The records for this workload and kind of target, each with the factor that scales its cost."""
    for inp, result in load_records(filename):
        keys = map(decode_workload_key, (workload_key or inp.task.workload_key, inp.task.workload_key))
        factor = calc_workload_dis_factor(*keys)
        if (factor == 1 or (include_compatible and factor < math.inf)) and (
            target is None or Target(target).kind == inp.task.target.kind
        ):
            yield factor, (inp, result)


def _fastest(found: Iterable[tuple[float, Record]]) -> Record | None:
    timed = [(factor * record[1].seconds, record) for factor, record in found if record[1].seconds is not None]
    return min(timed, key=lambda entry: entry[0])[1] if timed else None


def load_best_record(
    filename: Any, workload_key: str | None = None, target: Any = None, include_compatible: bool = False
) -> Any:
    """The record of least mean cost among those that succeeded, or `(None, None)`."""
    return _fastest(_matching(filename, workload_key, target, include_compatible)) or (None, None)


def require_best_record(filename: Any, workload_key: str, include_compatible: bool = False) -> Record:
    log.require_log(filename)
    found = list(_matching(filename, workload_key, None, include_compatible))
    if not found:
        raise TreadleError(f"the log {filename} has no record for the workload {workload_key}; tune it first")
    if (best := _fastest(found)) is None:
        last = found[-1][1][1]
        raise TreadleError(
            f"all {len(found)} records for {workload_key} in {filename} are failures; "
            f"the last: {last.error_msg or last.error_no}"
        )
    return best


def distill_record_file(in_file: Any, out_file: Any) -> None:
    """Write the best record of each workload and target, counting those that `out_file` has already."""
    log.distill(in_file, out_file)
