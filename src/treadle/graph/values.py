"""The elements of small tensors as expressions over a graph's sizes, so that shape arithmetic folds symbolically.

    Concat(Shape(x)[0:1] * 2, [-1])    ->    [2 * batch, -1]

An integer that depends on data is measured: a kernel writes it, and it is a size of its own from then on.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.graph.graph import Graph
from treadle.ir import op
from treadle.ir.dtype import INDEX_TYPES, info
from treadle.ir.numerics import cast, operator_of
from treadle.ir.op import is_choice
from treadle.te import sizes
from treadle.te.broadcast import from_axes

#: The most elements of a tensor, and terms of a reduction, that are worked out one by one.
MAX_ELEMENTS = 64
#: Up to here a float32 holds every integer.
_EXACT = 1 << 24


class _Unknown(Exception):
    """The value depends on data, or is no arithmetic that a call can do on sizes."""


def is_small(tensor: te.Tensor) -> bool:
    shape = sizes.shape_of(tensor)
    return all(isinstance(n, int) for n in shape) and math.prod(shape) <= MAX_ELEMENTS


def _is_constant(x: ir.Expr) -> bool:
    return isinstance(x, ir.IntImm | ir.FloatImm)


def _number(value: Any, dtype: str) -> ir.Expr:
    return ir.const(np.asarray(value).item(), dtype)


def _ratio(x: Any) -> tuple[ir.Expr, int]:
    """A float that no step has rounded, as a size over a power of two."""
    if type(x) is ir.Cast and x.value.dtype in INDEX_TYPES:
        return x.value.astype("int64"), 1
    if type(x) is ir.Cast and x.dtype == "float64":
        return _ratio(x.value)
    if type(x) is ir.FloatImm and math.isfinite(x.value) and (own := Fraction(x.value)).denominator <= 64:
        return ir.const(own.numerator, "int64"), own.denominator
    if type(x) is ir.Call and x.op.name in ("tir.floor", "tir.ceil"):
        return _rounded(x.args[0], op.floordiv if x.op.name == "tir.floor" else op.ceildiv), 1
    if type(x) is ir.Div and type(x.b) is ir.FloatImm and abs(math.frexp(x.b.value)[0]) == 0.5:
        return _ratio(x.a * ir.const(1 / x.b.value, x.dtype))
    if type(x) not in (ir.Add, ir.Sub, ir.Mul):
        raise _Unknown
    (a, m), (b, n) = map(_exact_ratio, x.children())
    return a * b if type(x) is ir.Mul else a * n + b * m if type(x) is ir.Add else a * n - b * m, m * n


def _exact_ratio(x: ir.Expr) -> tuple[ir.Expr, int]:
    if info(x.dtype).bits < 32:
        raise _Unknown
    top, bottom = _ratio(x)
    if sizes.holds(op.any_of(top > _EXACT, top < -_EXACT)):
        raise _Unknown
    sizes.require(op.all_of(top <= _EXACT, top >= -_EXACT), "a size is too large for the floats that work it out")
    return top, bottom


def _rounded(x: Any, divide: Any) -> ir.Expr:
    """A quotient of such floats is never rounded onto a whole number that it falls short of."""
    (a, m), (b, n) = map(_exact_ratio, x.children()) if type(x) is ir.Div else (_exact_ratio(x), (ir.ONE, 1))
    if not sizes.holds(b > 0):
        raise _Unknown
    return divide(a * n, b * m)


def _toward_zero(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if all(sizes.expects(x >= 0) for x in (a, b)):
        return ir.as_expr(sizes.quotient(a, b)).astype("int64")
    return ir.Select(op.not_equal(a < 0, b < 0), -(-a // b), a // b)


def _applied(x: Any, parts: list[Any]) -> ir.Expr:
    """The node's operator on values. Indices of either width are held in 64 bits."""
    if all(map(_is_constant, parts)) and (type(x) is ir.Cast or operator_of(x)):
        arrays = [np.array(part.value).astype(old.dtype) for part, old in zip(parts, x.children())]
        with np.errstate(all="ignore"):
            return _number(cast(arrays[0] if type(x) is ir.Cast else operator_of(x)(*arrays), x.dtype), x.dtype)  # type: ignore[misc]
    if info(x.dtype).is_float:
        return parts[0].astype(x.dtype) if type(x) is ir.Cast else x.with_children(parts)
    if x.dtype not in (*INDEX_TYPES, "bool"):
        raise _Unknown
    if type(x) is ir.Cast and x.dtype != "bool" and info(parts[0].dtype).is_float:
        return _rounded(parts[0], _toward_zero)
    if any(part.dtype not in (*INDEX_TYPES, "bool") for part in parts):
        raise _Unknown
    parts = [part if part.dtype == "bool" else part.astype("int64") for part in parts]
    if type(x) is ir.Cast and x.dtype == "bool":
        return op.not_equal(parts[0], 0)
    if type(x) is ir.Cast:
        is_flag = parts[0].dtype == "bool"
        return ir.Select(parts[0], ir.const(1, "int64"), ir.const(0, "int64")) if is_flag else parts[0]
    if type(x) in (ir.Div, ir.Mod):
        quotient = _toward_zero(*parts)
        return quotient if type(x) is ir.Div else parts[0] - quotient * parts[1]
    if not isinstance(x, ir.BinaryOp | ir.Not):
        raise _Unknown
    return x.with_children(parts)


def _simplest(x: ir.Expr) -> ir.Expr:
    if x.dtype in INDEX_TYPES:
        return op.cast("int64", sizes.simple(x))
    if x.dtype != "bool" or _is_constant(x):
        return x
    return ir.TRUE if sizes.holds(x) else ir.const(False) if sizes.holds(op.logical_not(x)) else x


class _Reader:
    def __init__(self, graph: Graph, measures: bool) -> None:
        self.graph, self.measures = graph, measures
        self.done: dict[tuple[te.Tensor, tuple[int, ...]], ir.Expr] = {}

    def _reduced(self, x: ir.Reduce, bound: dict[int, ir.Expr]) -> ir.Expr:
        spans = [[sizes.simple(self.value(end, bound)) for end in axis.range.children()] for axis in x.axis]
        if not all(isinstance(n, int) for span in spans for n in span) or len(x.source) > 1 or x.init:
            raise _Unknown
        if math.prod(count for _, count in spans) > MAX_ELEMENTS or not ir.is_const(x.condition, 1):
            raise _Unknown
        combiner, plain, total = x.combiner, _Reader(self.graph, False), x.combiner.identity_element[0]
        for count, point in enumerate(itertools.product(*(range(start, start + n) for start, n in spans))):
            steps = {id(axis.var): ir.const(at, "int64") for axis, at in zip(x.axis, point)}
            term = plain.value(x.source[0], bound | steps)
            pair = {id(combiner.lhs[0]): total, id(combiner.rhs[0]): term}
            total = self.value(combiner.result[0], pair) if count else term
        return total

    def value(self, x: Any, bound: dict[int, ir.Expr]) -> ir.Expr:
        """`bound` has the values of the variables by their ids, and gains those of the other nodes."""
        if id(x) not in bound and not isinstance(x, ir.Var | ir.IntImm | ir.FloatImm):
            bound[id(x)] = _simplest(self._worked_out(x, bound))
        return bound.get(id(x), x)

    def _worked_out(self, x: Any, bound: dict[int, ir.Expr]) -> ir.Expr:
        if type(x) is ir.Reduce:
            return self._reduced(x, bound)
        if is_choice(x):
            test, *arms = x.children()
            if _is_constant(test := self.value(test, bound)):
                return self.value(arms[ir.is_const(test, 0)], bound)
            values = (self.value(arm, bound) for arm in arms)
            return ir.Select(test, *(own.astype("int64") if own.dtype in INDEX_TYPES else own for own in values))
        parts = [self.value(child, bound) for child in x.children()]
        if type(x) is not ir.ProducerLoad:
            return _applied(x, parts)
        if not all(map(_is_constant, parts)):
            raise _Unknown
        return self.element(x.producer, tuple(map(int, parts)))  # type: ignore[arg-type]

    def _defined(self, tensor: te.Tensor, at: tuple[int, ...]) -> ir.Expr:
        graph, own = self.graph, tensor.op
        if graph.is_fixed(tensor):
            return _number(graph.value(tensor)[at], tensor.dtype)
        if own in graph.symbolic:
            return graph.symbolic[own][np.ravel_multi_index(at, sizes.shape_of(tensor)) if at else 0]
        if not isinstance(own, te.ComputeOp) or not is_small(tensor):
            raise _Unknown
        point = {id(axis.var): ir.const(n, "int64") for axis, n in zip(own.axis, at)}
        return self.value(own.body[tensor.value_index], point)

    def element(self, tensor: te.Tensor, at: tuple[int, ...]) -> ir.Expr:
        shape = sizes.shape_of(tensor)
        if not all(isinstance(n, int) and 0 <= own < n for own, n in zip(at, shape)):
            raise _Unknown
        if (tensor, at) not in self.done:
            try:
                self.done[tensor, at] = _simplest(self._defined(tensor, at))
            except _Unknown:
                if not (self.measures and tensor.dtype in (*INDEX_TYPES, "bool") and is_small(tensor)):
                    raise
                size = self.graph.measure(tensor, int(np.ravel_multi_index(at, shape)) if at else 0)
                self.done[tensor, at] = _simplest(op.not_equal(size, 0) if tensor.dtype == "bool" else size)
        return self.done[tensor, at]


def known_elements(graph: Graph, tensor: te.Tensor) -> list[ir.Expr | None]:
    """Each element of a small tensor, or None where it depends on data."""
    reader, found = _Reader(graph, False), list[ir.Expr | None]()
    for at in np.ndindex(*sizes.shape_of(tensor)):
        try:
            found.append(reader.element(tensor, at))
        except _Unknown:
            found.append(None)
    return found


def sizes_in(graph: Graph, tensor: te.Tensor) -> list[sizes.Size]:
    """Each element of a small tensor, as a size."""
    whole, reader = tensor if tensor.dtype == "int64" else tensor.astype("int64"), _Reader(graph, True)
    graph.labels.setdefault(whole.op, graph.labels.get(tensor.op, tensor.name))
    return [sizes.simple(reader.element(whole, at)) for at in np.ndindex(*sizes.shape_of(tensor))]


def tensor_of(graph: Graph, values: Sequence[Any], shape: Sequence[int], dtype: str) -> te.Tensor:
    """The tensor with these elements, in row-major order."""
    listed = list(map(ir.as_expr, values))
    if all(map(_is_constant, listed)):
        return graph.constant(np.array([own.value for own in listed], dtype).reshape(shape))  # type: ignore[attr-defined]

    def element(i: Sequence[ir.Var]) -> ir.Expr:
        flat, found = sum(at * math.prod(shape[n + 1 :]) for n, at in enumerate(i)), listed[0].astype(dtype)
        for place, own in enumerate(listed[1:], 1):
            found = ir.Select(op.less(flat, place), found, own.astype(dtype))
        return found

    graph.symbolic[(made := from_axes("T_sizes", "", shape, element)).op] = listed
    return made
