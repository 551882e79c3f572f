"""What a definition means: stand-ins for `te` and `tir` that compute at once, in NumPy, with nothing of Treadle's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from fuzz import values
from fuzz.data import random_array
from fuzz.values import FLOATS, Value, alike, choose, constant, exactly, lift

#: Spatial axes lie along an array's last dimensions, and reduction axes before those.
MAX_RANK = 6
Define = Callable[[Any, Any], dict[str, Any]]


class Meaningless(Exception):
    """The definition reads out of range, or has a negative extent."""


def _spread(x: Value, shape: Sequence[int]) -> list[np.ndarray]:
    return [np.broadcast_to(part, shape) for part in (x.data, x.error, x.outside)]


class Tensor:
    def __init__(self, name: str, value: Value, is_input: bool) -> None:
        self.name, self.dtype, self.is_input = name, value.dtype, is_input
        self.data, self.error = value.data, np.broadcast_to(value.error, value.data.shape)
        self.outside = value.outside
        #: Works the tensor out afresh, for the steps of a scan.
        self.again: Callable[[], Tensor] = lambda: self

    def __getitem__(self, key: Any) -> Value:
        indices = [lift(index) for index in (key if isinstance(key, tuple) else (key,))]
        if len(indices) != self.data.ndim:
            raise Meaningless(f"{self.name} has {self.data.ndim} dimensions")
        outside: Any = False
        for index, extent in zip(indices, self.data.shape):
            outside = outside | index.outside | (index.data < 0) | (index.data >= extent)
        if not self.data.size:
            return Value(np.zeros(np.shape(outside), self.data.dtype), self.dtype, 0.0, outside)
        at = tuple(np.where(outside, 0, index.data).astype("int64") for index in indices)
        return Value(self.data[at], self.dtype, self.error[at] + sum(index.error for index in indices), outside)


def _truncmod(left: Any, right: Any) -> Value:
    a, b = alike(left, right)
    return exactly(np.fmod(a.data, b.data), a.dtype, a, b)


def _abs(x: Value) -> Value:
    return Value(np.abs(x.data), x.dtype, x.error, x.outside)


def _end(dtype: str, side: int) -> Value:
    if dtype in FLOATS or dtype == "bool":
        return constant(side * np.inf if dtype in FLOATS else side > 0, dtype)
    return constant(np.iinfo(dtype).max if side > 0 else np.iinfo(dtype).min, dtype)


def _terms(x: Value, axes: Sequence[Value], others: Sequence[Value]) -> Value:
    """With one first dimension for all the steps of a reduction, in the order of its axes."""
    shape = np.broadcast_shapes(*(np.shape(part) for v in (*axes, *others) for part in (v.data, v.error, v.outside)))
    order = [len(shape) - axis.data.ndim for axis in axes]
    flat = (math.prod(shape[:-MAX_RANK]), *shape[-MAX_RANK:])
    data, error, outside = (np.moveaxis(part, order, range(len(axes))).reshape(flat) for part in _spread(x, shape))
    return Value(data, x.dtype, error, outside)


def comm_reducer(combine: Callable[..., Any], identity: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    def reduce(source: Any, other: Any = None, axis: Sequence[Value] = (), where: Value | None = None) -> Any:
        if other is not None:
            return combine(source, other)
        is_tuple = isinstance(source, tuple)
        sources = [lift(x) for x in (source if is_tuple else (source,))]
        everything = [*sources, constant(True, "bool") if where is None else where]
        *columns, wanted = (_terms(x, axis, everything) for x in everything)
        running = identity(*(x.dtype for x in sources))
        if combine is operator.add and sources[0].is_float:
            return values.total(choose(wanted, columns[0], running))
        running = running if is_tuple else (running,)
        for step in range(len(wanted.data)):
            *terms, taken = (Value(x.data[step], x.dtype, x.error[step], x.outside[step]) for x in (*columns, wanted))
            after = combine(running, terms) if is_tuple else (combine(running[0], terms[0]),)
            running = after if where is None else [choose(taken, new, old) for new, old in zip(after, running)]
        return tuple(running) if is_tuple else running[0]

    return reduce


FUNCTIONS: dict[str, Any] = {
    "const": constant,
    "comm_reducer": comm_reducer,
    "sum": comm_reducer(operator.add, lambda dtype: constant(0, dtype)),
    "min": comm_reducer(functools.partial(values.extreme, np.minimum), lambda dtype: _end(dtype, 1)),
    "max": comm_reducer(functools.partial(values.extreme, np.maximum), lambda dtype: _end(dtype, -1)),
    "if_then_else": choose,
    "Select": choose,
    "all": lambda *conditions: functools.reduce(operator.and_, conditions),
    "any": lambda *conditions: functools.reduce(operator.or_, conditions),
    "Not": operator.invert,
    "truncmod": _truncmod,
    "truncdiv": lambda a, b: (a - _truncmod(a, b)) // b,
    "abs": _abs,
    "isnan": lambda x: Value(np.isnan(x.data), "bool", np.where(np.isinf(x.error), np.inf, 0), x.outside),
    **{
        name: functools.partial(values.monotonic, getattr(np, name), ulps)
        for name, ulps in {"floor": 0, "ceil": 0, "trunc": 0, "sqrt": 1, "exp": 4, "log": 4, "tanh": 4}.items()
    },
}


class _Language(SimpleNamespace):
    def __init__(self, sizes: Mapping[str, int], seed: int, tame: bool = False) -> None:
        super().__init__(**FUNCTIONS)
        self.sizes, self.seed, self.tame, self.pending_axes = sizes, seed, tame, 0

    def var(self, name: str) -> Value:
        return lift(self.sizes[name])

    size_var = var

    @staticmethod
    def _shape(extents: Sequence[Any]) -> list[int]:
        shape = [int(lift(extent).data) for extent in extents]
        if min(shape, default=0) < 0:
            raise Meaningless(f"the shape {shape}")
        return shape

    def placeholder(self, extents: Sequence[Any], dtype: str, name: str) -> Tensor:
        data = random_array(self._shape(extents), dtype, self.seed, name, self.tame)
        return Tensor(name, Value(data.astype("float64") if dtype in FLOATS else data, dtype), is_input=True)

    def reduce_axis(self, ends: Sequence[Any], name: str) -> Value:
        steps = np.arange(*(int(lift(end).data) for end in ends), dtype="int32")
        self.pending_axes += 1
        return Value(steps.reshape(-1, *[1] * (MAX_RANK + self.pending_axes - 1)), "int32")

    def compute(self, extents: Sequence[Any], body: Callable[..., Any], name: str) -> Any:
        shape, self.pending_axes = self._shape(extents), 0
        results = body(*(Value(axis, "int32") for axis in np.indices(shape, "int32", sparse=True)))
        tensors = []
        for result in map(lift, results if isinstance(results, tuple) else (results,)):
            data, error, outside = (part.reshape(shape) for part in _spread(result, [*[1] * MAX_RANK, *shape]))
            tensors.append(Tensor(name, Value(data, result.dtype, error, outside), is_input=False))
        tensors[0].again = lambda: self.compute(extents, body, name)
        return tensors if len(tensors) > 1 else tensors[0]

    def scan(self, init: Tensor, update: Tensor, state: Tensor, name: str) -> Tensor:
        first, state.error = len(init.data), np.zeros(state.data.shape)
        if first > len(state.data):
            raise Meaningless(f"{name} has fewer steps than its start")
        state.data[:first], state.error[:first] = init.data, init.error
        for step in range(first, len(state.data)):
            latest = update.again()
            state.data[step], state.error[step] = latest.data[step], latest.error[step]
        update.outside = update.again().outside[first:]
        return Tensor(name, Value(state.data, state.dtype, state.error), is_input=False)


def evaluate(
    define: Define, sizes: Mapping[str, int], seed: int, tame: bool = False, widens: bool = False
) -> list[Tensor]:
    """The arguments of a call: random inputs, and the outputs that follow from them. `tame` floats are small.

    A kernel that `widens` need not round what it works out from narrow floats.
    """
    language = _Language(sizes, seed, tame)
    with np.errstate(all="ignore"), mock.patch.object(values, "UNROUNDED", FLOATS[:2] if widens else ()):
        names = define(language, language)
    for name, tensor in names.items():
        if isinstance(tensor, Tensor) and np.any(tensor.outside):
            raise Meaningless(f"{name} reads out of range")
    return names["args"]


def mismatch(expected: Tensor, actual: np.ndarray) -> str | None:
    """How a kernel's output differs from what is allowed."""
    with np.errstate(all="ignore"):
        got = actual.astype(expected.data.dtype)
        right = (got == expected.data) | np.isinf(expected.error)
        if expected.dtype in FLOATS:
            right |= (np.abs(got - expected.data) <= expected.error) | (np.isnan(got) & np.isnan(expected.data))
        else:  # the code of a float that lies on a rounding boundary has an error too
            right |= (expected.error > 0) & (np.abs(got.astype("float64") - expected.data) <= expected.error)
    if right.all():
        return None
    at = tuple(map(int, np.argwhere(~right)[0])) if right.ndim else ()
    return (
        f"{expected.name}{list(at)} is {got[at]}, not {expected.data[at]} ± {expected.error[at]:.2g}; "
        f"{(~right).sum()} of {right.size} elements are wrong"
    )
