"""Builds what a case's steps have made, runs it between guard pages, and compares its outputs with NumPy's."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import treadle
from fuzz import cuda, oracle
from fuzz.case import Failure, gist
from treadle.analysis.aliases import check_aliases
from treadle.driver.build_module import functions_of, lowered_for
from treadle.errors import ArgumentError, TreadleError
from treadle.lowering.options import Options
from treadle.reference import interpret
from treadle.runtime.gpu.nvrtc import compile_cuda

BACKENDS = ("interpreter", "lowered", "llvm", "c", "cuda", "onnx", "none")
SUBJECTS = frozenset({"run", "kernel", "func", "sch", "s"})
#: What each byte of an output holds before the call: a large, finite number in every type.
POISON = 0x5A


def on_cuda(built: Any) -> Callable[..., Any]:
    """Runs the text on the CPU, once NVRTC has accepted it."""
    compile_cuda(cuda.source_of(built).text, "sm_90")
    return functools.partial(cuda.run_on_cpu, built)


def _built(names: Mapping[str, Any], backend: str) -> Callable[..., Any]:
    if "run" in names:
        return names["run"]
    if "kernel" in names:
        built = names["kernel"]
    else:
        subject = names["func"] if "func" in names else names["sch"].mod["main"] if "sch" in names else names["s"]
        args = names["args"] if isinstance(subject, treadle.te.Schedule) else None
        target = names.get("target", backend if backend in ("c", "cuda") else "llvm")
        checks = names.get("check_bounds", True)
        if names.get("lowers_first") and backend in ("llvm", "c") and args is not None:
            subject, args = treadle.lower(subject, args), None
        if backend in ("interpreter", "lowered"):
            functions, options = functions_of(subject, args, target, "main", None, Options(check_bounds=checks))
            func = lowered_for(functions, options)["main"][0] if backend == "lowered" else functions["main"]
            check_aliases(func)  # the interpreter refuses only once it is called
            return functools.partial(interpret, func)
        built = treadle.build(subject, args, target, check_bounds=checks)
    return on_cuda(built) if backend == "cuda" else built


def _placed(tensor: oracle.Tensor, side: int) -> tuple[Any, np.ndarray]:
    """An argument that touches a guard page."""
    width = np.dtype(tensor.dtype).itemsize
    place = cuda.Guarded(tensor.data.size * width, width, side)
    array = place.bytes.view(tensor.dtype).reshape(tensor.data.shape)
    if tensor.is_input:
        array[...] = tensor.data
    else:
        place.bytes[:] = side if tensor.dtype == "bool" else POISON
    return place, array


def _check_in_place(kernel: Callable[..., Any], tensors: list[oracle.Tensor]) -> None:
    """Pass an input's array as an output too. The call must be refused, or be right."""
    for (source, given), (at, result) in itertools.product(enumerate(tensors), repeat=2):
        if given.is_input > result.is_input and (given.dtype, given.data.shape) == (result.dtype, result.data.shape):
            with np.errstate(over="ignore"):
                arrays = [tensor.data.astype(tensor.dtype, order="C") for tensor in tensors]
            for array in (array for array, tensor in zip(arrays, tensors) if not tensor.is_input):
                array[...] = 1
            arrays[at] = arrays[source]
            with contextlib.suppress(ArgumentError):
                kernel(*arrays)
                for tensor, array in zip(tensors, arrays):
                    if not tensor.is_input and (difference := oracle.mismatch(tensor, array)):
                        raise Failure("wrong result in place", f"with {given.name} as {result.name}, {difference}")


def check(
    define: oracle.Define, names: Mapping[str, Any], backend: str, sizes: Mapping[str, int], seed: int
) -> tuple[int, int]:
    """Raise a `Failure`, or the refusal to build. Gives the number of output elements, and of those compared."""
    tensors = oracle.evaluate(define, sizes, seed, names.get("tame", False), names.get("widens", False))
    kernel = _built(names, backend)
    sides = [cuda.FORWARD, cuda.REVERSE] if backend in ("llvm", "c") else [cuda.FORWARD]
    for side in sides:
        places, arrays = zip(*(_placed(tensor, side) for tensor in tensors))
        try:
            kernel(*arrays)
        except TreadleError as error:
            raise Failure(f"the call failed: {gist(str(error))}", str(error)) from error
        if not all(place.is_intact() for place in places):
            raise Failure("a store is out of bounds")
        for tensor, array in zip(tensors, arrays):
            if difference := oracle.mismatch(tensor, array):
                raise Failure("an input was changed" if tensor.is_input else f"wrong result ({backend})", difference)
    if backend in ("llvm", "c"):
        _check_in_place(kernel, tensors)
    errors = [tensor.error for tensor in tensors if not tensor.is_input]
    return sum(error.size for error in errors), sum(int(np.isfinite(error).sum()) for error in errors)
