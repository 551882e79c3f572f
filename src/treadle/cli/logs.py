"""`treadle log`: looking into tuning logs."""

from __future__ import annotations

import collections
import sys
from pathlib import Path
from typing import Annotated

import typer

from treadle.auto_scheduler import measure_record as records
from treadle.auto_scheduler.measure import MeasureErrorNo
from treadle.cli.report import console, duration
from treadle.errors import TreadleError

app = typer.Typer(help="Look into tuning logs.", no_args_is_help=True)


def _read(file: Path) -> list[records.Record]:
    records.require_log(file)
    if not (found := list(records.load_records(file))):
        raise TreadleError(f"the log {file} holds no records")
    return found


@app.command()
def show(file: Path) -> None:
    """Summarise each workload of a log: its trials, its failures and its best time."""
    groups: dict[tuple[str, ...], list[records.MeasureResult]] = {}
    for inp, result in _read(file):
        groups.setdefault(records.group_of(inp), []).append(result)
    names = {code.value: code.name.lower().replace("_", " ") for code in MeasureErrorNo}
    for (key, target, machine), results in groups.items():
        times = sorted(result.seconds for result in results if result.seconds is not None)
        failures = collections.Counter(names.get(r.error_no, "unknown error") for r in results if r.seconds is None)
        parts = [f"{len(results)} records", *(f"{count} {name}" for name, count in failures.items())]
        parts += (
            [f"best {duration(times[0])}", f"median {duration(times[len(times) // 2])}"]
            if times
            else ["none succeeded"]
        )
        console.print(f"{key}\n  {target}{machine and f' on {machine}'}\n  {', '.join(parts)}")


@app.command()
def best(
    file: Path,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A log to merge them into; else they are printed.")
    ] = None,
) -> None:
    """Distil a log to the best record of each workload, target and machine."""
    if not (winners := records.best_of_each(_read(file))):
        raise TreadleError(f"all records in {file} are failures")
    if output is None:
        sys.stdout.writelines(records.dump_record_to_string(*record) for record in winners)
    else:
        records.distill_record_file(file, output)
