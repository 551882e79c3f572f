"""Finds the tensors that are 8-bit codes, less a zero and perhaps times a scale, also behind views and padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.graph.graph import Graph
from treadle.graph.stages import is_view
from treadle.ir.op import if_then_else, is_choice
from treadle.ir.traverse import substitute, variables


class Coded(NamedTuple):
    """An element is `code - zero` in int32, or with a scale, that as a float32 times the scale."""

    code: Any
    zero: ir.Expr
    scale: ir.Expr | None

    def at(self, values: Mapping[ir.Var, ir.Expr]) -> Coded:
        return Coded(*(None if part is None else substitute(part, values) for part in self))  # type: ignore[arg-type]

    @property
    def grid_variables(self) -> set[ir.Var]:
        return variables(*(part for part in self[1:] if part is not None))


def table(name: str, axes: Sequence[ir.IterVar], value: ir.Expr) -> ir.Expr:
    """A read of a new stage that holds `value`, over those of the axes that it varies with."""
    used = [axis for axis in axes if axis.var in variables(value)]
    own = [axis.replace(iter_type=ir.IterVar.DataPar) for axis in used]
    return te.ComputeOp(name, "", {}, own, [value]).output(0)(*(axis.var for axis in used))


def _byte(x: Any) -> Any:
    """The read behind a cast from 8 bits to int32."""
    is_cast = type(x) is ir.Cast and x.dtype == "int32" and type(x.value) is ir.ProducerLoad
    return x.value if is_cast and x.value.dtype in ("int8", "uint8") else None


class Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.found = graph, dict[te.Operation, Coded]()

    def read(self, load: Any) -> Coded | None:
        if type(load) is not ir.ProducerLoad or (op := load.producer.op) not in self.found:  # type: ignore[attr-defined]
            return None
        return self.found[op].at({axis.var: i.astype(axis.var.dtype) for axis, i in zip(op.axis, load.indices)})

    def span(self, load: Any) -> tuple[int, int] | None:
        """The least and the greatest element of a constant."""
        if not self.graph.is_fixed(load.producer) or not (array := self.graph.value(load.producer)).size:
            return None
        return int(array.min()), int(array.max())

    def _defined(self, body: Any) -> Coded | None:
        scale, zero = None, ir.ZERO
        if type(body) is ir.Mul and body.dtype == "float32" and type(body.a) is ir.Cast:
            body, scale = body.a.value, body.b
        if type(body) is ir.Sub and (given := _byte(body.b)) is not None:
            span = self.span(given)
            body, zero = body.a, ir.const(span[0]) if span and span[0] == span[1] else body.b
            if (code := _byte(body)) is not None and code.dtype != given.dtype:
                return None
        return None if (code := _byte(body)) is None else Coded(code, zero, scale)

    def _moved(self, op: te.ComputeOp, name: str) -> Coded | None:
        body: Any = op.body[0]
        if is_view(op) and (own := self.read(body)) is not None:
            code = own.code
        elif is_choice(body) and (own := self.read(body.children()[1])) is not None:
            test, _, fill = body.children()
            if getattr(fill, "value", None) != 0 or not own.grid_variables.isdisjoint(variables(test)):
                return None
            code = if_then_else(test, own.code, own.zero.astype(own.code.dtype))
        else:
            return None
        return own._replace(code=op.replace(name=name, body=[code]).output(0)(*(axis.var for axis in op.axis)))

    def add(self, op: te.Operation, name: str) -> None:
        if isinstance(op, te.ComputeOp) and len(op.body) == 1:
            if (own := self._defined(op.body[0]) or self._moved(op, name)) is not None:
                self.found[op] = own
