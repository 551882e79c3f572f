"""Keeps a graph's intermediates in float32 where it defines them in float16 or bfloat16."""

from __future__ import annotations

from typing import Any

from treadle import ir, te
from treadle.graph.graph import Graph
from treadle.graph.stages import with_sources
from treadle.ir.traverse import replace_nodes
from treadle.te.promotion import is_narrow
from treadle.te.reducer import summed_factors
from treadle.te.tensor import producers_first
from treadle.te.widening import widened_stages


def _with_wide_weights(graph: Graph, op: te.ComputeOp) -> te.ComputeOp:
    """Narrow filters that meet wide data become float32, which layouts and scales can be chosen for. Matrices stay."""
    factors: Any = summed_factors(op) or () if len(op.reduce_axis) > 1 else ()
    casts: list[Any] = [
        x for x in factors if type(x) is ir.Cast and type(x.value) is ir.ProducerLoad and is_narrow(x.value.dtype)
    ]
    if len(casts) != 1 or (load := graph.constants.get(casts[0].value.producer.op)) is None:
        return op
    narrow, dtype = casts[0].value, casts[0].dtype
    read = graph.deferred(narrow.producer.shape, dtype, lambda: load().astype(dtype))(*narrow.indices)
    return op.replace(body=[replace_nodes(op.body[0], {id(casts[0]): read})])


def widen(graph: Graph) -> None:
    if not any(is_narrow(own.dtype) for op in producers_first(t.op for t in graph.roots) for own in op.outputs()):
        return
    new: dict[te.Operation, te.Operation] = {}
    labels: dict[te.Operation, str] = {}
    for old in graph.stages():
        made = [op := with_sources(old, new)]
        if isinstance(op, te.ComputeOp):
            made = list(widened_stages(op, lambda tensor: tensor.op, keeps_operands=False))
            made[-1] = _with_wide_weights(graph, made[-1])
        labels.update(dict.fromkeys(made, graph.labels.get(old, old.name)))
        new[old] = made[-1]
    graph.redirect(new)
    graph.labels = labels
