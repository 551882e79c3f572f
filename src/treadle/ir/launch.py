"""What the host does to run a function on a GPU: which kernels it launches, on what, with how many threads."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir
from treadle.errors import OUT_OF_RANGE, ArgumentError, BoundsError, TreadleError
from treadle.ir.dtype import info
from treadle.ir.fold import fold_binary, fold_cast
from treadle.ir.traverse import Visit, Walker

FORMAT_VERSION = 1
#: In host code, `tir.launch(n)` launches the plan's kernel number n.
LAUNCH = "tir.launch"
SCRATCH_ALIGNMENT = 256
MAX_GRID = (2**31 - 1, 65535, 65535)
#: A status is this many int64 words, zero at first: the number of the first fault (from 1), its index and extent.
STATUS_WORDS = 3

_BITWISE: dict[str, Callable[..., int]] = {
    "tir.shift_left": operator.lshift,
    "tir.shift_right": operator.rshift,
    "tir.bitwise_and": operator.and_,
    "tir.bitwise_or": operator.or_,
    "tir.bitwise_xor": operator.xor,
    "tir.bitwise_not": operator.invert,
}


class DeviceKernel(NamedTuple):
    symbol: str
    #: Pointers, and scalars in their own dtypes.
    parameters: tuple[ir.Var, ...]
    grid: tuple[ir.Expr, ...]
    block: tuple[int, ...]
    #: All of it is dynamic, so a launch must ask for it.
    shared_bytes: int
    #: Whether a pointer to the status follows the parameters.
    takes_status: bool


class Argument(NamedTuple):
    """The array at this position among the function's arguments."""

    position: int


class Scratch(NamedTuple):
    """A part of the workspace, in bytes."""

    offset: int
    size: int


class Launch(NamedTuple):
    kernel: DeviceKernel
    grid: tuple[int, ...]
    #: One for each of the kernel's parameters; a scalar has that parameter's dtype.
    arguments: tuple[Argument | Scratch | np.generic, ...]


class Timeline(NamedTuple):
    """The launches of one call, to be run in order, and the bytes of the workspace that they share."""

    launches: tuple[Launch, ...]
    workspace_bytes: int


class Plan(NamedTuple):
    #: A variable for each argument (an array's is its pointer), then one for each size of the interface.
    parameters: tuple[ir.Var, ...]
    #: Sequences, loops, conditions, assertions and allocations, around launches.
    host: ir.Stmt
    kernels: tuple[DeviceKernel, ...]
    #: For each argument, the bytes that its address must be a multiple of; 1 for a scalar.
    alignments: tuple[int, ...]

    @property
    def takes_status(self) -> bool:
        return any(kernel.takes_status for kernel in self.kernels)

    def schedule(self, scalars: Sequence[Any] = ()) -> Timeline:
        """Run the host code. `scalars` are the values of the scalar arguments, then those of the sizes."""
        host = _Host(self, scalars)
        host(self.host)
        return Timeline(tuple(host.launches), host.peak)

    def to_record(self) -> str:
        return ir.save_json((FORMAT_VERSION, *self))

    @staticmethod
    def from_record(record: str) -> Plan:
        version, *fields = ir.load_json(record)
        if version != FORMAT_VERSION:
            raise ArgumentError(f"the launch plan has version {version!r}, and this release reads {FORMAT_VERSION}")
        plan = Plan(*fields)
        return plan._replace(kernels=tuple(DeviceKernel(*row) for row in plan.kernels))


class _Host(Walker):
    """A visit of an expression gives a constant."""

    def __init__(self, plan: Plan, scalars: Sequence[Any]) -> None:
        super().__init__()
        self.kernels, self.launches, self.used, self.peak = plan.kernels, list[Launch](), 0, 0
        self.values: dict[ir.Var, Any] = {var: Argument(at) for at, var in enumerate(plan.parameters)}
        numbers = (var for var in plan.parameters if var.dtype != "handle")
        for var, value in zip(numbers, scalars, strict=True):
            self.values[var] = ir.const(float(value) if info(var.dtype).is_float else int(value), var.dtype)

    def visit_Var(self, x: ir.Var) -> Any:
        return self.values[x]

    def visit_Expr(self, x: Any) -> Visit[Any]:
        if isinstance(x, ir.IntImm | ir.FloatImm):
            return x
        parts, name = (yield from self.each(x.children())), x.op.name if type(x) is ir.Call else ""
        if isinstance(x, ir.BinaryOp) and (folded := fold_binary(type(x), *parts)) is not None:
            return folded
        if type(x) is ir.Cast or name == "tir.likely":
            return fold_cast(x.dtype, parts[0])
        if type(x) is ir.Not:
            return ir.const(not parts[0].value)
        if type(x) is ir.Select or name == "tir.if_then_else":
            return parts[1] if parts[0].value else parts[2]
        if name in _BITWISE:
            width, operands = info(x.dtype).bits, [part.value for part in parts]
            if name.startswith("tir.shift") and not 0 <= operands[1] < width:  # it saturates, as in a kernel
                operands[1] = width
            return fold_cast(x.dtype, ir.IntImm("uint64", _BITWISE[name](*operands) % (1 << width)))
        raise TreadleError(f"the host cannot work out {x!r}; compute it inside a loop that is bound to GPU threads")

    def visit_For(self, x: ir.For) -> Visit[None]:
        begin, count = (yield x.min).value, (yield x.extent).value
        for value in range(begin, begin + count):
            self.values[x.loop_var] = ir.const(value, x.loop_var.dtype)
            with self.scope():
                yield x.body

    def visit_SeqStmt(self, x: ir.SeqStmt) -> Visit[list[None]]:
        return self.each(x.seq)

    def visit_IfThenElse(self, x: ir.IfThenElse) -> Visit[None]:
        yield x.then_case if (yield x.condition).value else x.else_case or ir.NO_OP

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        if not (yield x.condition).value:
            message = str(getattr(x.message, "value", "an assertion failed"))
            raise (BoundsError if OUT_OF_RANGE in message else TreadleError)(message)
        yield x.body

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        element, before = info(x.dtype), self.used
        size = math.prod(max(0, n.value) for n in (yield from self.each(x.extents))) * element.bytes * element.lanes
        self.values[x.buffer_var] = Scratch(before, size)
        self.used += -(-size // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        self.peak = max(self.peak, self.used)
        yield x.body
        self.used = before

    def visit_Evaluate(self, x: Any) -> Visit[None]:
        if ir.is_no_op(x):
            return
        kernel = self.kernels[x.value.args[0].value]
        grid = tuple(extent.value for extent in (yield from self.each(kernel.grid)))
        if min(grid) <= 0:
            return
        for axis, count, limit in zip("xyz", grid, MAX_GRID):
            if count > limit:
                raise ArgumentError(
                    f"{kernel.symbol} needs {count} blocks along blockIdx.{axis}, and a GPU allows {limit}; "
                    "give each block more work, or bind the longest loop to blockIdx.x"
                )
        given = (self.values[var] for var in kernel.parameters)
        arguments: Any = tuple(v if isinstance(v, tuple) else np.dtype(v.dtype).type(v.value) for v in given)
        self.launches.append(Launch(kernel, grid, arguments))
