"""Checks the arguments of `compile`, and makes a spec of them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.traverse import variables
from treadle.planner.spec import Spec
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import aligned_copy, on_host
from treadle.target.math_mode import Math
from treadle.target.target import Target, resolve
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


def threads_for(target: Target) -> int:
    return 1 if target.gpu else target.attrs.get("num-cores") or get_num_threads()


def spec_of(
    tensors: Sequence[Tensor | ir.Var],
    target: Any = None,
    constants: Mapping[Tensor, Any] | None = None,
    hints: Mapping[ir.Var, int] | None = None,
    math: Math = Math.DEFAULT,
    check_bounds: bool = True,
) -> tuple[Spec, list[np.ndarray]]:
    """The spec, and the data of its constants."""
    listed, chosen = _checked_tensors(tensors), resolve(target)
    if chosen.kind.name not in ("llvm", "cuda"):
        raise ArgumentError(
            f"compile has no back end for the target {chosen.kind.name}; "
            "use 'llvm' or 'cuda', and Kernel.export_c for C"
        )
    given = dict(constants or {})
    for tensor in given:
        if not isinstance(tensor, Tensor) or not _is_input(tensor):
            raise ArgumentError(f"only a placeholder can be a constant, got {tensor!r}")
    order = [*listed, *(op.output(0) for op in producers_first(t.op for t in listed if isinstance(t, Tensor)))]
    places = {item.identity: at for at, item in reversed(list(enumerate(order)))}
    fixed = sorted(given, key=lambda tensor: places.get(tensor.identity, len(order)))
    arrays = [_snapshot(tensor, given[tensor]) for tensor in fixed]
    others = [item for item in listed if not any(item.same_as(tensor) for tensor in fixed)]
    typical = _checked_hints(hints or {}, [*fixed, *others])
    for tensor, array in zip(fixed, arrays):
        typical.update((e, max(n, 1)) for e, n in zip(tensor.shape, array.shape) if isinstance(e, ir.Var))
    arguments, as_given = [*fixed, *others], [*given, *others]
    return Spec(arguments, chosen, threads_for(chosen), len(fixed), typical, math, check_bounds, 0, as_given), arrays
