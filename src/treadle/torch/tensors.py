"""PyTorch's tensors as arrays and back, with no copy, and its threads."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import ml_dtypes
import numpy as np
import torch

from treadle.runtime.native import Team

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
DTYPES = {getattr(torch, name): name for name in _NAMES}


def as_array(tensor: torch.Tensor, order: Sequence[int] | None = None) -> np.ndarray:
    """With its axes in this order. It is copied only if that is not their order in memory."""
    tensor = tensor.detach() if order is None else tensor.detach().permute(*order)
    if tensor.dtype is torch.bfloat16:
        return tensor.resolve_neg().contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.contiguous().numpy(force=True)


def unowned(array: np.ndarray) -> np.ndarray:
    """A view that does not keep the memory alive."""
    return np.ndarray(array.shape, array.dtype, (ctypes.c_byte * array.nbytes).from_address(array.ctypes.data))  # type: ignore[arg-type]


def as_tensor(array: np.ndarray, order: Sequence[int] | None = None) -> torch.Tensor:
    """With its axes in this order. To autograd it is no view."""
    if not array.size:
        tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    elif array.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    else:
        return torch.from_numpy(array if order is None else array.transpose(order))
    return (tensor if order is None else tensor.permute(*order)).detach()


@functools.cache
def _openmp() -> tuple[int, ...]:
    library = ctypes.CDLL(torch._C.__file__)
    found = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return tuple(ctypes.cast(own, ctypes.c_void_p).value or 0 for own in found if own) if all(found) else ()


def team() -> Team:
    """PyTorch's own threads, where it has OpenMP's. Two pools would spin on the same cores."""
    return Team(torch.get_num_threads(), *_openmp())
