"""Tuning logs: one JSON object a line, in the classic layout with a version and notes of our own."""

from __future__ import annotations

import dataclasses
import enum
import fcntl
import itertools
import json
import math
import os
import statistics
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from treadle.errors import ArgumentError, TreadleError
from treadle.ir.limits import MAX_LINE_LENGTH
from treadle.planner.steps import Step
from treadle.runtime.files import AnyPath
from treadle.runtime.native import get_num_threads
from treadle.target import Target
from treadle.tuning.workers.answers import Answer, Failure

VERSION = "treadle-1"
FAILED_COST = 1e10


class ErrorNo(enum.IntEnum):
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


def build_error(answer: Answer) -> ErrorNo:
    known = {
        None: ErrorNo.NO_ERROR,
        Failure.BAD_STEPS: ErrorNo.INSTANTIATION_ERROR,
        Failure.TIMEOUT: ErrorNo.BUILD_TIMEOUT,
    }
    return known.get(answer.failure, ErrorNo.COMPILE_HOST)


def run_error(answer: Answer) -> ErrorNo:
    """A wrong answer is also warned of, since it is a bug in the compiler."""
    if answer.failure is Failure.WRONG_RESULT:
        problem = answer.message.splitlines()[-1]
        warnings.warn(f"a candidate gave a WRONG ANSWER and is ruled out: {problem}", WrongAnswerWarning, 2)
        return ErrorNo.WRONG_ANSWER
    return {None: ErrorNo.NO_ERROR, Failure.TIMEOUT: ErrorNo.RUN_TIMEOUT}.get(answer.failure, ErrorNo.RUNTIME_DEVICE)


def default_hardware(target: Target) -> tuple[int, ...]:
    """The eight numbers by which a log describes the hardware."""
    if "gpu" not in target.keys:
        return target.attrs.get("num-cores") or get_num_threads(), 64, 64, 0, 0, 0, 0, 0
    shared, warp = target.attrs.get("max_shared_memory_per_block", 49152), target.thread_warp_size
    return -1, 16, 64, shared, 2**31 - 1, target.max_num_threads, warp // 4, warp


@dataclasses.dataclass
class Record:
    """One measurement. `costs` are seconds for one call, and `spent` those that building and running took."""

    workload_key: str
    target: Target
    steps: Sequence[Step]
    costs: Sequence[float]
    error_no: int = 0
    message: str = ""
    spent: float = 0
    timestamp: float = dataclasses.field(default_factory=time.time)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: What only classic tasks set.
    hardware: Sequence[int] = ()
    layout_option: int = 0
    input_names: Sequence[str] = ()

    @property
    def seconds(self) -> float | None:
        """The mean cost, or None for a failure."""
        return None if self.error_no or not self.costs else statistics.fmean(self.costs)

    @property
    def group(self) -> tuple[str, str, str]:
        """Records are comparable if they agree in workload, target and machine."""
        return self.workload_key, str(self.target), str(self.notes.get("machine", ""))

    def to_line(self) -> str:
        hardware, host = self.hardware or default_hardware(self.target), str(self.target.host or "")
        task = [self.workload_key, str(self.target), hardware, host, self.layout_option, self.input_names]
        record = {
            "i": [task, [[], [step.to_record() for step in self.steps]]],
            "r": [self.costs, self.error_no, self.spent, int(self.timestamp)],
            "v": VERSION,
            **{key: value for key, value in (("notes", self.notes), ("error", self.message)) if value},
        }
        return json.dumps(record) + "\n"


def parse_line(line: str) -> Record:
    if len(line) > MAX_LINE_LENGTH:
        raise ArgumentError(f"the record is longer than {MAX_LINE_LENGTH} characters, which is the limit")
    try:
        data = json.loads(line)
        if str(version := data.get("v", "")).startswith("treadle") and version != VERSION:
            raise ValueError(f"it has the version {version}, and this release reads {VERSION}")
        ((key, target, *rest), (_, steps)), (costs, error_no, spent, timestamp) = data["i"], data["r"]
        defaults: list[Any] = [None, "", 0, ()]
        hardware, host, layout, names = rest + defaults[len(rest) :]
        notes, message = data.get("notes", {}), str(data.get("error", ""))
        if not isinstance(key, str) or not isinstance(notes, dict) or not all(cost > 0 for cost in costs):
            raise ValueError("its key, notes or costs have the wrong form")
        if not math.isfinite(math.fsum([*costs, float(spent), float(timestamp)])):
            raise ValueError("its times are not finite")
        if len(hardware := list(map(int, hardware or ()))) not in (0, 8):
            raise ValueError("its hardware does not have eight numbers")
        result = list(map(float, costs)), int(error_no), message, float(spent), float(timestamp)
        steps, target = list(map(Step.from_record, steps)), Target(target, host or None)
        return Record(key, target, steps, *result, notes, hardware, int(layout), list(names))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise ArgumentError(f"not a tuning record ({type(error).__name__}: {error})") from None


def append_records(filename: AnyPath, records: Iterable[Record]) -> None:
    """Writers take turns, and a line that a killed one left unfinished is ended first."""
    path, text = Path(filename), "".join(record.to_line() for record in records)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            size = os.fstat(log.fileno()).st_size
            if size > 0 and os.pread(log.fileno(), 1, size - 1) != b"\n":
                text = "\n" + text
            log.write(text.encode())
    except OSError as error:
        raise TreadleError(f"cannot write the log {path}: {error.strerror}") from None


def _lines(log: TextIO) -> Iterator[str]:
    """Of a line that is too long, only enough to show that it is."""
    while line := log.readline(MAX_LINE_LENGTH + 1):
        yield line
        while line and not line.endswith("\n"):
            line = log.readline(MAX_LINE_LENGTH)


def read_records(filename: AnyPath) -> Iterator[Record]:
    """A line that is no record is skipped, with a warning that gives its number."""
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
                record = parse_line(line)
            except ArgumentError as error:
                warnings.warn(f"{filename}: line {number} is skipped: {error}", stacklevel=2)
            else:
                yield record


def require_log(filename: AnyPath) -> None:
    if not os.path.exists(filename):
        raise TreadleError(f"the log {filename} does not exist; tune first, or check the path")


def best_of_each(records: Iterable[Record]) -> list[Record]:
    best: dict[tuple[str, str, str], Record] = {}
    for record in records:
        if record.seconds is not None and record.seconds < (best.setdefault(record.group, record).seconds or 0):
            best[record.group] = record
    return list(best.values())


def distill(in_file: AnyPath, out_file: AnyPath) -> None:
    """Write the best record of each workload and target, counting those that `out_file` has already."""
    require_log(in_file)
    out = Path(out_file)
    draft = out.with_name(f"{out.name}.{os.getpid()}")
    append_records(
        draft, best_of_each(itertools.chain(read_records(in_file), read_records(out) if out.exists() else ()))
    )
    draft.replace(out)
