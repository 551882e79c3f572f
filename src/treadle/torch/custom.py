"""A function of tensor expressions as an operator of PyTorch, with its gradients, for any shapes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch

from treadle import ir, te
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.graph.graph import Graph
from treadle.ir.dtype import info
from treadle.model.description import Description, Variant
from treadle.model.model import Model, described
from treadle.te import sizes
from treadle.te.assumptions import Assumptions
from treadle.torch.parts import hint_of
from treadle.torch.tensors import DTYPES, as_array, as_tensor, team

Definition = Callable[..., Sequence[te.Tensor]]
#: For each tensor, its dtype and its shape.
Kinds = tuple[tuple[str, tuple[int, ...]], ...]

_numbers = itertools.count()
_SIZES: dict[type, Callable[..., Any]] = {
    ir.Add: lambda a, b: a + b,
    ir.Sub: lambda a, b: a - b,
    ir.Mul: lambda a, b: a * b,
    ir.FloorDiv: lambda a, b: a // b,
    ir.FloorMod: lambda a, b: a % b,
    ir.Min: torch.sym_min,
    ir.Max: torch.sym_max,
    ir.Cast: lambda a: a,
}


def _size(x: Any, values: dict[ir.Var, Any]) -> Any:
    if isinstance(x, int | ir.IntImm | ir.Var):
        return values[x] if isinstance(x, ir.Var) else int(x)
    return _SIZES[type(x)](*(_size(own, values) for own in x.children()))


def _graph(define: Definition, names: Sequence[str], kinds: Kinds, opened: Container[tuple[int, int]]) -> Graph:
    """`opened` has the tensor and the axis of each extent that is only typical."""
    graph = Graph(assumptions=Assumptions())
    with graph.assumptions.in_force():
        for number, (name, (dtype, shape)) in enumerate(zip(names, kinds)):
            extents = [
                graph.size(f"axis {at} of {name}", max(n, 2)) if (number, at) in opened else n
                for at, n in enumerate(shape)
            ]
            graph.inputs[name] = te.placeholder(extents, dtype, name)
        graph.outputs = list(define(*graph.inputs.values()))
    graph.output_names = list(map(str, range(len(graph.outputs))))
    return graph


def _extents(kinds: Kinds) -> dict[tuple[int, int], int]:
    return {(number, at): n for number, (_, shape) in enumerate(kinds) for at, n in enumerate(shape)}


class _Compiled(NamedTuple):
    model: Model
    #: The extents that no call has changed yet.
    fixed: dict[tuple[int, int], int]


class _Operator:
    """It takes a list of tensors, and gives one. Its gradient is another of its kind, and so on."""

    def __init__(self, define: Definition, names: Sequence[str]) -> None:
        self.define, self.names, self._models = define, names, dict[Any, _Compiled]()
        self._gradients: dict[Any, _Operator] = {}
        schema = "(Tensor[] inputs) -> Tensor[]"
        self.call: Any = torch.library.custom_op(
            f"treadle::operator{next(_numbers)}", self._run, mutates_args=(), schema=schema
        )
        self.call.register_fake(self._fakes)
        self.call.register_autograd(
            self._backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0])
        )

    def _kinds(self, inputs: Sequence[torch.Tensor]) -> Kinds:
        for name, own in zip(self.names, inputs):
            if not own.is_cpu or own.dtype not in DTYPES:
                raise ArgumentTypeError(
                    f"{name} must be a tensor of real numbers on the CPU, got {own.dtype} on {own.device}"
                )
        return tuple((DTYPES[own.dtype], tuple(hint_of(n) or 0 for n in own.shape)) for own in inputs)

    def _described(self, kinds: Kinds, opened: Container[tuple[int, int]], variant: Variant) -> Description:
        seen = kinds if variant.seen is None else tuple((own[0], variant.seen[n]) for own, n in zip(kinds, self.names))
        return described(_graph(self.define, self.names, seen, opened), variant)

    def _run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        kinds, threads = self._kinds(inputs), torch.get_num_threads()
        extents = _extents(kinds)  # one of 1 may broadcast, so it is never open
        known = self._models.get(key := (threads, *((dtype, *(n == 1 for n in shape)) for dtype, shape in kinds)))
        if known is None or not known.fixed.items() <= extents.items():
            fixed = extents if known is None else dict(known.fixed.items() & extents.items())
            source = functools.partial(self._described, kinds, extents.keys() - fixed.keys())
            known = self._models[key] = _Compiled(Model(source, f"llvm -num-cores={threads}"), fixed)
            known.model.threads = team()
        return list(map(as_tensor, known.model.run_in_order(list(map(as_array, inputs)))))

    def _fakes(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        shapes: Any = (own.shape for own in inputs)
        opened = {
            (number, at) for number, own in enumerate(shapes) for at, n in enumerate(own) if not isinstance(n, int)
        }
        graph = _graph(self.define, self.names, self._kinds(inputs), opened)
        pairs = (pair for own, given in zip(graph.inputs.values(), inputs) for pair in zip(own.shape, given.shape))
        values = {var: size for var, size in pairs if isinstance(var, ir.Var)}
        with graph.assumptions.in_force():
            shapes = [[_size(n, values) for n in sizes.shape_of(own)] for own in graph.outputs]
        return [
            inputs[0].new_empty(shape, dtype=getattr(torch, own.dtype)) for shape, own in zip(shapes, graph.outputs)
        ]

    def _pulled_back(self, wanted: Sequence[int], *given: te.Tensor) -> list[te.Tensor]:
        inputs, heads = given[: len(self.names)], given[len(self.names) :]
        pairs = ((own, head) for own, head in zip(self.define(*inputs), heads) if info(own.dtype).is_float)
        parts = [te.gradient(own, [inputs[at] for at in wanted], head) for own, head in pairs]
        return [sum(own[1:], own[0]) for own in zip(*parts)]

    def _backward(self, context: Any, heads: Sequence[torch.Tensor]) -> Any:
        inputs = context.saved_tensors
        if (wanted := tuple(at for at, own in enumerate(inputs) if own.requires_grad)) not in self._gradients:
            names = [
                *self.names,
                *(f"the gradient of result {at} of {len(self.names)} tensors" for at in range(len(heads))),
            ]
            self._gradients[wanted] = _Operator(functools.partial(self._pulled_back, wanted), names)
        found = dict(zip(wanted, self._gradients[wanted].call([*inputs, *heads])))
        return list(map(found.get, range(len(inputs))))


def operator(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` takes `te` tensors, one for each parameter that has no default, and gives one or several.

    The result does the same with PyTorch's tensors. It is compiled for the shapes of the first call. An extent that
    changes is then compiled open, once, for all its values.
    """
    parameters = inspect.signature(define).parameters.values()
    names = [own.name for own in parameters if own.default is own.empty and own.kind <= own.POSITIONAL_OR_KEYWORD]

    def listed(*tensors: te.Tensor) -> Sequence[te.Tensor]:
        found = found if isinstance(found := define(*tensors), tuple | list) else [found]
        if not found or not all(isinstance(own, te.Tensor) for own in found):
            raise ArgumentError(f"an operator's definition must give one or more te tensors, got {found!r}")
        return found

    call = _Operator(listed, names).call._opoverload

    @functools.wraps(define)
    def apply(*tensors: torch.Tensor) -> Any:
        if len(tensors) != len(names) or not all(isinstance(own, torch.Tensor) for own in tensors):
            raise ArgumentTypeError(f"the operator takes one tensor for each of {names}")
        results = call(list(tensors))
        return results[0] if len(results) == 1 else tuple(results)

    return apply
