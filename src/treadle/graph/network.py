"""A network: compute stages of fixed shape and one result each, over named inputs and constant arrays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.ir.traverse import is_pure, rewrite
from treadle.reference.evaluator import evaluate
from treadle.te.reducer import summed_factors
from treadle.te.tensor import producers_first


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(map(int, tensor.shape))


def bytes_of(op: te.Operation) -> int:
    return math.prod(shape_of(op.output(0))) * info(op.output_dtype(0)).bytes


def is_view(op: Any) -> bool:
    """Whether each element is one of another tensor, at a place that depends on no data."""
    is_read = isinstance(op, te.ComputeOp) and type(op.body[0]) is ir.ProducerLoad
    return is_read and all(map(is_pure, op.body[0].indices))


def simplifier_in(op: te.ComputeOp) -> Simplifier:
    """One that knows the ranges of the stage's axes."""
    context = Simplifier()
    for axis in (*op.axis, *op.reduce_axis):
        context.enter_loop(axis.var, axis.range.min, axis.range.extent)
    return context


def with_reads(op: te.ComputeOp, read: Callable[[Any], ir.Expr]) -> te.ComputeOp:
    """The stage with `read(load)` in place of each load."""
    return op.replace(body=[rewrite(op.body[0], lambda x: read(x) if type(x) is ir.ProducerLoad else x)])


@dataclass
class Network:
    inputs: dict[str, te.Tensor] = field(default_factory=dict)
    outputs: list[te.Tensor] = field(default_factory=list)
    #: One for each output. A name may be listed twice.
    output_names: list[str] = field(default_factory=list)
    constants: dict[te.Operation, np.ndarray] = field(default_factory=dict)
    #: What the user knows each stage by. A rewrite keeps that as the stage's name.
    labels: dict[te.Operation, str] = field(default_factory=dict)

    def stages(self) -> list[te.ComputeOp]:
        """Those that the outputs need, producers first."""
        return [op for op in producers_first(t.op for t in self.outputs) if isinstance(op, te.ComputeOp)]

    def readers(self) -> defaultdict[te.Operation, list[te.ComputeOp]]:
        found: defaultdict[te.Operation, list[te.ComputeOp]] = defaultdict(list)
        for op in self.stages():
            for tensor in op.input_tensors:
                found[tensor.op].append(op)
        return found

    def constant(self, array: np.ndarray) -> te.Tensor:
        tensor = te.placeholder(array.shape, array.dtype.name, "constant")
        self.constants[tensor.op] = array
        return tensor

    def value(self, tensor: te.Tensor) -> np.ndarray:
        """The elements of a tensor that depends on no input."""
        if tensor.op in self.constants:
            return self.constants[tensor.op]
        known = {op.output(0): self.constants[op] for op in producers_first([tensor.op]) if op in self.constants}
        with np.errstate(all="ignore"):
            return evaluate(tensor, known).value.astype(tensor.dtype)

    def weights_of(self, op: te.ComputeOp) -> Any:
        """The load of a constant, if the stage sums its products with something else."""
        loads: Sequence[Any] = [x for x in summed_factors(op) or () if type(x) is ir.ProducerLoad]
        return next((load for load in loads if load.producer.op in self.constants), None)

    def redirect(self, new: dict[te.Operation, te.Tensor]) -> None:
        """Let the outputs be what has replaced them, and forget the constants that nothing reads any more."""
        self.outputs = [new[tensor.op] for tensor in self.outputs]
        self.inputs = {name: new.get(tensor.op, tensor) for name, tensor in self.inputs.items()}
        self.constants = {op: self.constants[op] for op in self.readers() if op in self.constants}
        self.labels = {}


class NeedsValues(Exception):
    """The network's shapes depend on the values of these inputs, so it cannot be defined without them."""

    def __init__(self, inputs: dict[str, te.Tensor]) -> None:
        super().__init__(", ".join(inputs))
        self.inputs = inputs
