"""What a compiled function expects of its arguments, and the explanation when they are not that."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.interface import Interface, Parameter
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.dtype import info, integer_limits
from treadle.ir.fold import fold_binary
from treadle.ir.printer import brief
from treadle.ir.traverse import post_order
from treadle.runtime.ndarray import as_numpy

_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_LARGEST = 2**63 - 1

Sizes = dict[ir.Var, tuple[int, str]]


def evaluate_extent(extent: ir.Expr, sizes: Sizes) -> int:
    """An extent at the sizes of a call, worked out in 64 bits as kernels do."""
    values: dict[int, Any] = {}
    for part in post_order(extent):
        if isinstance(part, ir.Var) and part not in sizes:
            raise ArgumentError(f"the size {part.name} does not follow from the inputs; pass the outputs too")
        operands = [values[id(child)] for child in part.children()]
        if isinstance(part, ir.Var | ir.IntImm):
            values[id(part)] = ir.IntImm("int64", sizes[part][0] if isinstance(part, ir.Var) else part.value)
        elif isinstance(part, ir.BinaryOp):
            values[id(part)] = fold_binary(type(part), *operands)
        elif len(operands) == 3:
            values[id(part)] = operands[1] if operands[0].value else operands[2]
        elif isinstance(part, ir.Cast):
            values[id(part)] = operands[0]
        else:
            raise ArgumentError(f"the extent {brief(extent)} is not plain integer arithmetic")
    return values[id(extent)].value


def result_shape(output: Parameter, sizes: Sizes) -> tuple[int, ...]:
    shape = tuple(evaluate_extent(extent, sizes) for extent in output.shape or ())
    if min(shape, default=0) < 0:
        raise ArgumentError(f"the inputs are too small: they would give {output.name} the shape {shape}")
    return shape


class Signature:
    def __init__(self, name: str, interface: Interface) -> None:
        self.name, self.interface = name, interface
        self.arguments, self.sizes, self.in_place = interface

    @staticmethod
    def from_data(name: str, data: Any) -> Signature:
        """From an interface that has been through JSON."""
        rows, sizes, in_place = data
        return Signature(name, Interface(tuple(Parameter(*row) for row in rows), sizes, in_place))

    @property
    def is_checked_natively(self) -> bool:
        """False if there are scalars or extents like `n + 1`, which only `check` looks at."""
        shapes = [argument.shape for argument in self.arguments]
        return all(shape is not None and all(isinstance(e, ir.IntImm | ir.Var) for e in shape) for shape in shapes)

    def table(self, packed: int, workspace: int) -> np.ndarray:
        """What `entry.ll` checks a call against."""
        count = len(self.arguments)
        slots = {var: count + at for at, var in enumerate(self.sizes)}
        words = [packed, workspace, id(np.ndarray), count, count + len(slots)]
        for argument in self.arguments:
            dtype, flags = np.dtype(argument.dtype), _C_CONTIGUOUS | _ALIGNED | _WRITEABLE * argument.is_written
            words += [id(dtype), flags, dtype.itemsize, len(argument.shape or ())]
            for extent in argument.shape or ():
                if isinstance(extent, ir.IntImm):
                    words += [-1, extent.value, extent.value]
                else:
                    slot = slots.get(extent, -1) if isinstance(extent, ir.Var) else -1
                    words += [slot, 0, _LARGEST if slot < 0 else integer_limits(extent.dtype)[1]]
        pairs = list(self.interface.exclusive_pairs())
        return np.array([*words, len(pairs), *(word for pair in pairs for word in pair)], np.int64)

    def mistake(self, argument: Parameter, problem: str, kind: type[ArgumentError] = ArgumentError) -> ArgumentError:
        return kind(f"{self.name}: {'output' if argument.is_written else 'argument'} {argument.name} {problem}")

    def convert(self, argument: Parameter, value: Any) -> np.ndarray:
        """A NumPy view of an array, or a scalar as an array of rank 0, with the dtype checked."""
        dtype = np.dtype(argument.dtype)
        is_lone_number = argument.shape == () and not argument.is_written and type(value) in (bool, int, float)
        if argument.shape is None or is_lone_number:
            value = value.value if isinstance(value, ir.IntImm | ir.FloatImm) else value
            value = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
            is_float = info(argument.dtype).is_float
            is_number = isinstance(value, (numbers.Real if is_float else numbers.Integral) | np.bool_)
            if not is_number:
                raise self.mistake(
                    argument, f"must be a number of type {dtype}, got {type(value).__name__}", ArgumentTypeError
                )
            if (
                not is_float
                and not integer_limits(argument.dtype)[0] <= int(value) <= integer_limits(argument.dtype)[1]
            ):
                raise self.mistake(argument, f"must fit {dtype}, got {value}")
            return np.array(value, dtype)
        try:
            array = as_numpy(value)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise self.mistake(
                argument, f"must be a NumPy array or a DLPack tensor on the CPU: {error}", ArgumentTypeError
            ) from None
        if array.dtype != dtype:
            advice = f"convert it with .astype('{dtype}')"
            raise self.mistake(argument, f"must have dtype {dtype}, got {array.dtype}; {advice}", ArgumentTypeError)
        return array if array.dtype is dtype else array.view(dtype)

    def bind_sizes(self, given: Sequence[tuple[Parameter, np.ndarray]]) -> Sizes:
        """Check shapes, and find each symbolic size along with where it was found."""
        sizes: Sizes = {a.var: (int(x), "as passed") for a, x in given if a.shape is None and info(a.dtype).is_integer}
        arrays = [(argument, argument.shape, array) for argument, array in given if argument.shape is not None]
        for argument, shape, array in arrays:
            if array.ndim != len(shape):
                raise self.mistake(
                    argument, f"must have {len(shape)} dimensions ({argument.describe()}), got shape {array.shape}"
                )
            for axis, (extent, actual) in enumerate(zip(shape, array.shape)):
                if isinstance(extent, ir.Var):
                    sizes.setdefault(extent, (actual, f"from axis {axis} of {argument.name}"))
                    if actual > integer_limits(extent.dtype)[1]:
                        raise self.mistake(
                            argument, f"has extent {actual} on axis {axis}; declare {extent.name} as int64"
                        )
        for argument, shape, array in arrays:
            for axis, (extent, actual) in enumerate(zip(shape, array.shape)):
                if actual != (expected := evaluate_extent(extent, sizes)):
                    origin = f", {sizes[extent][1]}" if isinstance(extent, ir.Var) else ""
                    why = "" if isinstance(extent, ir.IntImm) else f" ({brief(extent)}{origin})"
                    raise self.mistake(
                        argument, f"must have extent {expected}{why} on axis {axis}, got {actual}: expected "
                        f"shape {tuple(evaluate_extent(e, sizes) for e in shape)}, got {array.shape}"
                    )  # fmt: skip
        return sizes

    def require_count(self, count: int) -> None:
        if count != len(self.arguments):
            listed = ", ".join(argument.describe() for argument in self.arguments)
            raise ArgumentTypeError(f"{self.name} takes {len(self.arguments)} arguments ({listed}), got {count}")

    def check(self, arrays: Sequence[np.ndarray]) -> None:
        """Raise for the first thing wrong with converted arguments."""
        self.bind_sizes(list(zip(self.arguments, arrays)))
        for argument, array in zip(self.arguments, arrays):
            if not array.flags.c_contiguous:
                raise self.mistake(
                    argument, f"must be C-contiguous, got strides {array.strides}; use np.ascontiguousarray"
                )
            if not array.flags.aligned:
                raise self.mistake(argument, f"must be aligned to its {array.itemsize}-byte elements; pass a copy")
            if argument.is_written and not array.flags.writeable:
                raise self.mistake(argument, "must be writable, got a read-only array")
        for first, second, may_be_same in self.interface.exclusive_pairs():
            a, b = arrays[first], arrays[second]
            if np.may_share_memory(a, b) and not (
                may_be_same and a.ctypes.data == b.ctypes.data and a.nbytes == b.nbytes
            ):
                raise self.overlap(first, second)

    def overlap(self, first: int, second: int) -> ArgumentError:
        problem = f"overlaps {self.arguments[second].name}, which would change the result; pass separate arrays"
        return self.mistake(self.arguments[first], problem)
