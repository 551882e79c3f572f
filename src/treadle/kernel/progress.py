"""Shows a search as it goes: a live bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import time
from typing import Any

SECONDS_BETWEEN_LINES = 2.0


class Meter:
    def __init__(self) -> None:
        # Imported here, so that a quiet search does not pay for them in memory.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        # It is redrawn between trials only: a thread that drew it would disturb the timings.
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True)
        self.row, self.last_line = self.bar.add_task("starting", total=1), time.perf_counter()
        if self.console.is_terminal:
            self.bar.start()

    def show(self, done: float, text: str) -> None:
        if self.console.is_terminal:
            self.bar.update(self.row, completed=done, description=text, refresh=True)
        elif time.perf_counter() - self.last_line > SECONDS_BETWEEN_LINES:
            self.console.print(text)
            self.last_line = time.perf_counter()

    def close(self) -> None:
        if self.console.is_terminal:
            self.bar.stop()


class Display(Meter):
    """For the search of one kernel."""

    def __init__(self, seconds: float | None, trials: int | None, operations: float, peak: float) -> None:
        super().__init__()
        self.seconds, self.trials, self.operations, self.peak = seconds, trials, operations, peak

    def speed(self, seconds: float | None) -> str:
        if seconds is None:
            return "nothing measured"
        rate = self.operations / seconds
        share = f", {rate / self.peak:.0%} of peak" if self.peak else ""
        return f"{seconds * 1e3:.4g} ms" + f", {rate / 1e9:.1f} GFLOP/s{share}" * (rate > 0)

    def __call__(self, session: Any) -> None:
        count, elapsed = len(session.trials), time.perf_counter() - session.began
        done = min(1, max(count / self.trials if self.trials else 0, elapsed / self.seconds if self.seconds else 0))
        self.show(
            done, f"{count} trials; best {self.speed(session.best_seconds)}; {elapsed / done - elapsed:.0f} s left"
        )
