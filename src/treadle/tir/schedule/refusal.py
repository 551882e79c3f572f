"""How a primitive says no. `Schedule` turns this into a `ScheduleError` that shows the culprits."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.errors import ScheduleError
from treadle.ir.printer import to_script

RENDER_LEVELS = ("none", "fast", "detail")


class Refusal(Exception):
    """In `reason`, `{0}`, `{1}`... stand for the culprits, which are loops or blocks."""

    def __init__(self, reason: str, *culprits: Any, summary: str | None = None) -> None:
        self.reason, self.culprits, self.summary = reason, culprits, summary

    def _spelled(self, with_numbers: bool) -> str:
        text = self.reason
        for at, stmt in enumerate(self.culprits):
            name = f"loop {stmt.loop_var.name}" if isinstance(stmt, ir.For) else f'block "{stmt.name_hint}"'
            text = text.replace(f"{{{at}}}", f"{name} (tir.{type(stmt).__name__}#{at})" if with_numbers else name)
        return text

    def rendered(self, primitive: str, module: ir.IRModule, level: str) -> ScheduleError:
        if level == "none":
            return ScheduleError("ScheduleError: (not rendered)")
        if level == "fast":
            return ScheduleError(f"ScheduleError: {self.summary or self._spelled(False)}")
        script = to_script(module, marked=self.culprits)
        return ScheduleError(
            f"the schedule primitive '{primitive}' was refused. The IR is:\n{script}{self._spelled(True)}"
        )
