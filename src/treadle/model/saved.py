"""A model in the file layout that it shares with kernels."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from treadle.kernel.saved import MODEL_MAGIC, Contents, read_contents, write_contents
from treadle.model.executable import Executable
from treadle.runtime.chain import Call, Port


def write_model(path: Path, executable: Executable, notes: dict[str, Any] | None = None) -> None:
    """With `notes`, the file is an entry of the cache, and nothing waits for it to reach the disk."""
    constants = executable.constants()
    numbers = {id(array): at for at, array in enumerate(constants)}
    program = {
        "calls": [(kernel, [numbers[id(x)] for x in own], *rest) for kernel, own, *rest in executable.calls],
        "notes": notes or {},
        **{name: getattr(executable, name) for name in ("inputs", "outputs", "sizes")},
    }
    write_contents(path, MODEL_MAGIC, Contents(executable.parts, constants, program), is_durable=notes is None)


def read_model(path: Path, rebuild: bool, accepts: Callable[[Any], bool] = lambda _: True) -> tuple[Executable, Any]:
    """The model and its notes, which `accepts` sees before any code is built."""
    parts, constants, program = read_contents(path, MODEL_MAGIC, rebuild, lambda own: accepts(own["notes"]))
    calls = [Call(kernel, [constants[at] for at in own], *rest) for kernel, own, *rest in program["calls"]]
    inputs, outputs = ([Port(n, dtype, tuple(s)) for n, dtype, s in program[side]] for side in ("inputs", "outputs"))
    return Executable(parts, calls, inputs, outputs, program["sizes"]), program["notes"]
