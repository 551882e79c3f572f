"""The steps of a schedule, to print, store and replay."""

from __future__ import annotations

import ast
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.node import Object
from treadle.ir.traverse import substitute, variables
from treadle.tir.schedule.instruction import BlockRV, Instruction, InstructionKind, LoopRV, Namer, plain, spell

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {"tir.const": ir.const, "float": float}


def _handles_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [handle for item in value for handle in _handles_in(item)]
    return list(variables(value)) if isinstance(value, ir.Expr) else [value] * isinstance(value, BlockRV | LoopRV)


def _input_to_json(value: Any, name_of: Namer) -> Any:
    if isinstance(value, list):
        return [_input_to_json(item, name_of) for item in value]
    return value if isinstance(value, int | float) else spell(value, name_of)


def arithmetic(node: ast.expr, handles: Mapping[str, Any]) -> Any:
    """The value of integer arithmetic on named values, or of a literal."""
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](arithmetic(node.left, handles), arithmetic(node.right, handles))
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _CONSTRUCTORS:
        return _CONSTRUCTORS[ast.unparse(node.func)](*(arithmetic(arg, handles) for arg in node.args))
    if isinstance(node, ast.Name):
        if node.id not in handles:
            raise ArgumentError(f"{node.id} is used before any instruction gives it")
        return handles[node.id]
    return ast.literal_eval(node)


def _input_from_json(value: Any, handles: Mapping[str, Any]) -> Any:
    """Text is a quoted string, None, or arithmetic on handles. It is interpreted, never evaluated."""
    if isinstance(value, list | tuple):
        return [_input_from_json(item, handles) for item in value]
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith('"') else arithmetic(ast.parse(value, mode="eval").body, handles)


def _run(
    sch: Any, kind: InstructionKind, inputs: Sequence[Any], attrs: Sequence[Any], decision: Any, expected: int
) -> list[Any]:
    positional, keywords = kind.arguments(inputs, plain(attrs), plain(decision))
    result = getattr(sch, kind.method)(*positional, **keywords)
    outputs = list(result) if kind.gives_list else [] if result is None else [result]
    if len(outputs) != expected:
        raise ArgumentError(f"{kind.name} gave {expected} results when it was recorded and gives {len(outputs)} here")
    return outputs


class Trace(Object):
    """Instructions in order, and the decisions of those that sample."""

    def __init__(self, insts: Sequence[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None) -> None:
        self.insts = list(insts)
        self.decisions = {inst: self._converted(decision) for inst, decision in (decisions or {}).items()}

    @staticmethod
    def _converted(decision: Any) -> Any:
        return list(ir.convert(decision)) if isinstance(decision, list | tuple) else ir.convert(decision)

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = self._converted(decision)

    def pop(self) -> Instruction | None:
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def _until(self, remove_postproc: bool) -> list[Instruction]:
        marks = (at for at, inst in enumerate(self.insts) if remove_postproc and inst.kind.name == "EnterPostproc")
        return self.insts[: next(marks, len(self.insts))]

    def _namer(self) -> Namer:
        outputs = (output for inst in self.insts for output in inst.outputs)
        names = {
            id(x): f"{'b' if isinstance(x, BlockRV) else 'l' if isinstance(x, LoopRV) else 'v'}{at}"
            for at, x in enumerate(outputs)
        }

        def name_of(handle: Any) -> str:
            if id(handle) not in names:
                raise ArgumentError(
                    f"the trace uses {getattr(handle, 'name', 'a handle')}, which none of its instructions gives"
                )
            return names[id(handle)]

        return name_of

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """Lines of Python that repeat the steps on a schedule called `sch`."""
        name_of = self._namer()
        return [inst.as_python(name_of, self.get_decision(inst)) for inst in self._until(remove_postproc)]

    def __repr__(self) -> str:
        return "\n".join(self.as_python())

    def as_json(self, remove_postproc: bool = False) -> list[Any]:
        """Plain lists: the instructions, then the decisions by instruction number."""
        name_of, insts = self._namer(), self._until(remove_postproc)
        rows = [
            [
                i.kind.name,
                _input_to_json(i.kind.stored(i.inputs), name_of),
                plain(i.attrs),
                list(map(name_of, i.outputs)),
            ]
            for i in insts
        ]
        return [rows, [[at, plain(self.decisions[inst])] for at, inst in enumerate(insts) if inst in self.decisions]]

    def apply_to_schedule(
        self, sch: Any, remove_postproc: bool, decision_provider: Callable[..., Any] | None = None
    ) -> None:
        """Replay. `decision_provider(inst, inputs, attrs, decision)` may change each decision."""
        handles: dict[Any, Any] = {}

        def translated(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(translated, value))
            if isinstance(value, ir.Expr):
                return substitute(value, handles)
            return handles[value] if isinstance(value, BlockRV | LoopRV) else value

        for inst in self._until(remove_postproc):
            inputs, decision = translated(inst.inputs), self.get_decision(inst)
            if decision_provider is not None:
                decision = decision_provider(inst, inputs, inst.attrs, decision)
            handles.update(zip(inst.outputs, _run(sch, inst.kind, inputs, inst.attrs, decision, len(inst.outputs))))

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Any) -> None:
        """Replay what `as_json` gave. That is format version 1; a later one will add its number as a third item."""
        handles: dict[str, Any] = {}
        where = "the trace"
        try:
            rows, decided, *version = json_obj
            if version not in ([], [1]):
                raise ArgumentError(f"the trace has format version {version[0]!r}, and this release reads version 1")
            decisions = dict(decided)
            for at, row in enumerate(rows):
                where = f"instruction {at} of the trace"
                name, inputs, attrs, outputs = row
                arguments = _input_from_json(list(inputs), handles)
                handles.update(
                    zip(
                        outputs, _run(sch, InstructionKind.get(name), arguments, attrs, decisions.get(at), len(outputs))
                    )
                )
        except TreadleError:
            raise
        except (TypeError, ValueError, SyntaxError, ArithmeticError, RecursionError, MemoryError) as error:
            raise ArgumentError(f"{where} is not what as_json writes: {error}") from None

    def with_decision(self, inst: Instruction, decision: Any, remove_postproc: bool) -> Trace:
        return self._subset(self._until(remove_postproc), {**self.decisions, inst: decision})

    def simplified(self, remove_postproc: bool) -> Trace:
        """Without the queries and samples whose results go unused."""
        used: set[int] = set()
        kept = []
        for inst in reversed(self._until(remove_postproc)):
            if not inst.kind.is_pure or any(id(output) in used for output in inst.outputs):
                used.update(map(id, _handles_in(inst.inputs)))
                kept.append(inst)
        return self._subset(kept[::-1], self.decisions)

    @staticmethod
    def _subset(insts: Sequence[Instruction], decisions: Mapping[Instruction, Any]) -> Trace:
        return Trace(insts, {inst: decisions[inst] for inst in insts if inst in decisions})
