"""Turns a graph's program into a plan.

Each guard is checked, and each array is given its place, as soon as the sizes that it depends on are known. Arrays
that become known together share an arena. What crosses the edge of a branch or a loop has a slot of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir, te
from treadle.graph.control import BranchOp, LoopOp
from treadle.graph.program import Block, Control, Copy, Program, Read, Use
from treadle.model.arena import ALIGNMENT, aligned, lifetimes, stacking
from treadle.model.registers import Registers
from treadle.runtime.plan import Call, Check, Op, Plan, Port
from treadle.te.assumptions import Guard, Variables
from treadle.te.sizes import Size


class _Assembler:
    def __init__(self, program: Program, variables: Variables) -> None:
        self.bytes, self.variables, self.r = program.sizes, variables, Registers(variables.derived)
        self.calls, self.checks = list[Call](), list[Check]()
        #: The register with the address of each array that has been placed.
        self.addresses: dict[int, int] = {}

    def check(self, guards: Sequence[Guard]) -> list[Guard]:
        """Gives those that must wait."""
        waiting = [guard for guard in guards if not self.r.can_work_out(guard.condition)]
        for condition, problem, label, is_guess in (own for own in guards if self.r.can_work_out(own.condition)):
            sizes = {var.name: self.r.sizes[var] for var in self.r.plain_sizes(condition)}
            self.r.emit(Op.CHECK, len(self.checks), self.r.of(condition))
            self.checks.append(
                Check(f"in {label}, {problem}" if label else problem, is_guess, dict(sorted(sizes.items())))
            )
        return waiting

    def _bytes(self, array: int) -> int:
        return self.r.apply(Op.MAX, self.r.of(self.bytes[array]), self.r.literal(0))

    def _aligned_bytes(self, array: int) -> int:
        r, unit = self.r, self.r.literal(ALIGNMENT)
        if isinstance(size := self.bytes[array], int):
            return r.literal(aligned(size))
        return r.apply(
            Op.MUL, r.apply(Op.DIV, r.apply(Op.ADD, self._bytes(array), r.literal(ALIGNMENT - 1)), unit), unit
        )

    def _place(self, lives: Mapping[int, range], arrays: Sequence[int]) -> None:
        r, starts, ends = self.r, dict[int, int](), dict[int, int]()
        highest = functools.partial(functools.reduce, functools.partial(r.apply, Op.MAX))
        typical = {array: self.variables.at_typical(self.bytes[array]) for array in arrays}
        for array, below in stacking(lives, typical).items():
            starts[array] = highest(sorted({ends[own] for own in below}) or [r.literal(0)])
            ends[array] = r.apply(Op.ADD, starts[array], self._aligned_bytes(array))
        r.emit(Op.RESERVE, slot := r.slot(), highest(sorted(set(ends.values()))), r.literal(0))
        self.addresses.update((array, r.apply(Op.OFFSET, slot, start)) for array, start in starts.items())

    def block(self, block: Block, guards: Sequence[Guard], slots: Mapping[int, int]) -> None:
        """`slots` are for the outputs that have no address yet."""
        r, lives = self.r, lifetimes([step.arrays for step in block.steps])
        own = {n for step in block.steps if isinstance(step, Control) for n in step.arrays[len(step.op.inputs) :]}
        waiting, is_news = [array for array in lives if array not in self.addresses and array not in own], True
        for step in [*block.steps, None]:
            if is_news:
                guards, known = self.check(guards), [n for n in waiting if r.can_work_out(self.bytes[n])]
                for array in (array for array in known if array in slots):
                    r.emit(Op.RESERVE, slots[array], self._bytes(array), r.literal(0))
                    self.addresses[array] = slots[array]
                if inner := [array for array in known if array not in slots]:
                    self._place(lives, inner)
                waiting = [array for array in waiting if array not in self.addresses]
            is_news = isinstance(step, Read | Control)
            if step is not None:
                self._step(step)

    def _step(self, step: Use | Copy | Read | Control) -> None:
        r, places = self.r, [self.addresses.get(array, -1) for array in step.arrays]
        if isinstance(step, Use):
            self.calls.append(Call(step.kernel, places, list(map(r.of, step.sizes)), step.label, step.lookups))
            r.emit(Op.CALL, len(self.calls) - 1)
        elif isinstance(step, Copy):
            r.emit(Op.COPY, places[1], places[0], self._bytes(step.arrays[1]))
        elif isinstance(step, Read):
            for position, var in step.sizes.items():
                r.sizes[var] = r.fresh()
                r.emit(Op.READ, r.sizes[var], r.apply(Op.OFFSET, places[0], r.literal(8 * position)))
        else:
            slots = [r.slot() for _ in step.op.results]
            write: Any = self._branch if isinstance(step.op, BranchOp) else self._loop
            write(step.op, step, places, slots)
            self.addresses.update(zip(step.arrays[len(step.op.inputs) :], slots))

    def _branch(self, op: BranchOp, step: Control, given: Sequence[int], slots: Sequence[int]) -> None:
        r, holds = self.r, self.r.of(op.condition)
        extents = {var: r.fresh() for var in op.extents}
        for arm, (block, test) in enumerate(zip(step.blocks, (holds, r.apply(Op.EQUAL, holds, r.literal(0))))):
            with r.only_if(test):
                self.addresses.update(zip(block.inputs, (given[at] for at in op.passed[arm])))
                self.block(block, block.guards, dict(zip(block.outputs, slots)))
                for var, values in op.extents.items():
                    r.move(extents[var], r.of(values[arm]))
        r.sizes.update(extents)

    def _append(self, slot: int, array: int, counter: int) -> None:
        r, size = self.r, self._bytes(array)
        filled = r.apply(Op.MUL, counter, size)
        r.emit(Op.RESERVE, slot, r.apply(Op.ADD, filled, size), filled)
        r.emit(Op.COPY, r.apply(Op.OFFSET, slot, filled), self.addresses[array], size)

    def _loop(self, op: LoopOp, step: Control, given: Sequence[int], slots: Sequence[int]) -> None:
        r, (block,), zero = self.r, step.blocks, self.r.literal(0)
        for slot, address, array in zip(slots[: op.carried], given, step.arrays):
            r.emit(Op.RESERVE, slot, self._bytes(array), zero)
            r.emit(Op.COPY, slot, address, self._bytes(array))
        starts = {op.counter: 0, **dict.fromkeys(op.found, 0), **{var: own[0] for var, own in op.extents.items()}}
        r.sizes.update({var: r.move(r.fresh(), r.of(value)) for var, value in starts.items()})
        counter, limit, runs = r.sizes[op.counter], r.of(op.limit), r.move(r.fresh(), r.of(op.begins))
        top, following = len(r.code), [r.slot() for _ in slots]
        with r.only_if(runs), r.only_if(r.apply(Op.LESS, counter, limit)):
            self.addresses.update(
                zip(block.inputs, [*slots[: op.carried], *(given[at] for at in op.passed[0][op.carried :])])
            )
            self.block(block, block.guards, dict(zip(block.outputs, following)))
            problem = "an output that a loop stacks must have one shape at every step"
            self.check(
                [Guard(te.any(op.counter < 1, var.equal(size)), problem, op.name) for var, size in op.found.items()]
            )
            for slot, array in list(zip(slots, block.outputs))[op.carried :]:
                self._append(slot, array, counter)
            changes = {**op.found, **{var: own[1] for var, own in op.extents.items()}, op.counter: op.counter + 1}
            moves = [(runs, r.of(op.continues)), *((r.sizes[var], r.of(value)) for var, value in changes.items())]
            for target, source in [(target, r.move(r.fresh(), source)) for target, source in moves]:
                r.move(target, source)
            for slot, other in zip(slots[: op.carried], following):
                r.emit(Op.SWAP, slot, other)
            r.emit(Op.JUMP, top, zero)


def assembled(
    program: Program,
    variables: Variables,
    ports: tuple[Sequence[Port], Sequence[Port]],
    shapes: Sequence[Sequence[Size]],
    entropy: Mapping[str, ir.Var],
) -> Plan:
    """`shapes` are those of the inputs and then of the outputs. An open extent of an input is a plain variable."""
    own, main, (inputs, outputs) = _Assembler(program, variables), program.main, ports
    r, open_extents = own.r, dict.fromkeys(n for shape in shapes[: len(inputs)] for n in shape if isinstance(n, ir.Var))
    r.sizes.update({var: r.fresh() for var in (*open_extents, *entropy.values())})
    guards = own.check(main.guards)
    extents = [list(map(r.of, shape)) if all(map(r.can_work_out, shape)) else None for shape in shapes]
    held = [r.slot() if known is None else None for known in extents[len(inputs) :]]
    r.emit(Op.SIZED)
    for at, array in enumerate([*main.inputs, *(n for n, slot in zip(main.outputs, held) if slot is None)]):
        own.addresses[array] = r.fresh()
        r.emit(Op.ARGUMENT, own.addresses[array], at)
    own.block(main, guards, {array: slot for array, slot in zip(main.outputs, held) if slot is not None})
    registers = [list(map(r.of, shape)) for shape in shapes]
    r.emit(Op.END)
    drawn = {name: r.sizes[var] for name, var in entropy.items()}
    typical = [(r.sizes[var], variables.typical[var]) for var in open_extents]
    return Plan(r.initial, r.code, own.calls, own.checks, r.slots, inputs, outputs, registers, held, drawn, typical)
