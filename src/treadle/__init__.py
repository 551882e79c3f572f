"""Treadle: write the maths of an array computation, get a fast native kernel."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

from treadle.errors import TreadleError
from treadle.ir.serialize import NODE_DEFINERS

if TYPE_CHECKING:
    from treadle import arith, auto_scheduler, ir, nd, runtime, script, target, te, tir, topi
    from treadle.driver import build, export_c, lower
    from treadle.ir import IRModule, transform
    from treadle.kernel.compiler import compile
    from treadle.kernel.einsum_call import einsum
    from treadle.kernel.kernel import Kernel
    from treadle.kernel.tuner import tune
    from treadle.model.loading import load
    from treadle.runtime import cpu, cuda, device, get_num_threads, set_num_threads
    from treadle.runtime.registry import get_global_func, register_func

__version__ = "0.1.0"

__all__ = [
    "IRModule", "Kernel", "TreadleError", "arith", "build", "compile", "cpu", "cuda", "device", "einsum",
    "get_num_threads", "ir", "lower", "nd", "runtime", "script", "set_num_threads", "target", "te", "tir",
    "auto_scheduler", "export_c", "topi", "tune", "get_global_func", "register_func", "load", "transform",
]  # fmt: skip

# Everything is imported on first use, so that a kernel from the disk cache never loads the compiler.
_HOMES = {
    **dict.fromkeys(("build", "export_c", "lower"), "driver"),
    **{"Kernel": "kernel.kernel", "compile": "kernel.compiler", "einsum": "kernel.einsum_call", "tune": "kernel.tuner"},
    **dict.fromkeys(("cpu", "cuda", "device", "get_num_threads", "set_num_threads"), "runtime"),
    **dict.fromkeys(("get_global_func", "register_func"), "runtime.registry"),
    **{"IRModule": "ir", "transform": "ir", "load": "model.loading"},
}
_PACKAGES = (
    "auto_scheduler",
    "script",
    "testing",
    "topi",
    "analysis",
    "arith",
    "contrib",
    "driver",
    "errors",
    "ir",
    "nd",
    "onnx",
    "ops",
    "reference",
    "runtime",
    "target",
    "te",
    "tir",
    "torch",
)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"treadle.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"treadle.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PACKAGES})


NODE_DEFINERS.append(functools.partial(__getattr__, "te"))  # tensors and their operations are nodes too
