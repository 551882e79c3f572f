"""The checks of a call on a GPU. They are those of a call on the CPU, and that the arrays share a device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.analysis.interface import Parameter
from treadle.errors import ArgumentTypeError, TreadleError
from treadle.runtime.dlpack import View
from treadle.runtime.gpu.array import view_of
from treadle.runtime.gpu.libraries import Library
from treadle.runtime.ndarray import is_on_gpu
from treadle.runtime.signature import Signature


class Given(NamedTuple):
    #: A View, or for a scalar a NumPy array of rank 0.
    data: Any
    #: None for a scalar or a NumPy array.
    library: Library | None = None


def _host_view(array: np.ndarray, dtype: str) -> View:
    strides = None if array.flags.c_contiguous else tuple(step // array.itemsize for step in array.strides)
    return View(array.ctypes.data, array.shape, dtype, array.itemsize, strides, None, array.flags.writeable, array)


def converted(signature: Signature, parameter: Parameter, value: Any, may_pack: bool) -> Given:
    """With `may_pack`, an array that is not contiguous is copied."""
    if parameter.shape is None:
        return Given(signature.convert(parameter, value))
    if isinstance(value, np.ndarray | np.generic):
        array = signature.convert(parameter, value)
        return Given(_host_view(array.copy() if may_pack and not array.flags.c_contiguous else array, parameter.dtype))
    wanted = "must be an array on a GPU or a NumPy array"
    if not is_on_gpu(value):
        where = " on another device; copy it to treadle.cuda()" if hasattr(value, "__dlpack__") else ""
        raise signature.mistake(parameter, f"{wanted}, got {type(value).__name__}{where}", ArgumentTypeError)
    try:
        view, library = view_of(value)
        if may_pack and view.strides is not None:
            view, library = view_of(library.packed(value))
    except TreadleError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise signature.mistake(parameter, f"{wanted}: {error}", ArgumentTypeError) from None
    if view.dtype != parameter.dtype:
        raise signature.mistake(parameter, f"must have dtype {parameter.dtype}, got {view.dtype}", ArgumentTypeError)
    return Given(view, library)


def common_device(signature: Signature, given: Sequence[Given]) -> int:
    """The number of the GPU that the arrays are on."""
    placed = [(parameter, x.data.device) for parameter, x in zip(signature.arguments, given) if x.library]
    for parameter, device in placed:
        if device != placed[0][1]:
            first = f"{placed[0][0].name} is on cuda({placed[0][1]})"
            raise signature.mistake(parameter, f"is on cuda({device}), but {first}; copy them to one device")
    return placed[0][1] if placed else 0


def exclusions(signature: Signature, data: Sequence[Any]) -> Iterator[tuple[int, int, int, int, bool]]:
    """Two positions, the bounds (exclusive) of the differences in address at which they overlap, and if 0 is fine."""
    for first, second, may_be_same in signature.interface.exclusive_pairs():
        a, b = data[first], data[second]
        if isinstance(b, View) and a.nbytes and b.nbytes:
            yield first, second, -a.nbytes, b.nbytes, may_be_same and a.nbytes == b.nbytes


def check_layouts(signature: Signature, data: Sequence[Any]) -> None:
    for parameter, view in zip(signature.arguments, data):
        if parameter.shape is not None and view.strides is not None:
            raise signature.mistake(
                parameter, f"must be C-contiguous, got element strides {view.strides}; pass a contiguous copy"
            )
        if parameter.is_written and not view.is_writable:
            raise signature.mistake(parameter, "must be writable, got a read-only array")
    for first, second, low, high, may_be_same in exclusions(signature, data):
        if low < (distance := data[first].address - data[second].address) < high and (distance or not may_be_same):
            raise signature.overlap(first, second)
