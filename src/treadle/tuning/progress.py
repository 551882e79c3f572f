"""Shows long work as it goes: a live bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

SECONDS_BETWEEN_LINES = 2.0


class Meter:
    """One that shows nothing."""

    def show(self, done: float, text: str) -> None:
        """`done` is a share of the whole."""

    def say(self, text: str) -> None:
        """A line that stays."""


class _Shown(Meter):
    def __init__(self) -> None:
        # Imported here, so that quiet work does not pay for them in memory.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        # It is redrawn between trials only: a thread that drew it would disturb the timings.
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True)
        self.row, self.last_line = self.bar.add_task("starting", total=1), time.perf_counter()

    def show(self, done: float, text: str) -> None:
        if self.console.is_terminal:
            self.bar.update(self.row, completed=done, description=text, refresh=True)
        elif time.perf_counter() - self.last_line > SECONDS_BETWEEN_LINES:
            self.say(text)
            self.last_line = time.perf_counter()

    def say(self, text: str) -> None:
        self.console.print(text)


@contextlib.contextmanager
def metered(verbose: bool) -> Iterator[Meter]:
    if not verbose:
        yield Meter()
        return
    meter = _Shown()
    with meter.bar if meter.console.is_terminal else contextlib.nullcontext():
        yield meter
