"""A graph: stages over named inputs and constants, whose sizes are expressions over the inputs' dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.graph import folding
from treadle.ir.traverse import substitute, variables
from treadle.te.reducer import summed_factors
from treadle.te.sizes import Assumptions, Size
from treadle.te.tensor import producers_first

#: Gives a constant's data. It is called each time that is needed, so a large one need not stay in memory.
Loader = Callable[[], np.ndarray]


@dataclass
class Graph:
    inputs: dict[str, te.Tensor] = field(default_factory=dict)
    outputs: list[te.Tensor] = field(default_factory=list)
    #: One for each output. A name may be listed twice.
    output_names: list[str] = field(default_factory=list)
    constants: dict[te.Operation, Loader] = field(default_factory=dict)
    #: What the user knows each stage by. A rewrite keeps that as the stage's name.
    labels: dict[te.Operation, str] = field(default_factory=dict)
    #: Each symbolic size, with a typical value.
    sizes: dict[ir.Var, int] = field(default_factory=dict)
    assumptions: Assumptions = field(default_factory=Assumptions)
    _fixed: dict[te.Operation, bool] = field(default_factory=dict)

    def copy(self) -> Graph:
        """One that rewrites can change without changing this."""
        return replace(self, outputs=list(self.outputs), constants=dict(self.constants), _fixed=dict(self._fixed))

    def stages(self) -> list[te.Operation]:
        """Those that the outputs need, producers first."""
        return [op for op in producers_first(t.op for t in self.outputs) if not isinstance(op, te.PlaceholderOp)]

    def readers(self) -> defaultdict[te.Operation, list[te.Operation]]:
        found: defaultdict[te.Operation, list[te.Operation]] = defaultdict(list)
        for op in self.stages():
            for source in dict.fromkeys(tensor.op for tensor in op.input_tensors):
                found[source].append(op)
        return found

    def size(self, name: str, typical: int) -> ir.Var:
        self.sizes[var := te.size_var(name, "int64")] = typical
        return var

    def typical(self, size: Size) -> int:
        values = {var: ir.const(self.sizes[var], var.dtype) for var in variables(ir.as_expr(size))}
        return Simplifier().linear(substitute(ir.as_expr(size), values)).value or 0

    def constant(self, array: np.ndarray) -> te.Tensor:
        return self.deferred(array.shape, array.dtype.name, lambda: array)

    def deferred(self, shape: Any, dtype: str, load: Loader) -> te.Tensor:
        tensor = te.placeholder(shape, dtype, "constant")
        self.constants[tensor.op] = load
        return tensor

    def is_fixed(self, tensor: te.Tensor) -> bool:
        """Whether it depends on no input and no size, and `value` can work it out."""
        todo = [tensor.op]
        while todo:
            if (op := todo[-1]) in self._fixed:
                todo.pop()
            elif waiting := [own.op for own in op.input_tensors if own.op not in self._fixed]:
                todo += waiting
            elif isinstance(op, te.ComputeOp) and all(self._fixed[own.op] for own in op.input_tensors):
                is_sized = self.sizes and not self.sizes.keys().isdisjoint(variables(*op.axis, *op.body))
                self._fixed[op] = not is_sized and folding.can_evaluate(op)
            else:
                self._fixed[op] = op in self.constants
        return self._fixed[tensor.op]

    def loader(self, tensor: te.Tensor) -> Loader:
        """For a tensor that is fixed."""
        sources = {op: self.constants[op] for op in producers_first([tensor.op]) if op in self.constants}
        return sources.get(tensor.op) or (lambda: folding.evaluate(tensor, sources))

    def value(self, tensor: te.Tensor) -> np.ndarray:
        return self.loader(tensor)()

    def weights_of(self, op: te.Operation) -> Any:
        """The load of something fixed, if the stage sums its products with something else."""
        factors: Any = (summed_factors(op) if isinstance(op, te.ComputeOp) else None) or ()
        return next((x for x in factors if type(x) is ir.ProducerLoad and self.is_fixed(x.producer)), None)  # type: ignore[arg-type]

    def redirect(self, new: Mapping[te.Operation, te.Operation]) -> None:
        """Let the ports be what has replaced them, and forget the constants that nothing reads any more."""
        self.outputs = [replaced(tensor, new) for tensor in self.outputs]
        self.inputs = {name: replaced(tensor, new) for name, tensor in self.inputs.items()}
        self.constants = {op: self.constants[op] for op in self.readers() if op in self.constants}
        self.labels, self._fixed = {}, {}


def replaced(tensor: Any, new: Mapping[te.Operation, te.Operation]) -> te.Tensor:
    return new[tensor.op].output(tensor.value_index) if tensor.op in new else tensor


class NeedsValues(Exception):
    """The graph's shapes depend on the values of these inputs, so it cannot be defined without them."""

    def __init__(self, inputs: dict[str, te.Tensor]) -> None:
        super().__init__(", ".join(inputs))
        self.inputs = inputs
