"""The file of a saved model: sealed data whose blobs are each kernel's object code and then each constant."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from treadle.errors import FileError
from treadle.kernel.recipe import Recipe
from treadle.kernel.saved import bytes_of, restored_constant, restored_module
from treadle.model.executable import Executable, Part
from treadle.runtime.chain import Call, Port
from treadle.runtime.files import read_file, sealed, unsealed, write_file

FORMAT_VERSION = 1
MAGIC = b"\x89Treadle model\r\n\x1a\n"


def write_model(path: Path, executable: Executable, notes: dict[str, Any] | None = None) -> None:
    """With `notes`, the file is an entry of the cache, and nothing waits for it to reach the disk."""
    constants = executable.constants()
    numbers = {id(array): at for at, array in enumerate(constants)}
    records = [part.module.to_record() for part in executable.parts]
    description = {
        "parts": [
            {"needs": module.needs(), "module": record, "recipe": recipe._asdict(), "explanation": explanation}
            for (module, recipe, explanation), (record, _) in zip(executable.parts, records)
        ],
        "calls": [call._replace(constants=[numbers[id(x)] for x in call.constants]) for call in executable.calls],  # type: ignore[misc]
        "notes": notes or {},
        "constants": [(array.dtype.name, array.shape) for array in constants],
        **{name: getattr(executable, name) for name in ("inputs", "outputs", "sizes")},
    }
    blobs = [*(code for _, code in records), *map(bytes_of, constants)]
    write_file(path, sealed(MAGIC, FORMAT_VERSION, description, blobs), is_durable=notes is None)


def read_model(path: Path, rebuild: bool, accepts: Callable[[Any], bool] = lambda _: True) -> tuple[Executable, Any]:
    """The model and its notes, which `accepts` sees before any code is built."""
    description, blobs = unsealed(path, read_file(path), len(MAGIC), FORMAT_VERSION)
    if not accepts(description["notes"]):
        raise FileError(f"{path} is out of date")
    parts = []
    for part, code in zip(description["parts"], blobs):
        module, recipe = restored_module(path, part, code, rebuild)
        parts.append(Part(module, recipe or Recipe(**part["recipe"]), part["explanation"]))
    constants = [
        restored_constant(dtype, shape, blob)
        for (dtype, shape), blob in zip(description["constants"], blobs[len(parts) :])
    ]
    calls = [Call(kernel, [constants[at] for at in own], *rest) for kernel, own, *rest in description["calls"]]
    inputs, outputs = (
        [Port(n, dtype, tuple(s)) for n, dtype, s in description[side]] for side in ("inputs", "outputs")
    )
    return Executable(parts, calls, inputs, outputs, description["sizes"]), description["notes"]
