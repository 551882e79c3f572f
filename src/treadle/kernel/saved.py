"""The file of a saved kernel: sealed data whose blobs are the object code and then each constant.

The description has what the code needs of a computer, the function's interface, the explanation, and the
recipe, from which a release with another calling convention builds the code again.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import FileError
from treadle.ir.dtype import info
from treadle.kernel.recipe import Recipe
from treadle.runtime.files import read_file, sealed, unsealed, write_file
from treadle.runtime.manifest import has_manifest
from treadle.runtime.module import Module
from treadle.runtime.ndarray import aligned_empty
from treadle.runtime.needs import CONVENTION, machine_of, unmet

#: Version 2 adds kernels for GPUs. All others are still written as version 1.
FORMAT_VERSION = 2
MAGIC = b"\x89Treadle kernel\r\n\x1a\n"


class Contents(NamedTuple):
    module: Module
    constants: Sequence[np.ndarray]
    explanation: str
    recipe: Recipe | None


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def write_kernel(path: Path, contents: Contents) -> None:
    module, constants, explanation, recipe = contents
    if module.type_key not in ("llvm", "cuda"):
        raise FileError(f"cannot write {path}: only a kernel built for the target 'llvm' or 'cuda' can be saved")
    record, code = module.to_record()
    description = {
        "needs": module.needs(),
        "module": record,
        "constants": [(array.dtype.name, array.shape) for array in constants],
        "explanation": explanation,
        "recipe": recipe and recipe._asdict(),
    }
    write_file(path, sealed(MAGIC, module.format_version, description, [code, *map(bytes_of, constants)]))


def restored_constant(dtype: str, shape: Sequence[int], data: Any) -> np.ndarray:
    array = aligned_empty(tuple(shape), info(dtype).scalar)
    bytes_of(array)[:] = np.frombuffer(data, np.uint8)
    return array


def restored_module(path: Path, description: dict[str, Any], code: Any, rebuild: bool) -> tuple[Module, Recipe | None]:
    needs = description["needs"]
    recipe = description["recipe"] and Recipe(**description["recipe"])
    if rebuild or needs["convention"] != CONVENTION:
        if recipe is None:
            raise FileError(f"{path} must be built again, but was saved without its loops; compile it anew")
        recipe = recipe._replace(target="cuda" if "cuda" in description["module"] else "llvm")
        module = recipe.build()
    elif reason := unmet(needs):
        raise FileError(f"{path} {reason}; load(path, rebuild=True) compiles its loops for this computer")
    else:
        module = Module.from_record(machine_of(needs), description["module"], bytes(code))
    return module, recipe


def read_kernel(path: Path, rebuild: bool) -> Contents:
    data = read_file(path)
    if not MAGIC.startswith(data[: len(MAGIC)]):
        advice = "load it with treadle.runtime.load_module" if has_manifest(data) else "it may be damaged"
        raise FileError(f"{path} does not start as a file from Kernel.save does; {advice}")
    description, (code, *blobs) = unsealed(path, data, len(MAGIC), FORMAT_VERSION)
    module, recipe = restored_module(path, description, code, rebuild)
    constants = [restored_constant(dtype, shape, blob) for (dtype, shape), blob in zip(description["constants"], blobs)]
    return Contents(module, constants, description["explanation"], recipe)
