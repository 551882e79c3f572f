"""From a schedule, a function or a module to loop IR, and on to a callable module."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.analysis.interface import Interface, interface_of, module_buffers
from treadle.codegen import c, cuda
from treadle.codegen.c.bridge import bridge_text
from treadle.codegen.llvm import emit_module
from treadle.driver.configure import IGNORES_CONTEXT, configured, promises_no_aliases
from treadle.driver.strides import Axes, all_axes, stretched_axes, strided_axes, with_strides
from treadle.errors import ArgumentError
from treadle.lowering.options import Options
from treadle.lowering.pipeline import classic_view, lower_module
from treadle.runtime.gpu.module import CudaModule
from treadle.runtime.module import Module
from treadle.runtime.signature import Signature
from treadle.runtime.toolchain import CModule
from treadle.target.target import Target, resolve
from treadle.te.translate import schedule_to_function

__all__ = ["build", "lower", "schedule_to_module"]

Binds = Mapping[te.Tensor, ir.Buffer] | None


def _named(func: ir.PrimFunc, name: str) -> ir.IRModule:
    return ir.IRModule({name: func.with_attr({"global_symbol": name, "tir.noalias": promises_no_aliases()})})


def compact_function(
    sch: te.Schedule, args: Any, binds: Binds, check_bounds: bool, axes: Axes = lambda _: ()
) -> ir.PrimFunc:
    """A stage schedule as block IR. A tensor that is not bound to a buffer is compact, but `axes` of it broadcast."""
    if not isinstance(args, list | tuple):
        raise ArgumentError(f"a schedule needs `args`, the list of the function's tensors; got {args!r}")
    strided = strided_axes(sch, args, binds or (), axes)
    func = schedule_to_function(sch, args, binds, check_bounds, strided).with_attr("from_legacy_te_schedule", True)
    return with_strides(func, sch, args, strided)


def schedule_to_module(
    sch: te.Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Binds = None,
    check_bounds: bool = False,
) -> ir.IRModule:
    """A stage schedule as block IR, before any lowering."""
    return _named(compact_function(sch, args, binds, check_bounds, all_axes), name)


def _as_module(inp: Any, args: Any, name: str, binds: Binds, options: Options) -> ir.IRModule:
    if isinstance(inp, te.Schedule):
        axes = all_axes if options.machine is None else stretched_axes(inp)
        return _named(compact_function(inp, args, binds, options.check_bounds, axes), name)
    if isinstance(inp, ir.PrimFunc):
        return _named(inp, name)
    if isinstance(inp, ir.IRModule):
        return inp
    raise ArgumentError(f"expected a te.Schedule, a PrimFunc or an IRModule, got {type(inp).__name__}")


def _without_notes(func: ir.PrimFunc) -> ir.PrimFunc:
    return func.replace(attrs={k: v for k, v in (func.attrs or {}).items() if not k.startswith("treadle.")})


def lower(
    inp: Any, args: Sequence[Any] | None = None, name: str = "main", binds: Binds = None, simple_mode: bool = False
) -> ir.IRModule:
    """Plain loops over flat buffers, for reading or for `build`. The current `PassContext` applies."""
    options = configured(Options(simple_mode=simple_mode))
    functions = _as_module(inp, args, name, binds, options).by_name
    return ir.IRModule(classic_view({key: _without_notes(func) for key, func in functions.items()}, options))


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
    inputs: Any, args: Any, target: Any, name: str, binds: Binds, options: Options, lone_name: str = "main"
) -> tuple[dict[str, ir.PrimFunc], Options]:
    """The functions by name, and `options` completed from the target and the current context.

    `name` is for a schedule, and `lone_name` for a bare function.
    """
    is_lowered = isinstance(inputs, Mapping)
    if is_lowered:
        if len(inputs) != 1:
            raise ArgumentError(f"a module is built for one target, got {len(inputs)}")
        ((target, inputs),) = inputs.items()
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    chosen = resolve(target)
    if chosen.kind.name not in ("llvm", "c", "cuda"):
        raise ArgumentError(f"there is no back end for the target {chosen.kind.name}; use 'llvm', 'c' or 'cuda'")
    gpu = chosen.gpu
    for_c = gpu is None and (options.for_c or chosen.kind.name == "c")
    plain = dataclasses.replace(options, machine=chosen.machine, gpu=gpu, for_c=for_c)
    options = configured(plain, with_passes=not is_lowered)
    parts = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not parts:
        raise ArgumentError("there is nothing to build: the list of modules is empty")
    modules = [
        _as_module(part, args, name if isinstance(part, te.Schedule) else lone_name, binds, options) for part in parts
    ]
    functions = _exported(modules)
    return functions, plain if any(func.attr(IGNORES_CONTEXT) for func in functions.values()) else options


def lowered_for(functions: Mapping[str, ir.PrimFunc], options: Options) -> dict[str, tuple[ir.PrimFunc, Interface]]:
    return {name: (func, interface_of(func)) for name, func in lower_module(functions, options).items()}


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Binds = None,
    check_bounds: bool = True,
) -> Module:
    """Compile to native code.

    `inputs` is a schedule (with `args`), a function, a module, a list of modules or `{target: module}`.
    An index that cannot be proved in range is checked when the kernel runs, unless `check_bounds` is false.
    The current `PassContext` and the rules of `register_intrin_lowering` apply.
    """
    functions, options = functions_of(inputs, args, target, name, binds, Options(check_bounds=check_bounds))
    machine = options.machine
    assert machine is not None
    lowered = lowered_for(functions, options)
    signatures = [Signature(key, interface) for key, (_, interface) in lowered.items()]
    buffers = module_buffers(func for func, _ in lowered.values())
    if options.gpu is not None:
        kernels = cuda.emit_module(lowered, options.gpu)
        return CudaModule(machine, options.gpu.arch, kernels.text, signatures, kernels.faults, kernels.plans)
    if not options.for_c:
        source = emit_module(lowered, machine)
        return Module(machine, source.text, signatures, source.faults, buffers=buffers)
    export, unit = c.emit_module(lowered, machine, c.Style("module"))
    named = {key: (unit.buffers[key], buffer) for key, buffer in buffers.items()}
    return CModule(machine, export.files, bridge_text(unit, lowered), signatures, unit.faults, named)
