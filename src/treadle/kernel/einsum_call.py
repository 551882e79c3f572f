"""`einsum`: NumPy's arguments, and a kernel that is called on the arrays as they lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.dtype import canonical
from treadle.kernel.einsum_kernels import Einsum, Operand, Plan, plan_for
from treadle.ops.contraction import real_type
from treadle.ops.subscripts import from_sublists
from treadle.runtime.devices import cuda
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import as_numpy, importer_like, is_on_gpu

_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    canonical(real_type(dtype.name))
    return dtype.name


@functools.lru_cache(maxsize=256)
def _types(given: tuple[str, ...], out: str | None, wanted: Any, casting: Any) -> tuple[str, str]:
    """The type to compute in, and that of the result."""
    if casting not in _CASTINGS:
        raise ArgumentError(f"einsum: casting is one of {', '.join(_CASTINGS)}, got {casting!r}")
    try:
        dtype = np.result_type(*given, *filter(None, [out])) if wanted is None else np.dtype(wanted)
    except TypeError as error:
        raise ArgumentTypeError(f"einsum: {error}") from None
    for at, own in enumerate(given):
        if not np.can_cast(own, dtype, casting):
            raise ArgumentTypeError(
                f"einsum: operand {at} of dtype {own} cannot become {dtype} under casting={casting!r}"
            )
    if out is not None and not np.can_cast(dtype, out, casting):
        raise ArgumentTypeError(f"einsum: the result has dtype {dtype}, which `out` of dtype {out} cannot hold safely")
    return _dtype_name(dtype), out or dtype.name


def _as_reals(array: np.ndarray) -> np.ndarray:
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def _in_memory(value: Any) -> tuple[np.ndarray, Operand]:
    """What to pass for an operand: a compact array, or the run of memory that a view spans."""
    array = as_numpy(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    shape, dtype, order = array.shape, _dtype_name(array.dtype), tuple(range(array.ndim))
    if array.flags.c_contiguous:
        return _as_reals(array), Operand(shape, dtype, order)
    order = tuple(sorted(order, key=lambda axis: -abs(array.strides[axis])))
    if (turned := array.transpose(order)).flags.c_contiguous or any(step % array.itemsize for step in array.strides):
        return _as_reals(np.ascontiguousarray(turned)), Operand(shape, dtype, order)
    strides = tuple(step // array.itemsize if n > 1 else 0 for n, step in zip(shape, array.strides))
    forwards = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in strides)]
    span = 1 + sum((n - 1) * abs(step) for n, step in zip(shape, strides))
    return _as_reals(as_strided(forwards, (span,), (array.itemsize,), writeable=False)), Operand(
        shape, dtype, (), strides
    )


def _require_shape(plan: Plan, shape: tuple[int, ...], is_writable: bool = True) -> None:
    if shape != plan.shape or not is_writable:
        got = f"shape {shape}" if is_writable else "a read-only array"
        raise ArgumentError(f"einsum: `out` must be a writable array of shape {plan.shape}, got {got}")


def _on_gpu(subscripts: str, operands: Sequence[Any], out: Any, dtype: Any, casting: str) -> Any:
    from treadle.runtime.gpu import array as gpu

    model = next(filter(is_on_gpu, (*operands, out)))
    device = model.__dlpack_device__()[1]
    arrays, described = list[Any](), list[Operand]()
    for value in operands:
        array: Any
        if is_on_gpu(value):
            array, order = gpu.in_memory_order(value)
            operand = Operand(tuple(array.shape[order.index(at)] for at in range(len(order))), array.dtype, order)
        else:
            array, operand = _in_memory(value)
        arrays.append(array)
        described.append(operand)
    if out is not None and not is_on_gpu(out):
        raise ArgumentTypeError(f"einsum: `out` must be on {cuda(device)}, as the operands are")
    into = None if out is None else gpu.GpuArray.over(out)
    types = _types(tuple(operand.dtype for operand in described), into and into.dtype, dtype, casting)
    einsum = Einsum(subscripts, tuple(described), canonical(types[0]), canonical(types[1]))
    plan = plan_for(einsum, 1, _gpu_target(device))
    (kernel, scalars), result = plan.next_call(), gpu.allocator_like(model, plan.shape, types[1], device)
    if into is None:
        return gpu.handed_to(model, kernel(*arrays, *scalars, result()))
    _require_shape(plan, into.shape)
    if any(isinstance(array, gpu.GpuArray) and array.overlaps(into) for array in arrays):
        into.copyfrom(kernel(*arrays, *scalars, result()))
    else:
        kernel(*arrays, *scalars, into)
    return out


@functools.cache
def _gpu_target(device: int) -> str:
    return f"cuda -arch=sm_{cuda(device).compute_version.replace('.', '')}"


def _is_fortran(order: Any, operands: Sequence[Operand]) -> bool:
    if order not in (None, *"CFAKcfak"):
        raise ArgumentError(f"einsum: order is 'C', 'F', 'A' or 'K', got {order!r}")
    if order in ("A", "a"):
        axes = ([axis for axis in x.order if x.shape[axis] > 1] for x in operands)
        return not any(x.strides for x in operands) and all(own == sorted(own, reverse=True) for own in axes)
    return order in ("F", "f")


def einsum(
    *arguments: Any, out: Any = None, dtype: Any = None, order: str = "K", casting: str = "safe", optimize: Any = False
) -> Any:
    """`numpy.einsum`. Views are read where they lie, and if any array is on a GPU, that is where it runs.

    Operands are always contracted in the cheapest order, whatever `optimize` says.
    """
    operands: Sequence[Any]
    if len(arguments) > 1 and isinstance(arguments[0], str | bytes):
        subscripts, operands = arguments[0] if isinstance(arguments[0], str) else arguments[0].decode(), arguments[1:]
    else:
        subscripts, operands = from_sublists(arguments)
    if any(map(is_on_gpu, (*operands, out))):
        return _on_gpu(subscripts, operands, out, dtype, casting)
    if out is not None and not hasattr(out, "__dlpack__"):
        raise ArgumentTypeError(f"einsum: `out` must be an array, got {type(out).__name__}")
    try:
        arrays, described = zip(*map(_in_memory, operands))
        target = None if out is None else as_numpy(out)
    except BufferError as error:
        raise ArgumentTypeError(f"einsum cannot take this array: {error}") from None
    out_dtype = None if target is None else _dtype_name(target.dtype)
    dtype, out_dtype = _types(tuple([operand.dtype for operand in described]), out_dtype, dtype, casting)
    is_fortran = order != "K" and _is_fortran(order, described) and target is None
    plan = plan_for(Einsum(subscripts, described, dtype, out_dtype, is_fortran), get_num_threads(), None)
    kernel, scalars = plan.next_call()
    if target is not None:
        _require_shape(plan, target.shape, target.flags.writeable)
        is_plain = target.flags.carray and target.dtype.isnative
        if is_plain and not any(np.may_share_memory(target, array) for array in arrays):
            kernel(*arrays, *scalars, _as_reals(target))
            return out
    result = kernel(*arrays, *scalars)
    result = result if real_type(out_dtype) == out_dtype else result.view(out_dtype)[..., 0]
    if target is not None:
        target[...] = result
        return out
    result = result.T if is_fortran else result
    importer = next(filter(None, map(importer_like, operands)), None)
    return importer(result) if importer else result if plan.shape else result[()]
