"""The file of a saved kernel or model: sealed data whose blobs are each kernel's object code, then each constant.

For each kernel, the description has what its code requires of a computer, its interface, its explanation, and its
recipe, from which a release with another calling convention builds the code again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import FileError
from treadle.ir.dtype import info
from treadle.kernel.code import Code, Recipe
from treadle.runtime import weights
from treadle.runtime.files import read_aligned, sealed, unsealed, write_file
from treadle.runtime.manifest import has_manifest
from treadle.runtime.ndarray import ALIGNMENT, aligned_copy
from treadle.runtime.records import module_from_record
from treadle.runtime.requirements import CONVENTION, machine_of, unmet

#: Before version 3 a kernel's file described its one part at the top level, as a model's did its program.
FORMAT_VERSION = 3
KERNEL_MAGIC, MODEL_MAGIC = b"\x89Treadle kernel\r\n\x1a\n", b"\x89Treadle model\r\n\x1a\n"


class Contents(NamedTuple):
    parts: Sequence[Code]
    constants: Sequence[np.ndarray]
    #: For a model, how it calls its parts.
    program: dict[str, Any]


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def write_contents(path: Path, magic: bytes, contents: Contents, is_cached: bool = False) -> None:
    """An entry of the cache only names the constants that the cache has, and nothing waits for it to reach the disk."""
    names = [weights.stored_name(array) if is_cached else None for array in contents.constants]
    records = [part.module.to_record() for part in contents.parts]
    description = {
        "parts": [
            {"needs": module.requirements(), "module": record, "recipe": recipe._asdict(), "explanation": explanation}
            for (module, recipe, explanation), (record, _) in zip(contents.parts, records)
        ],
        "constants": [(array.dtype.name, array.shape, name) for array, name in zip(contents.constants, names)],
        "program": contents.program,
    }
    blobs = [
        *(code for _, code in records),
        *(b"" if name else bytes_of(x) for x, name in zip(contents.constants, names)),
    ]
    write_file(path, sealed(magic, FORMAT_VERSION, description, blobs, ALIGNMENT), not is_cached)


def _constant(path: Path, data: memoryview, dtype: str, shape: Sequence[int], name: str | None = None) -> np.ndarray:
    if name is None:
        array = np.frombuffer(data, np.uint8).view(info(dtype).scalar).reshape(shape)
        return aligned_copy(array) if array.ctypes.data % ALIGNMENT else array
    try:
        return weights.mapped(name, info(dtype).scalar, shape)
    except (OSError, ValueError):
        raise FileError(f"{path} is an entry of a cache that no longer has its weights") from None


def _part(path: Path, part: dict[str, Any], code: memoryview, rebuild: bool) -> Code:
    required, recipe = part["needs"], Recipe(**part["recipe"])
    if rebuild or required["convention"] != CONVENTION:
        recipe = recipe._replace(target="cuda" if "cuda" in part["module"] else "llvm")
        return Code(recipe.build(), recipe, part["explanation"])
    if reason := unmet(required):
        raise FileError(f"{path} {reason}; load(path, rebuild=True) compiles its loops for this computer")
    return Code(module_from_record(machine_of(required), part["module"], bytes(code)), recipe, part["explanation"])


def read_contents(
    path: Path, magic: bytes, rebuild: bool, accepts: Callable[[dict[str, Any]], bool] = lambda _: True
) -> Contents:
    """`accepts` sees the program before any code is built."""
    data = read_aligned(path)
    if not magic.startswith(data[: len(magic)]):
        advice = "load it with treadle.runtime.load_module" if has_manifest(bytes(data)) else "it may be damaged"
        raise FileError(f"{path} does not start as a file from Kernel.save does; {advice}")
    description, blobs = unsealed(path, data, len(magic), FORMAT_VERSION)
    parts, program = description.get("parts", [description]), description.get("program", description)
    if not accepts(program):
        raise FileError(f"{path} is out of date")
    constants = [_constant(path, blob, *kind) for kind, blob in zip(description["constants"], blobs[len(parts) :])]
    return Contents([_part(path, part, code, rebuild) for part, code in zip(parts, blobs)], constants, program)
