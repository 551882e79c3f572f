"""The import hook. `tvm.x` is `treadle.x`, the same module object, unless it is one of the old paths."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import treadle
from treadle import errors
from treadle.as_tvm.xgb_model import XGBModel

#: Paths that only classic programs use, and the modules that serve them.
OLD_PATHS = {
    "error": "errors",
    "container": "ir.container",
    "transform": "ir.transform",
    "_ffi": "as_tvm.ffi",
    "_ffi.base": "errors",
    "ir.module": "ir.function",
    "tir.expr": "ir.expr",
    "tir.stmt": "ir.stmt",
    "auto_scheduler._ffi_api": "as_tvm.search_utils",
    "auto_scheduler.cost_model.xgb_model": "as_tvm.xgb_model",
    "tir.function": "ir.function",
    "runtime.container": "ir.container",
    "topi.nn.utils": "topi.nn",
    "testing.utils": "testing",
    **dict.fromkeys(("arith.bound", "arith.iter_affine_map", "arith.pattern"), "arith"),
    **dict.fromkeys(("ir.base", "ir.type"), "ir"),
    **dict.fromkeys(("te.autodiff", "te.operation", "te.tag"), "te"),
    **dict.fromkeys(("tir.buffer", "tir.op"), "tir"),
}

#: Submodules that classic programs reach with no import of their own.
_LOADED = (
    *(f"contrib.{name}" for name in ("cblas", "cc", "clang", "nvcc", "utils")),
    "tir.schedule.testing",
    "topi.testing",
)

#: What Treadle leaves out, and what to use instead.
LEFT_OUT = {
    "relay": "Treadle has no Relay; write the operators with topi and pass them to treadle.compile.",
    "autotvm": "Treadle has no AutoTVM; use treadle.tune or auto_scheduler, which need no template.",
    "rpc": "Treadle has no RPC; save the kernel or export it as C, and run it on the other machine.",
    "te.hybrid": "Treadle has no hybrid script; use tvm.script, or te.extern with tir.ir_builder.",
}


def _te_attribute(name: str) -> Any:
    if name == "hybrid":
        raise errors.UnknownNameError(LEFT_OUT["te.hybrid"])
    raise AttributeError(f"module 'treadle.te' has no attribute {name!r}")


class _Alias(importlib.abc.Loader):
    def __init__(self, real_name: str) -> None:
        self.real_name = real_name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.real_name)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, rest = fullname.partition(".")
        if package in ("tvm", "treadle") and rest in LEFT_OUT:
            raise ImportError(LEFT_OUT[rest], name=fullname)
        # `from tvm.tir import expr` asks for the submodule under the package's real name.
        if package in ("tvm", "treadle") and rest in OLD_PATHS:
            real_name = f"treadle.{OLD_PATHS[rest]}"
        elif package == "tvm":
            real_name = f"treadle.{rest}"
            if importlib.util.find_spec(real_name) is None:
                raise ModuleNotFoundError(f"Treadle has no counterpart of {fullname}", name=fullname)
        else:
            return None
        return importlib.machinery.ModuleSpec(fullname, _Alias(real_name))


def install() -> None:
    if sys.modules.get("tvm", treadle) is not treadle:
        raise ImportError(
            "the real `tvm` is already imported, so Treadle cannot stand in for it; "
            "import treadle.as_tvm first, or run the program with `python -m treadle.as_tvm`"
        )
    if "tvm" not in sys.modules:
        sys.meta_path.insert(0, _Finder())
        sys.modules["tvm"] = treadle
    if threads := os.environ.get("TVM_NUM_THREADS"):
        os.environ.setdefault("TREADLE_NUM_THREADS", threads)
    vars(errors).update(TVMError=errors.TreadleError)
    vars(treadle).update(TVMError=errors.TreadleError, gpu=treadle.cuda)
    vars(treadle).update({name: getattr(treadle.runtime, name) for name in ("metal", "opencl", "rocm", "vulkan")})
    vars(treadle.runtime).update(convert=treadle.ir.container.convert)
    vars(treadle.te).update(__getattr__=_te_attribute)
    for path in OLD_PATHS:
        importlib.import_module(f"tvm.{path}")
    for path in _LOADED:
        importlib.import_module(f"treadle.{path}")
    for name in ("auto_scheduler", "auto_scheduler.cost_model"):
        vars(importlib.import_module(f"treadle.{name}")).update(XGBModel=XGBModel)
