"""Makes one stage of the maps after a product that part and join again, so that they can be its epilogue.

    S = sigmoid(P[i, j]);  Y = P[i, j] * S[i, j]    ->    Y = P[i, j] * sigmoid(P[i, j])

A stage is written into its reader only if nothing else reads it and each element is read at its own place, so no
work is repeated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir, te
from treadle.graph.grouping import is_product
from treadle.graph.stages import with_reads
from treadle.ir.traverse import is_pure, substitute
from treadle.te import sizes


def _is_map(op: Any) -> bool:
    is_plain = isinstance(op, te.ComputeOp) and op.reduction is None and op.num_outputs == 1 and not op.attrs
    return is_plain and all(not tests and all(map(is_pure, load.indices)) for load, tests in op.loads())


def _reads_in_place(reader: te.ComputeOp, op: te.ComputeOp) -> bool:
    own = [axis.var for axis in reader.axis]
    places = (load.indices for load, _ in reader.loads() if load.producer.op is op)
    is_alike = len(own) == len(op.axis) and all(map(sizes.is_same, reader.output_shape(0), op.output_shape(0)))
    return is_alike and all(index is var for indices in places for index, var in zip(indices, own))


def _chains(group: Sequence[Any]) -> dict[Any, Any]:
    """For each stage that is to be written into another, that one."""
    after, readers = set[Any](), dict[Any, set[Any]]()
    for op in group:
        sources = {tensor.op for tensor in op.input_tensors}
        for source in sources:
            readers.setdefault(source, set()).add(op)
        if is_product(op) or (_is_map(op) and not after.isdisjoint(sources)):
            after.add(op)
    ends: dict[Any, Any] = {}
    for op in (own for own in reversed(group[:-1]) if own in after and not is_product(own)):
        if len(found := {ends.get(own, own) for own in readers[op]}) == 1:
            if all(_is_map(own) and _reads_in_place(own, op) for own in readers[op]):
                ends[op] = found.pop()
    forks = (own for op, own in readers.items() if op in after and len(own) > 1)
    joined = {ends.get(reader, reader) for own in forks for reader in own}
    return {op: end for op, end in ends.items() if end in joined}


def join_chains(group: Sequence[Any]) -> dict[Any, Any]:
    """The stages that remain, each with what it has become."""
    if not (ends := _chains(group)):
        return dict(zip(group, group))
    new: dict[te.Operation, Any] = {}
    values: dict[te.Operation, ir.Expr] = {}

    def read(load: Any) -> ir.Expr:
        source = load.producer
        if source.op in values:
            return values[source.op]
        return new[source.op].output(source.value_index)(*load.indices) if source.op in new else load

    for op in group:
        if op in ends:
            places = {own.var: end.var.astype(own.var.dtype) for own, end in zip(op.axis, ends[op].axis)}
            values[op] = with_reads(op.replace(body=[substitute(op.body[0], places)]), read).body[0]
        else:
            new[op] = with_reads(op, read)
    return new
