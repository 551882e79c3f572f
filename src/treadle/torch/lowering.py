"""Nodes of an ATen graph as tensor expressions."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from treadle import ops, te
from treadle.errors import InternalError
from treadle.graph.graph import Graph
from treadle.ir.dtype import info
from treadle.te import sizes
from treadle.te.broadcast import stored_as
from treadle.torch.call import Call, Operator, Symbols, Unsupported, converted, dtype_of
from treadle.torch.operators import OPERATORS
from treadle.torch.operators.views import VIEWS

#: The operators of `torch.ops.prims` that mean what their entries do.
_PRIMS = ("broadcast_in_dim", "convert_element_type", "iota", "rev")
#: Those whose operand may be a float that is known only at the call.
_TAKE_REALS = ("add", "sub", "mul", "div")


def _entry(target: Any, table: Mapping[str, Operator]) -> Operator | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = target.overloadpacket.__name__
    if target.namespace != ("prims" if name in _PRIMS else "aten"):
        return None
    return table.get(target.__name__) or table.get(name)


def has_entry(target: Any) -> bool:
    return _entry(target, OPERATORS) is not None


def is_view(node: Node) -> bool:
    return _entry((node.args[0] if node.target is operator.getitem else node).target, VIEWS) is not None


def value_of(argument: Any) -> Any:
    """With the fake value of each node."""
    return torch.fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def arguments_of(node: Node) -> list[Any]:
    """All of them, in the order of its schema."""
    schema: Any = node.target._schema
    return [*node.args, *(node.kwargs.get(own.name, own.default_value) for own in schema.arguments[len(node.args) :])]


def _require_plain(value: Any) -> None:
    if isinstance(value, tuple | list):
        for own in value:
            _require_plain(own)
    elif isinstance(value, torch.Tensor):
        if value.device.type != "cpu" or value.layout != torch.strided or value.is_nested:
            raise Unsupported(f"a tensor on {value.device} with the layout {value.layout} is not supported")
        dtype_of(value.dtype)
    elif isinstance(value, complex | torch.SymFloat | torch.SymBool):
        raise Unsupported(f"a {type(value).__name__} argument is not supported")


class Lowering:
    def __init__(self, typical: dict[Any, int]) -> None:
        self.graph, self.values = Graph(), dict[Node, Any]()
        self.symbols = Symbols(self.graph, typical)

    def _argument(self, given: Any) -> Any:
        if isinstance(given, tuple | list):
            return list(map(self._argument, given))
        if not isinstance(given, Node):
            return given
        if isinstance(value := given.meta.get("val"), torch.SymFloat):
            return self.symbols.real(value.node.expr)
        if not isinstance(value, torch.Tensor | torch.SymInt | int):
            raise Unsupported(f"the argument {given.name} is no tensor and no size")
        return self.values[given] if isinstance(value, torch.Tensor) else self.symbols.size(value)

    def _settled(self, node: Node, result: Any, wanted: Any) -> Any:
        """With PyTorch's shape and dtype."""
        if not isinstance(wanted, torch.Tensor):
            return wanted and [self._settled(node, *pair) for pair in zip(result, wanted, strict=True)]
        shape, dtype = self.symbols.shape(wanted), dtype_of(wanted.dtype)
        if not sizes.same(sizes.count(result.shape), sizes.count(shape)):
            raise InternalError(f"{node.target} gave {result!r}, where PyTorch has the shape {shape}")
        result = result if sizes.same_shapes(result.shape, shape) else ops.reshape(result, shape)
        result = (
            stored_as(result, dtype)
            if info(dtype).is_float and info(result.dtype).is_float
            else converted(result, dtype)
        )
        todo = [result.op]
        while todo:
            if (op := todo.pop()) not in self.graph.labels:
                self.graph.labels[op] = self.graph.assumptions.label
                todo += (tensor.op for tensor in op.input_tensors)
        return result

    def add(self, node: Node) -> None:
        """Its tensors must be in `values`, and the graph's assumptions in force."""
        if node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        if (function := _entry(node.target, OPERATORS)) is None:
            raise Unsupported("Treadle lacks this operator")
        given, wanted = arguments_of(node), node.meta["val"]
        fakes, takes_reals = value_of(given), node.target.overloadpacket.__name__ in _TAKE_REALS
        _require_plain([[own for own in fakes if not (takes_reals and isinstance(own, torch.SymFloat))], wanted])
        self.graph.assumptions.label = f"{node.target.overloadpacket.__name__} {node.name}"
        call, arguments = Call(self.symbols, fakes, wanted), self._argument(given)
        if isinstance(wanted, torch.Tensor) and any(sizes.is_fixed(n, 0) for n in call.shape):
            self.values[node] = ops.full(call.shape, 0, call.dtype)
        else:
            self.values[node] = self._settled(node, function(call, *arguments), wanted)

    def stand_in(self, value: torch.Tensor) -> te.Tensor:
        return te.placeholder(self.symbols.shape(value), dtype_of(value.dtype))


def reason_against(node: Node, typical: dict[Any, int]) -> str | None:
    """Why the node cannot be compiled, which defining it alone shows."""
    own = Lowering(typical)
    try:
        with own.graph.assumptions.in_force():
            if has_entry(node.target):
                tensors = (source for source in node.all_input_nodes if isinstance(value_of(source), torch.Tensor))
                own.values.update((source, own.stand_in(value_of(source))) for source in tensors)
            own.add(node)
    except Unsupported as reason:
        return str(reason)
    return None
