"""The kernels behind `einsum`.

A signature has a few numbers: its extents, and the strides of its views. The first signatures of a kind get kernels
with all of these fixed. Later ones share kernels in which the numbers that have varied are symbolic, until one has
been called for about as long as a kernel of its own takes to compile.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.ir.traverse import variables
from treadle.kernel.compiler import compile
from treadle.kernel.kernel import Kernel
from treadle.ops.contraction import Parts, as_result, cheapest_order, contracted, real_type
from treadle.ops.subscripts import Contraction, parse
from treadle.te.promotion import working_type

FIXED_SIGNATURES = 2
#: Numbers up to this always stay fixed. Others share a kernel with those that are nearest the same typical value.
ALWAYS_FIXED, TYPICAL = 4, (16, 256, 4096)
#: Rough nanoseconds: to compile, to call a shared kernel, for one multiplication, and for one element of an operand.
COMPILE, CALL, PRODUCT, ELEMENT = 3e8, 3e4, 0.05, 0.5


class Operand(NamedTuple):
    """An array, in the order of the caller's axes."""

    shape: tuple[int, ...]
    dtype: str
    #: If it is compact, its axes from the outermost in memory.
    order: tuple[int, ...] = ()
    #: Otherwise its strides in elements. It is then passed as the flat run of memory that it spans.
    strides: tuple[int, ...] = ()


class Einsum(NamedTuple):
    subscripts: str
    operands: tuple[Operand, ...]
    #: What the operands are converted to, and the type of the result.
    dtype: str
    out_dtype: str
    #: Whether the result is stored with its axes reversed.
    is_fortran: bool = False

    @property
    def contraction(self) -> Contraction:
        parsed = parse(self.subscripts, [operand.shape for operand in self.operands])
        return parsed._replace(output=parsed.output[::-1]) if self.is_fortran else parsed

    def numbers(self) -> dict[str, int]:
        """Each extent by its label, and each stride's magnitude by its operand and axis."""
        strides = ((f"stride{n}_{at}", abs(s)) for n, x in enumerate(self.operands) for at, s in enumerate(x.strides))
        return {**self.contraction.sizes, **dict(strides)}

    def kind(self) -> Einsum:
        """All but the numbers, which are cut down to whether they are 0, 1 or more."""

        def signs(numbers: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(max(-2, min(n, 2)) for n in numbers)

        return self._replace(
            operands=tuple(x._replace(shape=signs(x.shape), strides=signs(x.strides)) for x in self.operands)
        )

    def _operand(self, n: int, labels: tuple[str, ...], values: Mapping[str, Any]) -> tuple[te.Tensor, Parts]:
        """The placeholder, and the operand's parts with their axes in `order`, or else in the caller's."""
        shape, dtype, order, strides = self.operands[n]
        real, name = real_type(dtype), f"operand{n}"
        pair = [] if real == dtype else [2]
        extents = [1 if size == 1 else values[label] for label, size in zip(labels, shape)]
        if not strides:
            given = te.placeholder([*(extents[axis] for axis in order), *pair], real, name)
            return given, [_part(given.shape[:-1], given, list, at) for at in (0, 1)] if pair else [given]

        def position(at: tuple[Any, ...]) -> list[ir.Expr]:
            steps = (i if stride > 0 else size - 1 - i for i, stride, size in zip(at, strides, extents))
            terms = (step.astype("int64") * values[f"stride{n}_{axis}"] for axis, step in enumerate(steps))
            return [sum(terms, ir.const(0, "int64"))]

        span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(shape, strides))
        is_open = any(isinstance(value, ir.Var) for value in values.values())
        given = te.placeholder([te.size_var(f"span{n}", "int64") if is_open else span, *pair], real, name)
        return given, [_part(extents, given, position, *at) for at in ([(0,), (1,)] if pair else [()])]

    def definition(self, typical: Mapping[ir.Var, int]) -> list[Any]:
        """The arguments of the kernel. The variables in `typical` are named after the numbers that they stand for."""
        values: dict[str, Any] = {**self.numbers(), **{var.name: var for var in typical}}
        inputs, output, sizes = self.contraction
        sizes = {**sizes, **{var.name: n for var, n in typical.items() if var.name in sizes}}
        given, parts = zip(*(self._operand(n, labels, values) for n, labels in enumerate(inputs)))
        stored = tuple(own if x.strides else tuple(own[at] for at in x.order) for own, x in zip(inputs, self.operands))
        real = real_type(self.dtype)
        kept = [own if real != self.dtype else own[:1] for own in parts]
        if real != working_type(real):
            kept = [[part if part.dtype == real else part.astype(real) for part in own] for own in kept]
        result = contracted(Contraction(stored, output, sizes), kept, working_type(real), values)
        bound = variables(*(extent for tensor in given for extent in tensor.shape))
        return [*given, *(var for var in typical if var not in bound), as_result(result, self.out_dtype)]


def _part(shape: Any, source: te.Tensor, position: Any, *part: int) -> te.Tensor:
    return te.compute(shape, lambda *at: source(*position(at), *part), f"{source.name}.view")


@dataclass
class _Kind:
    """The signatures that have kernels of their own, and the kernels that others share."""

    fixed: list[dict[str, int]] = field(default_factory=list)
    varied: set[str] = field(default_factory=set)
    #: Each with the numbers that it takes as scalars.
    shared: dict[Hashable, tuple[Kernel, list[str]]] = field(default_factory=dict)


@functools.lru_cache(maxsize=256)
def _kind(kind: Einsum, threads: int, target: str | None) -> _Kind:
    return _Kind()


class Plan:
    """How to run one signature."""

    def __init__(self, einsum: Einsum, threads: int, target: str | None) -> None:
        self._einsum, self._target = einsum, target
        contraction, numbers, kind = einsum.contraction, einsum.numbers(), _kind(einsum.kind(), threads, target)
        self.shape = tuple(contraction.sizes[label] for label in contraction.output)
        if len(kind.fixed) < FIXED_SIGNATURES and numbers not in kind.fixed:
            kind.fixed.append(numbers)
        kind.varied |= {name for name, value in numbers.items() if value != kind.fixed[0][name]}
        typical = {
            name: min(TYPICAL, key=lambda n: abs(math.log(n / value)))
            for name, value in numbers.items()
            if name in kind.varied and value > ALWAYS_FIXED
        }
        elements = sum(math.prod(operand.shape) for operand in einsum.operands) + math.prod(self.shape)
        #: The kernel and its scalars, the time of a call, and how much more may be spent in a shared kernel.
        self._ready: tuple[Kernel, list[int]] | None = None
        self._cost, self._credit = CALL + PRODUCT * cheapest_order(contraction)[0] + ELEMENT * elements, math.inf
        if numbers not in kind.fixed and typical and self._cost < COMPILE and max(numbers.values()) < 2**31:
            key = tuple(typical.items()), tuple(n for name, n in numbers.items() if name not in typical)
            if key not in kind.shared:
                kind.shared[key] = self._compiled({te.size_var(name): n for name, n in typical.items()})
            kernel, scalars = kind.shared[key]
            self._ready, self._credit = (kernel, [numbers[name] for name in scalars]), COMPILE

    def _compiled(self, typical: dict[ir.Var, int]) -> tuple[Kernel, list[str]]:
        """Its reads lie in range by the way that views are made."""
        arguments = self._einsum.definition(typical)
        scalars = [item.name for item in arguments if isinstance(item, ir.Var)]
        return compile(arguments, self._target, hints=typical, check_bounds=False), scalars

    def next_call(self) -> tuple[Kernel, list[int]]:
        """The kernel, and the scalars to pass after the operands."""
        self._credit -= self._cost
        if self._ready is None or self._credit < 0:
            self._ready, self._credit = (self._compiled({})[0], []), math.inf
        return self._ready


plan_for = functools.lru_cache(maxsize=1024)(Plan)
