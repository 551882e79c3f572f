"""From a schedule, a function or a module to loop IR, and on to a callable module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.analysis.interface import Interface, interface_of, module_buffers
from treadle.codegen import c
from treadle.codegen.c.bridge import bridge_text
from treadle.codegen.llvm import emit_module
from treadle.errors import ArgumentError
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function, lower_module
from treadle.runtime.module import Module
from treadle.runtime.signature import Signature
from treadle.runtime.toolchain import CModule
from treadle.target.target import Target, resolve
from treadle.te.translate import schedule_to_function

__all__ = ["build", "lower", "schedule_to_module"]

Binds = Mapping[te.Tensor, ir.Buffer] | None


def schedule_to_module(
    sch: te.Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Binds = None,
    check_bounds: bool = False,
) -> ir.IRModule:
    """A stage schedule as block IR, before any lowering."""
    if not isinstance(args, list | tuple):
        raise ArgumentError(f"a schedule needs `args`, the list of the function's tensors; got {args!r}")
    func = schedule_to_function(sch, args, binds, check_bounds)
    return ir.IRModule(
        {name: func.with_attr({"from_legacy_te_schedule": True, "global_symbol": name, "tir.noalias": True})}
    )


def _as_module(
    inp: Any, args: Sequence[Any] | None, name: str, binds: Binds, check_bounds: bool = False
) -> ir.IRModule:
    if isinstance(inp, te.Schedule):
        return schedule_to_module(inp, args, name, binds, check_bounds)
    if isinstance(inp, ir.PrimFunc):
        return ir.IRModule({name: inp.with_attr({"global_symbol": name, "tir.noalias": True})})
    if isinstance(inp, ir.IRModule):
        return inp
    raise ArgumentError(f"expected a te.Schedule, a PrimFunc or an IRModule, got {type(inp).__name__}")


def _classic(func: ir.PrimFunc, simple_mode: bool) -> ir.PrimFunc:
    attrs = {key: value for key, value in (func.attrs or {}).items() if not key.startswith("treadle.")}
    return lower_function(func.replace(attrs=attrs), Options(simple_mode=simple_mode))


def lower(
    inp: Any, args: Sequence[Any] | None = None, name: str = "main", binds: Binds = None, simple_mode: bool = False
) -> ir.IRModule:
    """Plain loops over flat buffers, for reading or for `build`."""
    return ir.IRModule(
        {key: _classic(func, simple_mode) for key, func in _as_module(inp, args, name, binds).by_name.items()}
    )


def _exported(modules: Sequence[ir.IRModule]) -> dict[str, ir.PrimFunc]:
    functions: dict[str, ir.PrimFunc] = {}
    for key, func in (entry for module in modules for entry in module.by_name.items()):
        symbol = func.attr("global_symbol", key)
        name = symbol.value if isinstance(symbol, ir.StringImm) else symbol
        if name in functions:
            raise ArgumentError(f"two functions are called {name!r}; give each its own global_symbol")
        if not isinstance(name, str) or not name.isprintable() or not name or name.endswith((".packed", ".workspace")):
            raise ArgumentError(f"{name!r} cannot be the name of a function")
        functions[name] = func
    return functions


def functions_of(
    inputs: Any, args: Any, target: Any, name: str, binds: Binds, check_bounds: bool, lone_name: str = "main"
) -> tuple[dict[str, ir.PrimFunc], Target]:
    """The functions by name, and the target. `name` is for a schedule, and `lone_name` for a bare function."""
    if isinstance(inputs, Mapping):
        if len(inputs) != 1:
            raise ArgumentError(f"a module is built for one target, got {len(inputs)}")
        ((target, inputs),) = inputs.items()
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    chosen = resolve(target)
    if chosen.kind.name not in ("llvm", "c"):
        raise ArgumentError(f"there is no back end for the target {chosen.kind.name}; use 'llvm' or 'c'")
    parts = inputs if isinstance(inputs, list | tuple) else [inputs]
    modules = [
        _as_module(part, args, name if isinstance(part, te.Schedule) else lone_name, binds, check_bounds)
        for part in parts
    ]
    return _exported(modules), chosen


def lowered_for(functions: Mapping[str, ir.PrimFunc], options: Options) -> dict[str, tuple[ir.PrimFunc, Interface]]:
    return {name: (func, interface_of(func)) for name, func in lower_module(functions, options).items()}


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Binds = None,
    check_bounds: bool = False,
) -> Module:
    """Compile to native code.

    `inputs` is a schedule (with `args`), a function, a module, a list of modules or `{target: module}`.
    With `check_bounds`, an index that cannot be proved in range is checked when the kernel runs.
    """
    functions, chosen = functions_of(inputs, args, target, name, binds, check_bounds)
    machine = chosen.machine
    lowered = lowered_for(functions, Options(machine, check_bounds=check_bounds, for_c=chosen.kind.name == "c"))
    signatures = [Signature(key, interface) for key, (_, interface) in lowered.items()]
    buffers = module_buffers(func for func, _ in lowered.values())
    if chosen.kind.name == "llvm":
        source = emit_module(lowered, machine)
        return Module(machine, source.text, signatures, source.faults, buffers=buffers)
    export, unit = c.emit_module(lowered, machine, c.Style("module"))
    named = {key: (unit.buffers[key], buffer) for key, buffer in buffers.items()}
    return CModule(machine, export.files, bridge_text(unit, lowered), signatures, unit.faults, named)
