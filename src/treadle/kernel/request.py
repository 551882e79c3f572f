"""The checked arguments of `compile`."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.node import dependencies
from treadle.ir.traverse import variables
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import aligned_copy, on_host
from treadle.target.math_mode import Math
from treadle.target.target import resolve
from treadle.te.tensor import PlaceholderOp, Tensor, producers_first


def _is_input(item: Any) -> bool:
    return isinstance(item, ir.Var) or isinstance(item.op, PlaceholderOp)


def _checked_tensors(tensors: Any) -> list[Any]:
    if not isinstance(tensors, list | tuple) or not all(isinstance(item, Tensor | ir.Var) for item in tensors):
        raise ArgumentTypeError(f"expected a list of tensors, the inputs and then the results, got {tensors!r}")
    if all(map(_is_input, tensors)):
        raise ArgumentError("there is nothing to compute: list the inputs, then at least one te.compute result")
    for before, item in zip(tensors, tensors[1:]):
        if _is_input(item) and not _is_input(before):
            raise ArgumentError(
                f"the input {item.name} is listed after the result {before.name}; list the inputs first"
            )
    return list(tensors)


def _snapshot(tensor: Tensor, value: Any) -> np.ndarray:
    """A private copy of a constant, so that later changes to the caller's array cannot reach the kernel."""
    array = on_host(value)
    fits = array.ndim == tensor.ndim and all(
        not isinstance(e, ir.IntImm) or e == n for e, n in zip(tensor.shape, array.shape)
    )
    if not fits or array.dtype != tensor.dtype:
        raise ArgumentError(
            f"the constant {tensor.name} must be {tensor.dtype} of shape {tuple(tensor.shape)}, "
            f"got {array.dtype} of shape {array.shape}"
        )
    return aligned_copy(array)


def _checked_hints(hints: Mapping[Any, Any], tensors: Sequence[Any]) -> dict[ir.Var, int]:
    sizes = variables(*(part for item in tensors for part in (item.shape if isinstance(item, Tensor) else [item])))
    checked = {}
    for var, value in hints.items():
        if not isinstance(var, ir.Var) or var not in sizes:
            known = ", ".join(sorted(size.name for size in sizes)) or "none"
            raise ArgumentError(f"the hint for {var!r} names no symbolic size of these tensors; they have: {known}")
        if not hasattr(value, "__index__") or operator.index(value) < 1:
            raise ArgumentError(f"the hint for {var.name} must be a positive integer, got {value!r}")
        checked[var] = operator.index(value)
    return checked


class Request:
    """What to compile, and for what. `arguments` are the constants, then the other inputs, then the results."""

    def __init__(
        self,
        tensors: Any,
        target: Any,
        constants: Mapping[Tensor, Any] | None,
        hints: Mapping[ir.Var, int] | None,
        math: Math,
    ) -> None:
        self.math = math
        listed, self.target = _checked_tensors(tensors), resolve(target)
        if self.target.kind.name not in ("llvm", "cuda"):
            raise ArgumentError(
                f"compile has no back end for the target {self.target.kind.name}; "
                "use 'llvm' or 'cuda', and Kernel.export_c for C"
            )
        fixed = dict(constants or {})
        for tensor in fixed:
            if not isinstance(tensor, Tensor) or not _is_input(tensor):
                raise ArgumentError(f"only a placeholder can be a constant, got {tensor!r}")
        as_given = list(fixed)
        order = [*listed, *(op.output(0) for op in producers_first(t.op for t in listed if isinstance(t, Tensor)))]
        places = {item.identity: at for at, item in reversed(list(enumerate(order)))}
        fixed = {tensor: fixed[tensor] for tensor in sorted(fixed, key=lambda t: places.get(t.identity, len(order)))}
        self.constants = [_snapshot(tensor, value) for tensor, value in fixed.items()]
        #: How many of the first arguments are constants, and the bytes that other kernels go through between calls.
        self.fixed, self.cycled_bytes = len(fixed), 0
        self.arguments = [*fixed, *(item for item in listed if not any(item.same_as(tensor) for tensor in fixed))]
        self.tensors: list[Tensor] = [item for item in self.arguments if isinstance(item, Tensor)]
        self.hints = _checked_hints(hints or {}, self.arguments)
        for tensor, array in zip(fixed, self.constants):
            self.hints.update((e, max(n, 1)) for e, n in zip(tensor.shape, array.shape) if isinstance(e, ir.Var))
        #: What the keys of version 1 hash: the same arguments and hints, in the order of the caller's dictionaries.
        self.as_given = [[*as_given, *self.arguments[self.fixed :]], self.hints]
        sizes = {item.identity: at for at, item in enumerate(dependencies(self.arguments))} if self.hints else {}
        self.hints = dict(sorted(self.hints.items(), key=lambda hint: sizes[hint[0].identity]))
        self.machine, self.gpu = self.target.machine, self.target.gpu
        self.threads = 1 if self.gpu else self.target.attrs.get("num-cores") or get_num_threads()
