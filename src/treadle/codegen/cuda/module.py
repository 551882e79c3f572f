"""Lowered functions as CUDA text: each launch becomes a kernel, and what is left around them a plan.

allocate T[n]                             allocate T[n]
let m = n // 2                      ->    launch(0)        f_kernel0<<<n // 2, 64>>>(A, T, n) { m = n // 2; S }
launch blockIdx.x m, threadIdx.x 64: S
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.interface import Interface, free_variables, written_pointers
from treadle.codegen.common import Faults
from treadle.codegen.cuda.helpers import CudaHelpers, CudaNames
from treadle.codegen.cuda.statements import TILE_ALIGNMENT, KernelBody
from treadle.codegen.imports import external_names, imported
from treadle.codegen.printer.names import identifier
from treadle.codegen.printer.text import Text, block, element_type, signature
from treadle.errors import TreadleError
from treadle.ir.dtype import info
from treadle.ir.launch import LAUNCH, MAX_GRID, DeviceKernel, Plan
from treadle.ir.traverse import Visit, Walker, pre_order, rebuilt, statements, substitute
from treadle.target.gpu import Gpu

Functions = Mapping[str, tuple[ir.PrimFunc, Interface]]

_TAGS = [f"{level}.{axis}" for level in ("blockIdx", "threadIdx") for axis in "xyz"]


class CudaSource(NamedTuple):
    #: All the kernels. It includes no header.
    text: str
    faults: Faults
    plans: dict[str, Plan]
    interfaces: dict[str, Interface]


class _Unit:
    """What the kernels of a module share."""

    def __init__(self, gpu: Gpu, taken: Sequence[str]) -> None:
        self.gpu, self.helpers, self.names = gpu, CudaHelpers(), CudaNames(taken)
        self.faults: Faults = []
        self.definitions: list[str] = []


class _Splitter(Walker):
    """A visit gives host code. The value of a `LetStmt` is worked out anew by whatever needs it."""

    def __init__(self, unit: _Unit, name: str, interface: Interface) -> None:
        super().__init__()
        self.unit, self.name, self.interface = unit, name, interface
        self.kernels: list[DeviceKernel] = []
        self.around: list[ir.AttrStmt] = []
        self.lets: dict[ir.Var, ir.Expr] = {}
        self.dtypes = {p.var: p.dtype for p in interface.parameters}
        self.alignments = {p.var: 1 if p.shape is None else info(p.dtype).bytes for p in interface.parameters}

    def _refusal(self, what: str) -> TreadleError:
        return TreadleError(f"{self.name} {what} outside any kernel; bind a loop around it to blockIdx or threadIdx")

    def visit_Expr(self, x: ir.Expr) -> ir.Expr:
        for part in pre_order(x, lambda part: not ir.is_call(part, "tir.address_of")):
            if type(part) is ir.Load:
                raise self._refusal(f"reads {part.buffer_var.name}")
        return substitute(x, self.lets)

    def visit_Stmt(self, x: ir.Stmt) -> Visit[ir.Stmt]:
        if not isinstance(x, ir.SeqStmt | ir.For | ir.IfThenElse | ir.AssertStmt | ir.Allocate):
            raise self._refusal(f"writes {x.buffer_var.name}" if type(x) is ir.Store else f"has a {type(x).__name__}")
        if type(x) is ir.Allocate:
            self.dtypes[x.buffer_var] = x.dtype
        return rebuilt(x, (yield from self.each(x.children())))

    def visit_Evaluate(self, x: ir.Evaluate) -> ir.Stmt:
        if not ir.is_no_op(x):
            raise self._refusal("makes a call")
        return x

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[ir.Stmt]:
        self.lets[x.var] = yield x.value
        with self.scope():
            body = yield x.body
        del self.lets[x.var]
        return body

    def visit_AttrStmt(self, x: Any) -> Visit[ir.Stmt]:
        if x.attr_key != "thread_extent":
            self.around.append(x)
            body = yield x.body
            self.around.pop()
            return body
        axes: dict[str, tuple[ir.Var, ir.Expr]] = {}
        while type(x) is ir.AttrStmt and x.attr_key == "thread_extent":
            if (tag := x.node.thread_tag) not in _TAGS or tag in axes:
                raise TreadleError(f"{self.name} launches {tag!r}, but a kernel has one each of {', '.join(_TAGS)}")
            axes[tag], x = (x.node.var, (yield x.value)), x.body
        for var in (var for var in free_variables(x) if var in self.lets):
            x = ir.LetStmt(var, self.lets[var], x)
        self.kernels.append(self._kernel(axes, x))
        return ir.Evaluate(ir.Call("int32", LAUNCH, [len(self.kernels) - 1]))

    def _parameters(self, writer: KernelBody, parameters: Sequence[ir.Var], body: ir.Stmt) -> list[str]:
        names, written = {p.var: p.name for p in self.interface.parameters}, written_pointers(body)
        pairs = ({self.interface.parameters[at].var for at in pair} for pair in self.interface.in_place)
        aliased = {var for pair in pairs if pair.issubset(parameters) for var in pair}
        listed = []
        for var in parameters:
            name = writer.values[var] = Text(writer.names.new(names.get(var, var.name)))
            if var.dtype == "handle":
                element = writer.elements[var] = element_type(self.dtypes[var])
                listed.append(
                    f"{'const ' * (var not in written)}{element} *{'__restrict__ ' * (var not in aliased)}{name}"
                )
            else:
                listed.append(f"{writer.helpers.type(var.dtype)} {name}")
        return listed

    def _launch_bounds(self, threads: int, body: ir.Stmt) -> str:
        """The pragma `min_blocks` limits registers, so that a multiprocessor has room for that many blocks."""
        threads = max(1, threads)
        asked = [
            x.value for x in (*self.around, *statements(body)) if getattr(x, "attr_key", "") == "pragma_min_blocks"
        ]
        if not asked:
            return str(threads)
        if type(blocks := asked[-1]) is not ir.IntImm or blocks.value < 1:
            raise TreadleError(f"the pragma min_blocks takes a positive integer, got {blocks!r}")
        return f"{threads}, {max(1, min(blocks.value, self.unit.gpu.threads_per_multiprocessor // threads))}"

    def _kernel(self, axes: Mapping[str, tuple[ir.Var, ir.Expr]], body: ir.Stmt) -> DeviceKernel:
        unit, extents = self.unit, [axes[tag][1] if tag in axes else ir.ONE for tag in _TAGS]
        threads = tuple(extent.value for extent in extents[3:] if type(extent) is ir.IntImm)
        if len(threads) < 3:
            raise TreadleError(f"{self.name} binds a loop whose extent is not a constant to threadIdx; split it first")
        symbol = unit.names.new(f"{identifier(self.name)[:40]}_kernel{len(self.kernels)}")
        writer = KernelBody(unit.helpers, CudaNames(list(unit.names.taken)), unit.faults)
        order = {p.var: at for at, p in enumerate(self.interface.parameters)}
        indices = {var for var, _ in axes.values()}
        parameters = [var for var in free_variables(body) if var not in indices]
        parameters.sort(key=lambda var: (var.dtype != "handle", order.get(var, len(order))))
        listed = self._parameters(writer, parameters, body)
        for tag, (var, extent) in axes.items():
            last = extent.value if type(extent) is ir.IntImm else MAX_GRID[_TAGS.index(tag)]
            writer.ranges.bind(var, ir.ZERO, ir.const(last - 1))
            writer.values[var] = writer.declare(var.dtype, var.name, Text(tag))
        writer.place_shared(body)
        writer(body)
        unused = [at for at, (var, _) in enumerate(axes.values()) if var not in writer.used]
        lines = [line for at, line in enumerate(writer.lines) if at not in unused]
        if writer.shared_bytes > unit.gpu.max_shared_per_block:
            raise TreadleError(
                f"{symbol} needs {writer.shared_bytes} bytes of shared memory, and a block of {unit.gpu.arch} may "
                f"have {unit.gpu.max_shared_per_block}; use smaller tiles"
            )
        for var in self.alignments.keys() & writer.alignments.keys():
            self.alignments[var] = max(self.alignments[var], writer.alignments[var])
        head = f'extern "C" __global__ void __launch_bounds__({self._launch_bounds(math.prod(threads), body)}) {symbol}'
        listed += ["int64_t *status"] * writer.takes_status
        unit.definitions.append("\n".join(block(signature(head, listed), lines)))
        grid = tuple(extents[:3]) if min(threads) > 0 else (ir.ZERO,) * 3
        return DeviceKernel(symbol, tuple(parameters), grid, threads, writer.shared_bytes, writer.takes_status)


def emit_module(functions: Functions, gpu: Gpu) -> CudaSource:
    """Print functions that have been lowered for `gpu`."""
    unit, plans = _Unit(gpu, external_names(func for func, _ in functions.values())), {}
    for name, (func, interface) in functions.items():
        splitter = _Splitter(unit, name, interface)
        host, parameters = splitter(func.body), (*(p.var for p in interface.parameters), *interface.sizes)
        alignments = tuple(splitter.alignments[p.var] for p in interface.parameters)
        plans[name] = Plan(parameters, host, tuple(splitter.kernels), alignments)
    kernels = "\n\n".join(unit.definitions)
    shares = any(kernel.shared_bytes for plan in plans.values() for kernel in plan.kernels)
    parts = [
        f"/* Generated by Treadle for {gpu.arch}. */",
        *unit.helpers.preamble(kernels),
        *imported((func for func, _ in functions.values()), "import_c"),
        f"extern __shared__ __align__({TILE_ALIGNMENT}) char shared_memory[];" * shares,
        kernels,
    ]
    interfaces = {name: interface for name, (_, interface) in functions.items()}
    return CudaSource("\n\n".join(filter(None, parts)) + "\n", unit.faults, plans, interfaces)
