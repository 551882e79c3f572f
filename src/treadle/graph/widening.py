"""Keeps a network's intermediates in float32 where it defines them in float16 or bfloat16."""

from __future__ import annotations

from typing import Any

from treadle import ir, te
from treadle.graph.network import Network, with_reads
from treadle.ir.traverse import replace_nodes
from treadle.te.promotion import is_narrow
from treadle.te.reducer import summed_factors
from treadle.te.tensor import producers_first
from treadle.te.widening import widened_stages


def _with_wide_weights(network: Network, op: te.ComputeOp) -> te.ComputeOp:
    """Narrow weights that meet wide data become plain float32 ones, which layouts and scales can be chosen for."""
    factors: Any = summed_factors(op) or ()
    casts: list[Any] = [
        x for x in factors if type(x) is ir.Cast and type(x.value) is ir.ProducerLoad and is_narrow(x.value.dtype)
    ]
    if len(casts) != 1 or (weights := network.constants.get(casts[0].value.producer.op)) is None:
        return op
    read = network.constant(weights.astype(casts[0].dtype))(*casts[0].value.indices)
    return op.replace(body=[replace_nodes(op.body[0], {id(casts[0]): read})])


def widen(network: Network) -> None:
    if not any(is_narrow(op.output_dtype(0)) for op in producers_first(tensor.op for tensor in network.outputs)):
        return
    new: dict[te.Operation, te.Tensor] = {}
    labels: dict[te.Operation, str] = {}
    for old in network.stages():
        op = with_reads(old, lambda load: new.get(load.producer.op, load.producer)(*load.indices))
        made = widened_stages(op, lambda tensor: tensor.op, keeps_operands=False)
        made[-1] = _with_wide_weights(network, made[-1])
        labels.update(dict.fromkeys(made, network.labels.get(old, old.name)))
        new[old] = made[-1].output(0)
    network.outputs, network.labels = [new.get(tensor.op, tensor) for tensor in network.outputs], labels
