"""`treadle log`: looking into tuning logs."""

from __future__ import annotations

import collections
import sys
from pathlib import Path
from typing import Annotated

import typer

from treadle.cli.report import console, duration
from treadle.errors import TreadleError
from treadle.tuning import log

app = typer.Typer(help="Look into tuning logs.", no_args_is_help=True)


def _read(file: Path) -> list[log.Record]:
    log.require_log(file)
    if not (found := list(log.read_records(file))):
        raise TreadleError(f"the log {file} holds no records")
    return found


@app.command()
def show(file: Path) -> None:
    """Summarise each workload of a log: its trials, its failures and its best time."""
    groups: dict[tuple[str, ...], list[log.Record]] = {}
    for record in _read(file):
        groups.setdefault(record.group, []).append(record)
    names = {code.value: code.name.lower().replace("_", " ") for code in log.ErrorNo}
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
    if not (winners := log.best_of_each(_read(file))):
        raise TreadleError(f"all records in {file} are failures")
    if output is None:
        sys.stdout.writelines(record.to_line() for record in winners)
    else:
        log.distill(file, output)
