"""Splits a training graph in two. Images that are kept for the backward pass keep their channels innermost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from treadle.torch.lowering import is_view, value_of

aten = torch.ops.aten


def _is_image(node: Any) -> bool:
    value = value_of(node)
    if not isinstance(value, torch.Tensor) or value.ndim != 4 or not value.is_cpu or not value.is_contiguous():
        return False
    return node.op == "call_function" and not is_view(node) and all(isinstance(n, int) for n in value.shape)


def _copy(node: Node, layout: torch.memory_format) -> Node:
    made = node.graph.call_function(aten.clone.default, (node,), {"memory_format": layout})
    made.meta["val"] = (value := value_of(node)).new_empty(value.shape).contiguous(memory_format=layout)
    return made


def forward_and_backward(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> tuple[GraphModule, GraphModule]:
    """Inside a compiled part the copies cost nothing, and anything else still gets the strides that it expects."""
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    convolutions = forward.graph.find_nodes(op="call_function", target=aten.convolution.default)
    if sum(value_of(node).ndim == 4 for node in convolutions) < 2:
        return forward, backward
    end, count = forward.graph.output_node(), options["num_fwd_outputs"]
    results, ports = list(end.args[0]), {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    first = next(node for node in backward.graph.nodes if node.op != "placeholder")
    for at, node in enumerate(results[count:], count):
        if _is_image(node) and node.name in ports and node not in results[:count]:
            with forward.graph.inserting_before(end):
                results[at] = _copy(node, torch.channels_last)
            with backward.graph.inserting_before(first):
                users, restored = list((port := ports[node.name]).users), _copy(port, torch.contiguous_format)
            for user in users:
                user.replace_input_with(port, restored)
            port.meta["val"] = value_of(results[at])
    end.args = (type(end.args[0])(results),)
    forward.recompile()
    backward.recompile()
    return forward, backward
