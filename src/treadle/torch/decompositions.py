"""Which of PyTorch's decompositions bring its long tail down to the operators that compile."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from treadle.torch.lowering import has_entry

aten = torch.ops.aten
_BEYOND_CORE = """
    _adaptive_avg_pool2d _batch_norm_no_update _native_batch_norm_legit _native_batch_norm_legit_functional
    _softmax_backward_data _log_softmax_backward_data addmv arange bucketize elu elu_backward gelu_backward
    grid_sampler_2d leaky_relu linalg_vector_norm logsumexp native_batch_norm native_batch_norm_backward
    native_group_norm_backward native_layer_norm_backward reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d round std_mean upsample_bicubic2d upsample_bilinear2d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest2d_backward
"""


def _dropout(x: torch.Tensor, p: float, is_training: bool | None) -> Any:
    """PyTorch draws the mask, just as it would eagerly. That needs only the shape, so it splits no part."""
    if is_training is False or not x.is_cpu:
        return NotImplemented
    layout = sorted(range(x.ndim), key=lambda at: not x.is_contiguous() and -x.stride(at))
    drawn = aten.bernoulli.p(torch.empty([x.shape[at] for at in layout], dtype=torch.bool), 1 - p)
    mask = drawn.permute([layout.index(at) for at in range(x.ndim)])
    return x * mask * (1 / (1 - p) if p < 1 else 0.0), mask


def _adaptive_mean_backward(grad: torch.Tensor, x: torch.Tensor) -> Any:
    pairs = list(zip(x.shape[-2:], grad.shape[-2:]))
    if not all(isinstance(n, int) and isinstance(parts, int) and parts and n % parts == 0 for n, parts in pairs):
        return NotImplemented
    window = [n // parts for n, parts in pairs]
    return aten.avg_pool2d_backward(grad, x, window, window, [0, 0], False, True, None)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    found = {**core_aten_decompositions(), **get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])}
    drawing = torch.Tag.nondeterministic_seeded  # these would draw other numbers than in eager mode
    kept = {op: own for op, own in found.items() if not has_entry(op) and drawing not in getattr(op, "tags", ())}
    return {
        **kept,
        aten.native_dropout.default: _dropout,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_mean_backward,
    }
