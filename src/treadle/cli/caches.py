"""`treadle cache`: what the disk cache holds, and clearing it."""

from __future__ import annotations

from typing import Annotated

import typer

from treadle.cli.report import console
from treadle.runtime import cache

app = typer.Typer()


def _summary(entries: list[cache.Entry]) -> str:
    return f"{len(entries)} files, {sum(entry.size for entry in entries) / 2**20:.1f} MiB"


@app.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    """Show what the cache holds, or clear it."""
    if context.invoked_subcommand is None:
        console.print(f"{'folder':9}{cache.cache_folder()}")
        for kind in (*cache.EVICTED, cache.TUNING):
            console.print(f"{kind:9}{_summary(cache.entries(kind))}")
        console.print(f"{'limit':9}{cache.size_limit() / 2**20:.0f} MiB of kernels and models; set TREADLE_CACHE_LIMIT")


@app.command()
def clear(tuning: Annotated[bool, typer.Option("--tuning", help="Delete the tuning results too.")] = False) -> None:
    """Delete the compiled kernels and models."""
    kinds = (*cache.EVICTED, cache.TUNING) if tuning else cache.EVICTED
    cache.remove(doomed := [entry for kind in kinds for entry in cache.entries(kind)])
    console.print(f"Deleted {_summary(doomed)}." + ("" if tuning else " Tuning results are kept."))
