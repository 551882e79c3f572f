"""Arithmetic on NumPy arrays that keeps, for each element, how far a correct kernel may be from it.

A float operation on exact operands is correctly rounded, so it is exact too. The exception is a product, which may
be fused into a sum. Errors then spread by interval rules. An infinite error means that any result is right: an
integer has one if it hangs on a comparison that is too close to call. The sign of a zero is not tracked.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
#: The types whose operations may keep more digits than they have.
UNROUNDED: tuple[str, ...] = ()


@functools.cache
def limits(dtype: str) -> tuple[float, float, float]:
    """A float type's epsilon, least positive value and greatest finite one."""
    facts = ml_dtypes.finfo(dtype)
    return float(facts.eps), float(facts.smallest_subnormal), float(facts.max)


def _round(data: Any, dtype: str) -> Any:
    return np.asarray(data).astype(dtype).astype("float64")


def _binary(function: Callable[[Value, Value], Value]) -> tuple[Any, Any]:
    return (lambda a, b: function(*alike(a, b))), (lambda a, b: function(*alike(b, a)))


def _unknown_if(condition: Any) -> Any:
    return np.where(condition, np.inf, 0.0)


def rounded(data: Any, spread: Any, dtype: str, *operands: Value) -> Value:
    """The result of an operation whose true value is within `spread` of `data` before it is rounded."""
    eps, tiny, huge = limits(dtype)
    exact = functools.reduce(operator.and_, [x.error == 0 for x in operands]) & ~(spread > 0)
    if dtype in UNROUNDED and operands[0].dtype == dtype:
        exact = exact & ((_round(data, dtype) == data) | np.isnan(data))
    signed = functools.reduce(operator.and_, [(x.error == 0) | (x.error < np.abs(x.data)) for x in operands])
    special = functools.reduce(operator.or_, [~np.isfinite(x.data) for x in operands]) & ~np.isfinite(data)
    error = spread + eps * (np.abs(data) + spread) + tiny
    error = np.where(np.abs(data) + error <= huge, error, _unknown_if(~(signed & special)))
    return Value(np.where(exact, _round(data, dtype), data), dtype, np.where(exact, 0.0, error), _outside(*operands))


def _outside(*operands: Value) -> Any:
    return functools.reduce(operator.or_, [x.outside for x in operands])


def exactly(data: Any, dtype: str, *operands: Value) -> Value:
    """A result that is known only where its operands are exact."""
    error = _unknown_if(sum(x.error for x in operands) > 0)
    return Value(np.asarray(data).astype("float64" if dtype in FLOATS else dtype), dtype, error, _outside(*operands))


def _on_integers(function: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    return lambda a, b: exactly(function(a.data, b.data), a.dtype, a, b)


def _additive(function: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    def apply(a: Value, b: Value) -> Value:
        data = function(a.data, b.data)
        return rounded(data, a.error + b.error, a.dtype, a, b) if a.is_float else exactly(data, a.dtype, a, b)

    return apply


def _multiply(a: Value, b: Value) -> Value:
    data = a.data * b.data
    if not a.is_float:
        return exactly(data, a.dtype, a, b)
    fits = (_round(data, a.dtype) == data) & (_round(a.data, "float32") == a.data)
    fits = (fits & (_round(b.data, "float32") == b.data)) | ~np.isfinite(a.data) | ~np.isfinite(b.data)
    spread = np.abs(a.data) * b.error + np.abs(b.data) * a.error + a.error * b.error
    return rounded(data, spread + np.where(fits, 0, limits(a.dtype)[1]), a.dtype, a, b)


def _divide(a: Value, b: Value) -> Value:
    data = a.data / b.data
    result = rounded(data, (a.error + np.abs(data) * b.error) / (np.abs(b.data) - b.error), a.dtype, a, b)
    result.error = result.error + _unknown_if(np.abs(b.data) <= b.error)
    return result


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def apply(a: Value, b: Value) -> Value:
        slack = a.error + b.error
        close = np.isinf(slack) | ((slack > 0) & (np.abs(a.data * 1.0 - b.data) <= slack))
        return Value(function(a.data, b.data), "bool", _unknown_if(close), _outside(a, b))

    return _binary(apply)[0]


@dataclass(eq=False)
class Value:
    #: Floats are held as float64.
    data: Any
    dtype: str
    error: Any = 0.0
    #: Where the value comes of a read that is out of range.
    outside: Any = False

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def astype(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self != constant(0, self.dtype)
        if dtype in FLOATS:
            data = np.asarray(self.data, "float64")
            # A narrowing conversion may go by way of float32, and so round twice.
            twice = (_round(data, "float32") != data) & np.isfinite(data) & (dtype in FLOATS[:2])
            twice = twice | ((np.abs(data) > 2.0**53) & (not self.is_float))
            return rounded(data, self.error + np.where(twice, limits(dtype)[1], 0), dtype, self)
        if not self.is_float:
            return exactly(self.data, dtype, self)
        low, high = (_saturated(self.data + side * self.error, dtype) for side in (-1, 1))
        return Value(low, dtype, _unknown_if((low != high) | np.isinf(self.error)), self.outside)

    def equal(self, other: Any) -> Value:
        return self == other

    __add__, __radd__ = _binary(_additive(np.add))
    __sub__, __rsub__ = _binary(_additive(np.subtract))
    __mul__, __rmul__ = _binary(_multiply)
    __truediv__, __rtruediv__ = _binary(_divide)
    __floordiv__, __rfloordiv__ = _binary(_on_integers(np.floor_divide))
    __mod__, __rmod__ = _binary(_on_integers(np.mod))
    __and__, __rand__ = _binary(_on_integers(np.bitwise_and))
    __or__, __ror__ = _binary(_on_integers(np.bitwise_or))
    __xor__, __rxor__ = _binary(_on_integers(np.bitwise_xor))
    __lshift__, __rlshift__ = _binary(_on_integers(np.left_shift))
    __rshift__, __rrshift__ = _binary(_on_integers(np.right_shift))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_comparison, (np.equal, np.not_equal))

    def __invert__(self) -> Value:
        return exactly(~self.data, self.dtype, self)

    def __neg__(self) -> Value:
        return Value(np.negative(self.data), self.dtype, self.error, self.outside)


def _saturated(data: Any, dtype: str) -> Any:
    ends = np.iinfo(dtype)
    over, under = data >= float(ends.max), data <= float(ends.min)
    result = np.asarray(np.where(over | under | np.isnan(data), 0, data)).astype(dtype)
    result[over], result[under] = ends.max, ends.min
    return result


def constant(number: Any, dtype: str) -> Value:
    return Value(_round(number, dtype) if dtype in FLOATS else np.array(number, dtype), dtype)


def lift(x: Any) -> Value:
    return x if isinstance(x, Value) else constant(x, "int32")


def alike(left: Any, right: Any) -> tuple[Value, Value]:
    """In one type: a float's before an integer's, then the wider, then the unsigned."""
    a, b = lift(left), lift(right)
    if a.dtype == b.dtype:
        return a, b
    dtype = max(a.dtype, b.dtype, key=lambda t: (t in FLOATS, t != "bool", np.dtype(t).itemsize, t[0] == "u"))
    if {a.dtype, b.dtype} == set(FLOATS[:2]):
        dtype = "float32"
    return a.astype(dtype), b.astype(dtype)


def choose(condition: Value, yes: Any, no: Any) -> Value:
    a, b = alike(yes, no)
    data, error, outside = (
        np.where(condition.data, x, y) for x, y in ((a.data, b.data), (a.error, b.error), (a.outside, b.outside))
    )
    return Value(data, a.dtype, error + condition.error, outside | condition.outside)


def extreme(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Value:
    a, b = alike(left, right)
    return Value(function(a.data, b.data), a.dtype, np.maximum(a.error, b.error), _outside(a, b))


def monotonic(function: Callable[[Any], Any], ulps: int, x: Value) -> Value:
    """A rising function, which a kernel works out to within `ulps` units in the last place."""
    eps, tiny, _ = limits(x.dtype)
    low, data, high = (function(x.data + side * x.error) for side in (-1, 0, 1))
    spread = np.maximum(high - data, data - low) + ulps * (eps * np.abs(high) + eps * np.abs(low) + tiny)
    result = rounded(data, spread, x.dtype, x)
    result.error = result.error + _unknown_if(np.isinf(x.error))
    return result


def total(terms: Value, multiple: int | None = None) -> Value:
    """The sum of floats along the first axis: added in any order, or else within this multiple of ε of their size."""
    eps, tiny, huge = limits(terms.dtype)
    count, spread = len(terms.data), terms.error.sum(0)
    finite = np.where(np.isfinite(terms.data), terms.data, 0)
    size = np.abs(finite).sum(0) + spread
    # No partial sum is rounded if all the terms are multiples of the last place of the greatest possible one.
    place = np.maximum(2.0 ** np.ceil(np.log2(size)) * eps, tiny)
    exact = (spread == 0) & (np.fmod(finite, place) == 0).all(0)
    if multiple is not None:
        exact = size == 0
    error = np.where(exact, 0, spread + size * np.expm1(min(count, multiple or count) * eps) + count * tiny)
    data = terms.data.sum(0, np.longdouble).astype("float64")
    error = np.where(size + error <= huge, np.where(np.isfinite(data), error, 0), np.inf)
    return Value(data, terms.dtype, error, np.broadcast_to(terms.outside, terms.data.shape).any(0))
