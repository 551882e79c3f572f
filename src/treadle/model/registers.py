"""Writes the instructions of a plan, and works out each size once."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir.printer import brief
from treadle.ir.traverse import post_order, variables
from treadle.runtime.plan import FIRST_REGISTER, SLOT_REGISTERS, Op

_OPS: dict[type, Op] = {
    **{ir.Add: Op.ADD, ir.Sub: Op.SUB, ir.Mul: Op.MUL, ir.FloorDiv: Op.DIV, ir.FloorMod: Op.MOD},
    **{
        ir.Min: Op.MIN,
        ir.And: Op.MIN,
        ir.Max: Op.MAX,
        ir.Or: Op.MAX,
        ir.LT: Op.LESS,
        ir.EQ: Op.EQUAL,
        ir.Select: Op.PICK,
    },
}
#: The comparisons that are another one, with its operands turned round or its answer.
_TURNED = {
    ir.GT: (Op.LESS, -1, False),
    ir.LE: (Op.LESS, -1, True),
    ir.GE: (Op.LESS, 1, True),
    ir.NE: (Op.EQUAL, 1, True),
}


class Registers:
    def __init__(self, derived: Mapping[ir.Var, ir.Expr]) -> None:
        self.initial, self.code, self.slots = [0] * FIRST_REGISTER, list[list[int]](), list[int]()
        self.derived, self.literals = derived, dict[int, int]()
        #: The register of each size that has a value at this point, and of each instruction's result that still holds.
        self.sizes: dict[ir.Var, int] = {}
        self._done: dict[Hashable, int] = {}

    def fresh(self, count: int = 1) -> int:
        self.initial += [0] * count
        return len(self.initial) - count

    def slot(self) -> int:
        self.slots.append(self.fresh(SLOT_REGISTERS))
        return self.slots[-1]

    def literal(self, value: int) -> int:
        value = min(max(value, -(2**63)), 2**63 - 1)
        if value not in self.literals:
            self.literals[value] = self.fresh()
            self.initial[-1] = value
        return self.literals[value]

    def emit(self, op: Op, *numbers: int) -> list[int]:
        self.code.append([int(op), *numbers, *[0] * (4 - len(numbers))])
        return self.code[-1]

    def move(self, target: int, source: int) -> int:
        self.emit(Op.PICK, target, source, source, source)
        return target

    def apply(self, op: Op, *operands: int) -> int:
        values = [self.initial[own] for own in operands]
        if op in (Op.ADD, Op.MAX) and all(self.literals.get(value) == own for value, own in zip(values, operands)):
            return self.literal(sum(values) if op == Op.ADD else max(values))
        if (op, *operands) not in self._done:
            self.emit(op, target := self.fresh(), *operands)
            self._done[op, *operands] = target
        return self._done[op, *operands]

    def plain_sizes(self, size: Any) -> set[ir.Var]:
        """Those that it depends on, through any derived ones."""
        found = variables(ir.as_expr(size))
        return found.difference(self.derived).union(
            *(self.plain_sizes(self.derived[v]) for v in found & self.derived.keys())
        )

    def can_work_out(self, size: Any) -> bool:
        return self.plain_sizes(size) <= self.sizes.keys()

    def _node(self, x: Any, parts: list[int]) -> int:
        if type(x) is ir.IntImm:
            return self.literal(x.value)
        if isinstance(x, ir.Var):
            return self.of(self.derived[x]) if x in self.derived else self.sizes[x]
        if type(x) in _OPS or ir.is_call(x, "tir.if_then_else"):
            return self.apply(_OPS.get(type(x), Op.PICK), *parts)
        if type(x) in _TURNED:
            op, direction, is_negated = _TURNED[type(x)]
            answer = self.apply(op, *parts[::direction])
            return self.apply(Op.EQUAL, answer, self.literal(0)) if is_negated else answer
        if type(x) is ir.Not:
            return self.apply(Op.EQUAL, parts[0], self.literal(0))
        if type(x) is ir.Cast and x.dtype != "bool":
            return parts[0]
        raise ArgumentError(f"the size {brief(x)} is not plain integer arithmetic")

    def of(self, size: Any) -> int:
        """The register that has a size's value from here on."""
        done: dict[int, int] = {}
        for x in post_order(root := ir.as_expr(size)):
            done[id(x)] = self._node(x, [done[id(child)] for child in x.children()])
        return done[id(root)]

    @contextlib.contextmanager
    def only_if(self, condition: int) -> Iterator[None]:
        """What is worked out in here is forgotten afterwards."""
        jump, done, sizes = self.emit(Op.JUMP, 0, condition), dict(self._done), dict(self.sizes)
        yield
        jump[1], self._done, self.sizes = len(self.code), done, sizes
