"""Tuning logs: one JSON object a line, in the classic layout with a version and notes of our own."""

from __future__ import annotations

import fcntl
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from treadle.auto_scheduler.loop_state import StateObject
from treadle.auto_scheduler.measure import MeasureInput, MeasureResult, PythonBasedMeasureCallback
from treadle.auto_scheduler.steps import Step
from treadle.auto_scheduler.task import HardwareParams, Task
from treadle.auto_scheduler.utils import calc_workload_dis_factor, decode_workload_key
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.limits import MAX_LINE_LENGTH
from treadle.target import Target

__all__ = [
    "RecordReader", "RecordToFile", "distill_record_file", "dump_record_to_string", "load_best_record",
    "load_record_from_string", "load_records", "save_records",
]  # fmt: skip

VERSION = "treadle-1"

Record = tuple[MeasureInput, MeasureResult]


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    task = inp.task
    described = [
        *(task.workload_key, str(task.target), task.hardware_params.values, str(task.target_host or "")),
        *(int(task.layout_rewrite_option), task.task_input_names),
    ]
    record = {
        "i": [described, [[], [step.to_record() for step in inp.state.transform_steps]]],
        "r": [list(map(float, res.costs)), res.error_no, res.all_cost, int(res.timestamp)],
        "v": VERSION,
        **{key: value for key, value in (("notes", inp.notes), ("error", res.error_msg)) if value},
    }
    return json.dumps(record) + "\n"


def load_record_from_string(record: str) -> Record:
    if len(record) > MAX_LINE_LENGTH:
        raise ArgumentError(f"the record is longer than {MAX_LINE_LENGTH} characters, which is the limit")
    try:
        data = json.loads(record)
        if str(version := data.get("v", "")).startswith("treadle") and version != VERSION:
            raise ValueError(f"it has the version {version}, and this release reads {VERSION}")
        ((key, target, *rest), (_, steps)), (costs, error_no, all_cost, timestamp) = data["i"], data["r"]
        defaults: list[Any] = [None, "", 0, ()]
        hardware, host, layout, names = rest + defaults[len(rest) :]
        notes, message = data.get("notes", {}), data.get("error", "")
        if not isinstance(key, str) or not isinstance(notes, dict) or not all(cost > 0 for cost in costs):
            raise ValueError("its key, notes or costs have the wrong form")
        if not math.isfinite(math.fsum([*costs, float(all_cost), float(timestamp)])):
            raise ValueError("its times are not finite")
        task = Task(None, key, Target(target, host or None), hardware and HardwareParams(*hardware), int(layout), names)
        result = MeasureResult(costs, error_no, str(message), float(all_cost), float(timestamp))
        return MeasureInput(task, StateObject(list(map(Step.from_record, steps))), notes), result
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise ArgumentError(f"not a tuning record ({type(error).__name__}: {error})") from None


def save_records(filename: Any, inputs: Iterable[MeasureInput], results: Iterable[MeasureResult]) -> None:
    """Append. Writers take turns, and a line that a killed one left unfinished is ended first."""
    path, text = Path(filename), "".join(map(dump_record_to_string, inputs, results))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            size = os.fstat(log.fileno()).st_size
            is_torn = size > 0 and os.pread(log.fileno(), 1, size - 1) != b"\n"
            log.write(b"\n" * is_torn + text.encode())
    except OSError as error:
        raise TreadleError(f"cannot write the log {path}: {error.strerror}") from None


class RecordToFile(PythonBasedMeasureCallback):
    """Appends every measurement, failures too, to a log."""

    def __init__(self, filename: Any) -> None:
        self.filename = filename

    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        save_records(self.filename, inputs, results)


def _lines(log: TextIO) -> Iterator[str]:
    """Of a line that is too long, only enough to show that it is."""
    while line := log.readline(MAX_LINE_LENGTH + 1):
        yield line
        while line and not line.endswith("\n"):
            line = log.readline(MAX_LINE_LENGTH)


def load_records(filename: Any) -> Iterator[Record]:
    """Each record of a log. A line that is none is skipped, with a warning that gives its number."""
    try:
        log = open(filename, encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        warnings.warn(f"the log {filename} does not exist", stacklevel=2)
        return
    except OSError as error:
        raise TreadleError(f"cannot read the log {filename}: {error.strerror}") from None
    with log:
        for number, line in enumerate(_lines(log), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                record = load_record_from_string(line)
            except ArgumentError as error:
                warnings.warn(f"{filename}: line {number} is skipped: {error}", stacklevel=2)
            else:
                yield record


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


def require_log(filename: Any) -> None:
    if not os.path.exists(filename):
        raise TreadleError(f"the log {filename} does not exist; tune first, or check the path")


def require_best_record(filename: Any, workload_key: str, include_compatible: bool = False) -> Record:
    require_log(filename)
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


def group_of(inp: MeasureInput) -> tuple[str, str, str]:
    """Records are comparable if they agree in workload, target and machine."""
    return inp.task.workload_key, str(inp.task.target), str(inp.notes.get("machine", ""))


def best_of_each(records: Iterable[Record]) -> list[Record]:
    groups: dict[Any, list[tuple[float, Record]]] = {}
    for record in records:
        groups.setdefault(group_of(record[0]), []).append((1, record))
    return list(filter(None, map(_fastest, groups.values())))


def distill_record_file(in_file: Any, out_file: Any) -> None:
    """Write the best record of each workload and target, counting those that `out_file` has already."""
    require_log(in_file)
    out = Path(out_file)
    best = best_of_each(itertools.chain(load_records(in_file), load_records(out) if out.exists() else ()))
    draft = out.with_name(f"{out.name}.{os.getpid()}")
    save_records(draft, [inp for inp, _ in best], [result for _, result in best])
    draft.replace(out)
