"""Works out chosen elements of a tensor from its definition, with NumPy and nothing of the compiler.

Floats are evaluated in float64, and carry a bound on the error that rounding in their own type could cause.
For a sum that bound scales with the magnitudes of its terms. Where rounding could tip a comparison, the
bound is infinite.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.dtype import float_limits, info
from treadle.ir.numerics import cast, operator_of
from treadle.ir.traverse import Visit, Walker
from treadle.reference.interpreter import bind_sizes
from treadle.te.serial_values import serial_values

#: The most terms of a reduction that are held at once.
BATCH = 1 << 20
#: Units in the last place that a maths function may be off by.
MATH_ULPS = 4
#: Those that each term of a scatter or a running total may add.
FOLD_ULPS = 16
_FOLDS: dict[type, Any] = {ir.Add: np.add, ir.Mul: np.multiply, ir.Min: np.minimum, ir.Max: np.maximum}


class Estimate(NamedTuple):
    """Values, and how far from each a correct kernel may be."""

    value: Any
    error: Any


def _is_float(dtype: str) -> bool:
    return info(dtype).is_float


def _working(dtype: str) -> str:
    return "float64" if _is_float(dtype) else dtype


def _rounded(value: Any, error: Any, dtype: str, ulps: float = 1) -> Estimate:
    """The estimate after a step that rounds to `dtype`."""
    error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    if not _is_float(dtype):
        return Estimate(value, np.where(error > 0, np.inf, 0.0))
    limits, size = float_limits(dtype), np.abs(value)
    error = error + ulps * (float(limits.eps) * np.where(np.isfinite(size), size, 0) + float(limits.smallest_subnormal))
    may_overflow = np.isfinite(size) & (size + error > float(limits.max))
    overflows = size - error > float(limits.max) * 1.001
    return Estimate(
        np.where(overflows, value * np.inf, value), np.where(overflows, 0, np.where(may_overflow, np.inf, error))
    )


def _applied(function: Any, operands: Sequence[Estimate], dtype: str, ulps: float) -> Estimate:
    """`function`, with the spread that moving each operand by its error causes."""
    values = [operand.value for operand in operands]
    value, error = function(*values), np.zeros(())
    for at, operand in enumerate(operands):
        if np.any(operand.error):
            shift = np.where(np.isfinite(operand.error), operand.error, 0)
            moved = (
                [function(*values[:at], operand.value + s, *values[at + 1 :]) for s in (shift, -shift)]
                if np.any(shift)
                else [value]
            )
            gaps = [
                np.where(
                    (m == value) | ((m != m) & (value != value)), 0, np.abs(m * 1.0 - value) + (m != value) * 1e-300
                )
                for m in moved
            ]
            error = error + np.where(np.isfinite(operand.error), np.max(gaps, axis=0), np.inf)
    return _rounded(value, error, dtype, ulps)


def _points(flat: np.ndarray, shape: tuple[int, ...]) -> dict[ir.Var, Estimate]:
    """A new variable for each dimension, with its values at these flat positions."""
    positions = np.unravel_index(flat, shape) if shape and len(flat) else [flat] * len(shape)
    return {ir.Var("at", "int64"): Estimate(at, 0.0) for at in positions}


class _Evaluator(Walker):
    """Evaluates an expression at `count` points at once."""

    def __init__(self, inputs: Mapping[Any, Any]) -> None:
        super().__init__()
        self.arrays = {key.identity: np.asarray(value) for key, value in inputs.items() if isinstance(key, te.Tensor)}
        self.sizes: dict[ir.Var, Any] = {
            k: np.dtype(_working(k.dtype)).type(v) for k, v in inputs.items() if isinstance(k, ir.Var)
        }
        for key, value in inputs.items():
            bind_sizes(self.sizes, getattr(key, "shape", ()), np.shape(value))
        self.bound: dict[ir.Var, Estimate] = {}
        self.count = 1
        #: For each computed tensor: its values and errors so far, and which of them are known.
        self.known: dict[Any, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        #: For each result of a serial operation or a scan, and for a scan's state: all the steps so far.
        self.scanned: dict[Any, Estimate] = {}

    def at(self, bound: dict[ir.Var, Estimate], count: int, items: Sequence[Any]) -> Visit[list[Estimate]]:
        outer, self.bound, self.count = (self.bound, self.count), bound, count
        with self.scope():
            results = yield from self.each(items)
        self.bound, self.count = outer
        return [Estimate(*(np.broadcast_to(part, count) for part in result)) for result in results]

    def shape(self, tensor: Any) -> tuple[int, ...]:
        return tuple(int(self(extent).value) for extent in tensor.shape)

    def visit_Var(self, var: ir.Var) -> Estimate:
        if var not in self.bound and var not in self.sizes:
            raise ArgumentError(f"{var.name} needs a value; add it to the inputs")
        return self.bound.get(var) or Estimate(self.sizes[var], 0.0)

    def visit_IntImm(self, x: ir.IntImm | ir.FloatImm) -> Estimate:
        return Estimate(np.array(x.value, x.dtype).astype(_working(x.dtype)), 0.0)

    visit_FloatImm = visit_IntImm

    def visit_StringImm(self, x: ir.StringImm) -> Estimate:
        return Estimate(x.value, 0.0)

    def visit_Expr(self, x: Any) -> Visit[Estimate]:
        if (function := operator_of(x)) is None:
            raise TreadleError(f"the evaluator cannot evaluate {x!r}")
        ulps = 0 if isinstance(x, ir.Min | ir.Max) else MATH_ULPS if isinstance(x, ir.Call) else 1
        return _applied(function, (yield from self.each(x.children())), x.dtype, ulps)

    def visit_Cast(self, x: ir.Cast) -> Visit[Estimate]:
        return _applied(lambda value: cast(value, _working(x.dtype)), [(yield x.value)], x.dtype, 1)

    def visit_Let(self, x: ir.Let) -> Visit[Estimate]:
        value = yield x.value
        return (yield from self.at({**self.bound, x.var: value}, self.count, [x.body]))[0]

    def visit_Select(self, x: Any) -> Visit[Estimate]:
        test, a, b = yield from self.each(x.children())
        return Estimate(np.where(test.value, a.value, b.value), np.where(test.value, a.error, b.error) + test.error)

    def visit_Call(self, x: ir.Call) -> Visit[Estimate]:
        return self.visit_Select(x) if x.op.name == "tir.if_then_else" else self.visit_Expr(x)

    def visit_ProducerLoad(self, load: ir.ProducerLoad) -> Visit[Estimate]:
        tensor: Any = load.producer
        indices, shape = (yield from self.each(load.indices)), self.shape(tensor)
        if min(shape, default=1) <= 0:
            return Estimate(np.zeros((), _working(load.dtype)), 0.0)
        # Both arms of a choice are evaluated, so an index is clipped: the arm not taken may stray.
        flat = (
            np.ravel_multi_index([cast(i.value, "int64") for i in indices], shape, "clip")
            if shape
            else np.zeros((), int)
        )
        doubt = sum(index.error for index in indices)
        if isinstance(tensor.op, te.ScanOp) and tensor.identity not in self.scanned:
            yield from self._scan(tensor.op)
        if isinstance(tensor.op, te.SerialOp) and tensor.identity not in self.scanned:
            self.scanned[tensor.identity] = self._serial(tensor.op)
        if tensor.identity in self.scanned:
            values, errors = self.scanned[tensor.identity]
            return Estimate(values[flat], errors[flat] + doubt)
        if isinstance(tensor.op, te.PlaceholderOp):
            if tensor.identity not in self.arrays:
                raise ArgumentError(f"{tensor.name} needs a value; add it to the inputs")
            return Estimate(self.arrays[tensor.identity].reshape(-1)[flat].astype(_working(load.dtype)), doubt)
        if not isinstance(tensor.op, te.ComputeOp):
            raise ArgumentError(
                f"{tensor.name} is an extern operation, so the evaluator cannot check it; compare with NumPy"
            )
        if tensor.identity not in self.known:
            self.known[tensor.identity] = tuple(
                np.zeros(math.prod(shape), t) for t in (_working(load.dtype), "float64", "bool")
            )  # type: ignore[assignment]
        values, errors, done = self.known[tensor.identity]
        missing = np.unique(np.extract(~done[flat], flat))
        terms = math.prod(
            e.value if isinstance(e := a.range.extent, ir.IntImm) else 1024 for a in tensor.op.reduce_axis
        )
        batch = max(1, BATCH // max(terms, 1))
        for part in (missing[start : start + batch] for start in range(0, len(missing), batch)):
            points = zip(tensor.op.axis, np.unravel_index(part, shape) if shape else ())
            bound = {axis.var: Estimate(at.astype(axis.var.dtype), 0.0) for axis, at in points}
            ((values[part], errors[part]),) = yield from self.at(bound, len(part), [tensor.op.body[tensor.value_index]])
            done[part] = True
        return Estimate(values[flat], errors[flat] + doubt)

    def _serial(self, op: te.SerialOp) -> Estimate:
        """A fold's error is bounded by that fold of its terms' errors and magnitudes. An order is exact or unknown."""
        doubts = []

        def estimated(x: ir.Expr, axes: Sequence[ir.IterVar]) -> Estimate:
            shape = tuple(int(self(axis.range.extent).value) for axis in axes)
            places = zip(axes, np.indices(shape).reshape(len(shape), math.prod(shape)))
            outer, self.count = (self.bound, self.count), math.prod(shape)
            self.bound = {axis.var: Estimate(at.astype(axis.var.dtype), 0.0) for axis, at in places}
            with self.scope():
                found = Estimate(*(np.broadcast_to(part, self.count).reshape(shape) for part in self(x)))
            self.bound, self.count = outer
            doubts.append(not _is_float(x.dtype) and found.error.any())
            return found

        value, dtype = serial_values(op, lambda *own: estimated(*own).value).ravel(), op.output_dtype(0)
        error = np.full(value.shape, np.inf if any(doubts) else 0.0)
        if _is_float(dtype):
            is_product, unit = op.fold == "multiply", float(float_limits(dtype).eps)  # type: ignore[attr-defined]

            def slack(x: ir.Expr, axes: Sequence[ir.IterVar]) -> np.ndarray:
                own, off = estimated(x, axes)
                if not _is_float(x.dtype):
                    return own
                return np.nan_to_num(off / np.abs(own) + unit if is_product else off + FOLD_ULPS * unit * np.abs(own))

            error += serial_values(op.replace(fold="add"), slack).ravel() * (np.abs(value) if is_product else 1)
        return _rounded(value, error, dtype, 0)

    def _scan(self, op: te.ScanOp) -> Visit[None]:
        """Work out all of a scan, a step at a time."""
        shapes = [self.shape(state) for state in op.state_placeholder]
        for result, state, shape in zip(op.outputs(), op.state_placeholder, shapes):
            whole = Estimate(*(np.zeros(math.prod(shape), dtype) for dtype in (_working(state.dtype), "float64")))
            self.scanned[result.identity] = self.scanned[state.identity] = whole
        given = self.shape(op.init[0])[0]
        for step in range(shapes[0][0]):
            for source, state, shape in zip(op.init if step < given else op.update, op.state_placeholder, shapes):
                if size := math.prod(shape[1:]):
                    part, (values, errors) = np.arange(step * size, (step + 1) * size), self.scanned[state.identity]
                    bound = _points(part, shape)
                    ((values[part], errors[part]),) = yield from self.at(bound, size, [source(*bound)])

    def _terms(self, x: ir.Reduce) -> Visit[tuple[np.ndarray, list[Estimate], np.ndarray]]:
        """All terms of all points, in order: which point each belongs to, their values, and each point's doubt."""
        bound, owner = self.bound, np.arange(self.count)
        for axis in x.axis:
            begin, extent = yield from self.at(bound, len(owner), axis.range.children())
            counts = np.maximum(extent.value, 0)
            parent = np.repeat(np.arange(len(owner)), counts)
            step = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
            bound = {
                var: Estimate(*(np.broadcast_to(p, len(owner))[parent] for p in known)) for var, known in bound.items()
            }
            bound[axis.var], owner = Estimate((begin.value[parent] + step).astype(axis.var.dtype), 0.0), owner[parent]
        wanted, *source = yield from self.at(bound, len(owner), [x.condition, *x.source])
        doubt = np.where(np.bincount(owner, wanted.error > 0, self.count), np.inf, 0)
        return owner[wanted.value], [Estimate(*(p[wanted.value] for p in term)) for term in source], doubt

    def visit_Reduce(self, x: ir.Reduce) -> Visit[Estimate]:
        combiner = x.combiner
        owner, source, doubt = yield from self._terms(x)
        start = yield from self.at(self.bound, self.count, x.init or combiner.identity_element)
        running = [Estimate(first.value.copy(), first.error + doubt) for first in start]
        counts, result = np.bincount(owner, minlength=self.count), combiner.result[0]
        fold = _FOLDS.get(type(result))
        is_plain = len(source) == 1 and {id(c) for c in result.children()} == {id(combiner.lhs[0]), id(combiner.rhs[0])}
        if fold is not None and is_plain and (fold is not np.multiply or not _is_float(x.dtype)):
            (value, error), terms = running[0], source[0]
            magnitude = np.abs(value) + np.bincount(owner, np.abs(terms.value * 1.0), self.count)
            fold.at(value, owner, terms.value)
            (np.add if fold is np.add else np.maximum).at(error, owner, terms.error)
            if fold is np.add and _is_float(x.dtype):
                error += (
                    np.where(np.isfinite(magnitude), magnitude, 0)
                    * float(float_limits(x.dtype).eps)
                    * (np.sqrt(counts) + 1)
                )
            return _rounded(value, error, x.dtype, 0)
        firsts = np.cumsum(counts) - counts
        for step in range(counts.max(initial=0)):
            live = np.flatnonzero(counts > step)
            operands = [
                *(Estimate(*(p[live] for p in r)) for r in running),
                *(Estimate(*(p[firsts[live] + step] for p in s)) for s in source),
            ]
            results = yield from self.at(
                dict(zip((*combiner.lhs, *combiner.rhs), operands)), len(live), combiner.result
            )
            for old, new in zip(running, results):
                old.value[live], old.error[live] = new
        return running[x.value_index]


def shape_of(tensor: te.Tensor, inputs: Mapping[Any, Any]) -> tuple[int, ...]:
    """A tensor's shape at the sizes that the inputs imply."""
    return _Evaluator(inputs).shape(tensor)


def evaluate(tensor: te.Tensor, inputs: Mapping[Any, Any], points: np.ndarray | None = None) -> Estimate:
    """The tensor's elements at the flat positions `points`, or all of it in its shape.

    `inputs` maps each placeholder to its array, and each scalar variable to its value.
    """
    evaluator = _Evaluator(inputs)
    shape = evaluator.shape(tensor)
    flat = np.arange(math.prod(shape)) if points is None else points
    evaluator.bound, evaluator.count = _points(flat, shape), len(flat)
    with np.errstate(all="ignore"):
        parts = (np.broadcast_to(part, len(flat)) for part in evaluator(tensor(*evaluator.bound)))
    return Estimate(*(part.reshape(shape) if points is None else part for part in parts))
