"""A model in the file layout that it shares with kernels."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from treadle.kernel.saved import MODEL_MAGIC, Contents, read_contents, write_contents
from treadle.model.executable import Executable
from treadle.runtime.plan import Plan, Port


def write_model(path: Path, executable: Executable, notes: dict[str, Any] | None = None) -> None:
    """With `notes`, the file is an entry of the cache."""
    constants = executable.distinct_constants()
    numbers = {id(array): at for at, array in enumerate(constants)}
    passed = [[numbers[id(array)] for array in own] for own in executable.constants]
    program = {"plan": executable.plan._asdict(), "passed": passed, "notes": notes or {}}
    write_contents(path, MODEL_MAGIC, Contents(executable.parts, constants, program), is_cached=notes is not None)


def _from_version_1(program: dict[str, Any]) -> tuple[Plan, list[list[int]]]:
    """It listed calls on arrays of fixed sizes: the inputs, the outputs, and then the rest."""
    from treadle.graph.program import Block, Program, Use
    from treadle.model.assembly import assembled
    from treadle.te.assumptions import Variables

    inputs, outputs = ([Port(n, dtype, tuple(s)) for n, dtype, s in program[side]] for side in ("inputs", "outputs"))
    uses: Any = [Use(kernel, [], arrays, [], label, {}) for kernel, _, arrays, label in program["calls"]]
    own, numbers = Program([], program["sizes"]), list(range(len(inputs) + len(outputs)))
    own.main = Block(numbers[: len(inputs)], numbers[len(inputs) :], uses, [])
    plan = assembled(own, Variables(), (inputs, outputs), [port.shape for port in (*inputs, *outputs)], {})
    return plan, [call[1] for call in program["calls"]]


def read_model(path: Path, rebuild: bool, accepts: Callable[[Any], bool] = lambda _: True) -> tuple[Executable, Any]:
    """The model and its notes, which `accepts` sees before any code is built."""
    parts, constants, program = read_contents(path, MODEL_MAGIC, rebuild, lambda own: accepts(own["notes"]))
    plan, passed = (
        (Plan.from_data(program["plan"]), program["passed"]) if "plan" in program else _from_version_1(program)
    )
    return Executable(parts, plan, [[constants[at] for at in own] for own in passed]), program["notes"]
