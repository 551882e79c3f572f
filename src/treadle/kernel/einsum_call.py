"""`einsum`: compiled once for each signature, and called on its arrays as they lie in memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.dtype import canonical
from treadle.kernel.compiler import compile
from treadle.kernel.contraction import Operand, define
from treadle.kernel.kernel import Kernel
from treadle.kernel.subscripts import parse
from treadle.runtime.devices import cuda
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import as_numpy, importer_like, is_on_gpu


@functools.lru_cache(maxsize=256)
def _kernel(
    subscripts: str, operands: tuple[Operand, ...], out_dtype: str | None, threads: int, target: str | None = None
) -> tuple[Kernel, tuple[int, ...]]:
    shapes = [
        tuple(operand.shape[operand.order.index(axis)] for axis in range(len(operand.order))) for operand in operands
    ]
    contraction = parse(subscripts, shapes)
    dtype = np.result_type(*(operand.dtype for operand in operands), *filter(None, [out_dtype]))
    if out_dtype is not None and dtype != out_dtype:
        raise ArgumentTypeError(
            f"einsum: the result has dtype {dtype}, which `out` of dtype {out_dtype} cannot hold safely"
        )
    return compile(define(contraction, operands, dtype.name), target), tuple(
        contraction.sizes[label] for label in contraction.output
    )


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    return canonical(dtype.name)


def _in_memory_order(value: Any) -> tuple[np.ndarray, Operand]:
    array = as_numpy(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    order = tuple(range(array.ndim))
    if not array.flags.c_contiguous:
        order = tuple(sorted(order, key=lambda axis: -abs(array.strides[axis])))
        array = array.transpose(order)
    return array, Operand(array.shape, _dtype_name(array.dtype), order)


def _on_gpu(subscripts: str, operands: Sequence[Any], out: Any) -> Any:
    from treadle.runtime.gpu import array as gpu

    model = next(filter(is_on_gpu, (*operands, out)))
    device = model.__dlpack_device__()[1]
    arrays, described = list[Any](), list[Operand]()
    for value in operands:
        array: Any
        if is_on_gpu(value):
            array, order = gpu.in_memory_order(value)
            operand = Operand(array.shape, array.dtype, order)
        else:
            array, operand = _in_memory_order(value)
        arrays.append(array)
        described.append(operand)
    if out is not None and not is_on_gpu(out):
        raise ArgumentTypeError(f"einsum: `out` must be on {cuda(device)}, as the operands are")
    into = None if out is None else gpu.GpuArray.over(out)
    kernel, shape = _kernel(subscripts, tuple(described), into and into.dtype, 1, _gpu_target(device))
    result = gpu.allocator_like(model, shape, kernel.module.signatures[0].arguments[-1].dtype, device)
    if into is None:
        return gpu.handed_to(model, kernel(*arrays, result()))
    if into.shape != shape:
        raise ArgumentError(f"einsum: `out` must be a writable array of shape {shape}, got shape {into.shape}")
    if any(isinstance(array, gpu.GpuArray) and array.overlaps(into) for array in arrays):
        into.copyfrom(kernel(*arrays, result()))
    else:
        kernel(*arrays, into)
    return out


@functools.cache
def _gpu_target(device: int) -> str:
    return f"cuda -arch=sm_{cuda(device).compute_version.replace('.', '')}"


def einsum(subscripts: str, *operands: Any, out: Any = None) -> Any:
    """`numpy.einsum`, compiled once for each signature. A transposed operand is read where it lies.

    If any array is on a GPU, that is where it runs.
    """
    if not isinstance(subscripts, str) or not operands:
        raise ArgumentTypeError("einsum takes subscripts like 'ik,kj->ij', then one array for each term")
    if any(map(is_on_gpu, (*operands, out))):
        return _on_gpu(subscripts, operands, out)
    arrays, described = zip(*map(_in_memory_order, operands))
    if out is not None and not hasattr(out, "__dlpack__"):
        raise ArgumentTypeError(f"einsum: `out` must be an array, got {type(out).__name__}")
    target = None if out is None else as_numpy(out)
    kernel, shape = _kernel(
        subscripts, described, None if target is None else _dtype_name(target.dtype), get_num_threads()
    )
    if target is None:
        result, importer = kernel(*arrays), next(filter(None, map(importer_like, operands)), None)
        return importer(result) if importer else result if shape else result[()]
    if target.shape != shape or not target.flags.writeable:
        got = f"shape {target.shape}" if target.shape != shape else "a read-only array"
        raise ArgumentError(f"einsum: `out` must be a writable array of shape {shape}, got {got}")
    if (
        target.flags.carray
        and target.dtype.isnative
        and not any(np.may_share_memory(target, array) for array in arrays)
    ):
        kernel(*arrays, target)
    else:
        target[...] = kernel(*arrays)
    return out
