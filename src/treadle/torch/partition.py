"""Cuts an ATen graph into compiled parts, and the nodes that run eagerly between them.

A part runs as early as its inputs allow. A view is defined again in each part that reads it, and made eagerly where
anything else does. So every tensor that leaves a part is dense, and strides and aliases are those of eager mode.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from treadle.torch.lowering import is_view, reason_against, value_of
from treadle.torch.parts import Options, Part, hint_of


class Partition(NamedTuple):
    module: GraphModule
    parts: list[Part]
    #: Each operator that runs eagerly, with the reason.
    eager: list[tuple[str, str]]


def _symbols(graph: Graph) -> dict[Any, tuple[Node, int | None, int]]:
    """For each symbol that is never negative: the input that gives it, as itself or along an axis, and its hint."""
    found: dict[Any, tuple[Node, int | None, int]] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = value_of(node)
        for axis, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and (hint := hint_of(size)) is not None:
                if size.node.shape_env.bound_sympy(size.node.expr).lower >= 0:
                    found.setdefault(size.node.expr, (node, axis, hint))
    return found


def _has_tensors(node: Node) -> bool:
    return any(isinstance(own, torch.Tensor) for own in torch.utils._pytree.tree_leaves(value_of(node)))


def _tensors_of(node: Node) -> list[Node]:
    return list(filter(_has_tensors, node.all_input_nodes))


class _Cutter:
    def __init__(self, module: GraphModule, frozen: Collection[Node], options: Options) -> None:
        self.module, self.frozen, self.options, self.symbols = module, frozen, options, _symbols(module.graph)
        self.typical = {symbol: hint for symbol, (_, _, hint) in self.symbols.items()}
        #: How many parts must have run before each node is there, and the nodes that parts can define.
        self.times, self.compiled, self.eager = dict[Node, int](), set[Node](), list[tuple[str, str]]()
        self.graph, self.made, self.parts = Graph(), dict[Node, Any](), list[Part]()
        last_effect = 0
        for node in module.graph.nodes:
            if self._compiles(node):
                self.compiled.add(node)
                self.times[node] = max((self._readable(own) for own in _tensors_of(node)), default=0) + 1
                if is_view(node) or node.target is operator.getitem:
                    self.times[node] = self.times[node.args[0]]
            else:
                self.times[node] = max(map(self.times.__getitem__, node.all_input_nodes), default=0)
                if node.op == "call_function" and self._has_effect(node):
                    self.times[node] = last_effect = max(last_effect, self.times[node])

    @staticmethod
    def _has_effect(node: Node) -> bool:
        return node.is_impure() or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())

    def _readable(self, node: Node) -> int:
        """How many parts must have run before another can read it."""
        if node in self.compiled and is_view(node):
            return self._readable(node.args[0])
        return self.times[node] - (node in self.compiled)

    def _compiles(self, node: Node) -> bool:
        if node.op != "call_function" or not _has_tensors(node):
            return False
        if node.target is operator.getitem:
            return node.args[0] in self.compiled
        if (reason := reason_against(node, self.typical)) is not None:
            self.eager.append((str(node.target), reason))
        return reason is None

    def _outside(self, node: Node) -> Any:
        """The node in the new graph. A view or a size is made when it is first needed."""
        if node not in self.made:
            if node.target is operator.getitem and node.args[0] in self.compiled and not is_view(node):
                return None  # a result that was not asked for
            self.made[node] = self.graph.node_copy(node, self._outside)
        return self.made[node]

    def _is_needed_outside(self, node: Node, time: int) -> bool:
        def needs(user: Node) -> bool:
            if user not in self.compiled:
                return not (user.target is operator.getitem and not _has_tensors(user))
            return self._is_needed_outside(user, time) if is_view(user) else self.times[user] != time

        return any(map(needs, node.users))

    def _part(self, own: Sequence[Node], time: int) -> None:
        inside, inputs, todo = set(own), dict[Node, None](), list(own)
        while todo:
            for source in (source for source in _tensors_of(todo.pop()) if source not in inside):
                if source in self.compiled and is_view(source):
                    inside.add(source)
                    todo.append(source)
                else:
                    inputs[source] = None
        nodes = [node for node in self.module.graph.nodes if node in inside]
        outputs = [
            node for node in own if isinstance(value_of(node), torch.Tensor) and self._is_needed_outside(node, time)
        ]
        if not outputs:
            return
        self.parts.append(part := Part((list(inputs), outputs), nodes, self.typical, self.frozen, self.options))
        given = list(map(self._outside, inputs))
        for source, axis, _ in self.symbols.values():
            given.append(
                self.made[source] if axis is None else self.graph.call_method("size", (self.made[source], axis))
            )
        results = self.graph.call_function(part.__call__, tuple(given))
        self.made.update(
            (node, self.graph.call_function(operator.getitem, (results, at))) for at, node in enumerate(outputs)
        )

    def cut(self) -> Partition:
        nodes = list(self.module.graph.nodes)
        for time in range(max(self.times.values()) + 1):
            now = [node for node in nodes[:-1] if self.times[node] == time]
            self._part([node for node in now if node in self.compiled and not is_view(node)], time)
            for node in (node for node in now if node not in self.compiled):
                self._outside(node)
        self._outside(nodes[-1])
        return Partition(GraphModule(self.module, self.graph), self.parts, self.eager)


def partitioned(module: GraphModule, frozen: Collection[Node], options: Options) -> Partition:
    return _Cutter(module, frozen, options).cut()
