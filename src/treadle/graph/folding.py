"""Works out stages of constants with NumPy, in their own types. A read with plain strides copies nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.errors import BoundsError
from treadle.ir.dtype import info
from treadle.ir.numerics import OPERATORS, cast, operator_of
from treadle.ir.op import is_choice
from treadle.ir.traverse import Visit, Walker, pre_order
from treadle.te.serial_values import serial_values
from treadle.te.sizes import shape_of, simple
from treadle.te.tensor import producers_first

#: The most points that are held at once, and the most terms of a reduction that NumPy is quick enough for.
SLAB, MAX_TERMS = 1 << 20, 1 << 26
_PLAIN = (ir.Var, ir.IntImm, ir.FloatImm, ir.Cast, ir.ProducerLoad, ir.IterVar, ir.Range, ir.Reduce)


def _fold_of(reduction: ir.Reduce) -> Any:
    combiner, result = reduction.combiner, reduction.combiner.result[0]
    is_plain = len(combiner.result) == 1 and {*map(id, result.children())} == {id(combiner.lhs[0]), id(combiner.rhs[0])}
    fold = OPERATORS.get(type(result))
    return fold if is_plain and isinstance(fold, np.ufunc) and not reduction.init else None


def can_evaluate(op: te.ComputeOp | te.SerialOp) -> bool:
    ranges: Any = [axis.range for axis in (*op.axis, *op.reduce_axis)]
    if not all(ir.is_const(own.min, 0) and type(own.extent) is ir.IntImm for own in ranges):
        return False
    if (reduction := op.reduction) is not None:
        is_whole = ir.is_const(reduction.condition, 1) and _fold_of(reduction) is not None
        if not is_whole or math.prod(own.extent.value for own in ranges) > MAX_TERMS:
            return False
    return all(isinstance(x, _PLAIN) or is_choice(x) or operator_of(x) for body in op.body for x in pre_order(body))


class _Slab(Walker):
    """Each value is an array that broadcasts over the stage's axes, and then those of its reduction."""

    def __init__(self, op: te.ComputeOp, ranges: list[range], arrays: Mapping[te.Tensor, np.ndarray]) -> None:
        super().__init__()
        self.op, self.ranges, self.arrays, self.context = op, ranges, arrays, Simplifier()
        self.axes = [axis.var for axis in (*op.axis, *op.reduce_axis)]
        self.guarded = {id(load) for load, conditions in op.loads() if conditions}

    def visit_Var(self, var: ir.Var) -> np.ndarray:
        at = next(at for at, own in enumerate(self.axes) if own is var)
        own = self.ranges[at]
        return np.arange(own.start, own.stop, dtype=var.dtype).reshape(-1, *[1] * (len(self.axes) - at - 1))

    def visit_Expr(self, x: Any) -> Visit[np.ndarray]:
        if isinstance(x, ir.IntImm | ir.FloatImm):
            return np.array(x.value).astype(x.dtype)
        parts = yield from self.each(x.children())
        function: Any = np.where if is_choice(x) else (lambda own: own) if type(x) is ir.Cast else operator_of(x)
        value = np.asarray(function(*parts))
        return value if value.dtype == x.dtype else cast(value, x.dtype)

    def _strided(self, array: np.ndarray, indices: Any) -> np.ndarray | None:
        starts, strides = [], np.zeros(len(self.axes), int)
        for form, extent, stride in zip(map(self.context.linear, indices), array.shape, array.strides):
            steps: Any = [form.coefficient(var) for var in self.axes]
            if None in steps or form.is_data:
                return None
            starts.append(form.const + sum(step * own.start for step, own in zip(steps, self.ranges)))
            spans = [step * (len(own) - 1) for step, own in zip(steps, self.ranges)]
            if starts[-1] + sum(min(n, 0) for n in spans) < 0 or starts[-1] + sum(max(n, 0) for n in spans) >= extent:
                return None
            strides += np.array(steps, int) * stride
        shape = [len(own) if stride else 1 for own, stride in zip(self.ranges, strides)]
        corner: Any = (*(slice(start, start + 1) for start in starts), ...)
        return np.lib.stride_tricks.as_strided(array[corner].view(f"u{array.itemsize}"), shape, strides.tolist()).view(
            array.dtype
        )

    def visit_ProducerLoad(self, load: Any) -> Visit[np.ndarray]:
        array = self.arrays[load.producer]
        if (view := self._strided(array, load.indices)) is not None:
            return view
        indices = yield from self.each(load.indices)
        for index, extent in zip(indices, array.shape):
            if id(load) not in self.guarded and len(wrong := np.extract((index < 0) | (index >= extent), index)):
                raise BoundsError(f"the index {wrong[0]} is out of range for the extent {extent}")
        if not array.size:
            return np.zeros((), array.dtype)
        return np.asarray(array[tuple(np.clip(index, 0, n - 1) for index, n in zip(indices, array.shape))])

    def visit_Reduce(self, x: ir.Reduce) -> Visit[np.ndarray]:
        terms = np.broadcast_to((yield x.source[0]), tuple(map(len, self.ranges)))
        along, working = tuple(range(len(self.op.axis), terms.ndim)), "float64" if info(x.dtype).is_float else x.dtype
        start = np.array((yield x.combiner.identity_element[0]), working)
        return _fold_of(x).reduce(terms, along, working, keepdims=True, initial=start).astype(x.dtype)


def _evaluated(op: te.ComputeOp, body: ir.Expr, arrays: Mapping[te.Tensor, np.ndarray]) -> np.ndarray:
    ranges = [range(simple(axis.range.extent)) for axis in (*op.axis, *op.reduce_axis)]
    shape = shape_of(op.output(0))
    units, points = (1,) * len(op.reduce_axis), math.prod(map(len, ranges))
    if not math.prod(shape):
        return np.zeros(shape, body.dtype)
    if not points:
        reduction: Any = op.reduction
        return np.full(shape, reduction.combiner.identity_element[0].value, body.dtype)
    whole = _Slab(op, ranges, arrays)
    if type(body) is ir.ProducerLoad and (view := whole._strided(arrays[body.producer], body.indices)) is not None:  # type: ignore[index]
        return np.broadcast_to(view, shape)
    if points <= SLAB or not shape:
        return np.broadcast_to(whole(body), shape + units).reshape(shape)
    result, axis = np.empty(shape + units, body.dtype), int(np.argmax(shape))
    step = max(1, SLAB * shape[axis] // points)
    for start in range(0, shape[axis], step):
        part = [*ranges[:axis], ranges[axis][start : start + step], *ranges[axis + 1 :]]
        result[(*[slice(None)] * axis, slice(start, start + step))] = _Slab(op, part, arrays)(body)
    return result.reshape(shape)


def evaluate(tensor: te.Tensor, constants: Mapping[te.Operation, Callable[[], np.ndarray]]) -> np.ndarray:
    arrays: dict[te.Tensor, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for op in producers_first([tensor.op]):
            if isinstance(op, te.ComputeOp):
                arrays.update((own, _evaluated(op, body, arrays)) for own, body in zip(op.outputs(), op.body))
            elif isinstance(op, te.SerialOp):
                arrays[op.output(0)] = serial_values(
                    op, lambda x, axes: _evaluated(te.ComputeOp("", "", {}, axes, [x]), x, arrays)
                )
            else:
                arrays[op.output(0)] = constants[op]()
    return arrays[tensor]
