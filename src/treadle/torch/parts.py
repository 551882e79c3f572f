"""A run of nodes, compiled as one model at its first call."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from treadle import ops, te
from treadle.model.cache import CachedModel
from treadle.model.description import Description, Variant
from treadle.model.model import Model, described
from treadle.target.math_mode import Math
from treadle.target.target import resolve
from treadle.te import sizes
from treadle.torch.lowering import Lowering, arguments_of, value_of
from treadle.torch.tensors import DTYPES, as_array, as_tensor, team, unowned

#: How many sets of frozen weights stay packed, for modules that share their code.
MAX_FROZEN = 16


class Options(NamedTuple):
    freeze: bool = False
    math: Math = Math.DEFAULT


def hint_of(size: Any) -> int | None:
    return size if isinstance(size, int) else size.node.hint


def memory_order(value: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost in, or None if that is their own order."""
    strides = list(map(hint_of, value.stride()))
    wide = [at for at, n in enumerate(value.shape) if hint_of(n) != 1 and strides[at]]
    moved = dict(zip(wide, sorted(wide, key=lambda at: -(strides[at] or 0))))
    order = [moved.get(at, at) for at in range(value.ndim)]
    return None if order == sorted(order) else order


def _inverse(order: Sequence[int] | None) -> list[int] | None:
    return order and np.argsort(order).tolist()  # type: ignore[return-value]


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}{memory_order(value)}"
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, tuple | list) else repr(value)


class Part:
    """It is called with its input tensors, and then with the value of each symbol of `typical`."""

    def __init__(
        self,
        ports: tuple[Sequence[Node], Sequence[Node]],
        nodes: Sequence[Node],
        typical: dict[Any, int],
        frozen: Collection[Node],
        options: Options,
    ) -> None:
        (self.inputs, self.outputs), self.nodes, self.typical, self.math = ports, nodes, typical, options.math
        self.__name__, self._models = "treadle_part", dict[Any, tuple[Model, Any]]()
        self._orders = [memory_order(value_of(node)) for node in self.inputs]
        self._returns = [_inverse(memory_order(value_of(node))) for node in self.outputs]
        self._frozen = [at for at, node in enumerate(self.inputs) if node in frozen]
        self._views: dict[int, tuple[int, np.ndarray]] = {}
        self._is_static = [
            node.op == "placeholder" and order is None and all(isinstance(n, int) and n for n in value_of(node).shape)
            for node, order in zip(self.inputs, self._orders)
        ]
        self._fed = [at for at in range(len(self.inputs)) if at not in self._frozen]

    def _input(self, own: Lowering, at: int, constant: np.ndarray | None) -> te.Tensor:
        value, order, graph = value_of(self.inputs[at]), self._orders[at], own.graph
        shape = own.symbols.shape(value)
        shape = shape if order is None else [shape[axis] for axis in order]
        if constant is not None:
            given = graph.constant(constant)
        else:
            named = [
                n if isinstance(n, int) else graph.size(f"axis {axis} of x{at}", graph.typical(n))
                for axis, n in enumerate(shape)
            ]
            given = graph.inputs[f"x{at}"] = te.placeholder(named, DTYPES[value.dtype], self.inputs[at].name)
        sizes.same_shapes(given.shape, shape)
        return given if order is None else ops.permute_dims(given, _inverse(order))

    def _described(self, constants: dict[int, np.ndarray], variant: Variant) -> Description:
        graph = (own := Lowering(self.typical)).graph
        with graph.assumptions.in_force():
            marks = {
                str(symbol): te.placeholder([own.symbols.converted(symbol), 0], "uint8") for symbol in self.typical
            }
            own.values.update((node, self._input(own, at, constants.get(at))) for at, node in enumerate(self.inputs))
            graph.inputs.update(marks)
            for node in self.nodes:
                own.add(node)
            for node in self.outputs:
                order = memory_order(value_of(node))
                graph.outputs.append(own.values[node] if order is None else ops.permute_dims(own.values[node], order))
                graph.output_names.append(node.name)
        return described(graph, variant)

    def _identity(self) -> bytes:
        """All that the code depends on, whatever the nodes are called."""
        numbers = {node: at for at, node in enumerate((*self.inputs, *self.nodes))}
        lines = [_text(value_of(node)) for node in numbers]
        for node in self.nodes:
            given = arguments_of(node) if isinstance(node.target, torch._ops.OpOverload) else node.args
            spelled = torch.fx.node.map_arg(
                given, lambda own: f"%{numbers[own]}" if own in numbers else _text(value_of(own))
            )
            lines.append(f"{getattr(node.target, '__name__', '')} {spelled}")
        return repr([lines, [numbers[node] for node in self.outputs], self.typical, torch.__version__]).encode()

    def model(self, given: Sequence[Any]) -> Model:
        """Frozen weights are told apart by their memory, which stays theirs as long as the model holds them."""
        threads = torch.get_num_threads()
        if (found := self._models.get(key := (threads, *[given[at].data_ptr() for at in self._frozen]))) is None:
            constants, target = (
                {at: as_array(given[at], self._orders[at]) for at in self._frozen},
                resolve(f"llvm -num-cores={threads}"),
            )
            cached = (
                None
                if constants
                else CachedModel(self._identity(), (target.machine, threads, self.math), lambda path, _: path)
            )
            found = (
                Model(functools.partial(self._described, constants), target, self.math, False, cached),
                [given[at] for at in self._frozen],
            )
            found[0].threads = team()
            self._models = {**dict(list(self._models.items())[1 - MAX_FROZEN :]), key: found}
        return found[0]

    def _array(self, at: int, tensor: torch.Tensor) -> np.ndarray:
        """Weights stay where they are from call to call, and a view of one takes longer to make than to look up."""
        if not self._is_static[at] or not tensor.is_contiguous() or tensor.is_neg():
            return as_array(tensor, self._orders[at])
        if (known := self._views.get(at)) is None or known[0] != tensor.data_ptr():
            known = self._views[at] = tensor.data_ptr(), unowned(as_array(tensor))
        return known[1]

    def __call__(self, *given: Any) -> list[torch.Tensor]:
        arrays = [self._array(at, given[at]) for at in self._fed]
        arrays += [np.empty((size, 0), "uint8") for size in given[len(self.inputs) :]]
        results = self.model(given).run_in_order(arrays)
        return list(map(as_tensor, results, self._returns))

    def kernels(self) -> list[str]:
        """The label of each call, once it has been compiled."""
        return [label for model, _ in list(self._models.values())[-1:] for label in model.kernel_labels()]
