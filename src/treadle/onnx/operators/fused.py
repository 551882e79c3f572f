"""The other fusions that ONNX Runtime's optimiser writes. Each is taken apart again, since the graph does its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ops, te
from treadle.onnx.node import Node, Operator, one_of, plain
from treadle.onnx.operators import elementwise
from treadle.onnx.operators.products import gemm
from treadle.onnx.operators.windows import conv
from treadle.ops import activations, normalization
from treadle.te import Tensor
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import stored_as


def _total(*terms: Tensor | None) -> Tensor:
    first, *others = (own for own in terms if own is not None)
    return ops.add_all([first, *others]) if others else first


def skip_layer_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Any = None, bias: Any = None, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _total(x, bias, skip)
    result, *statistics = normalization.standardize(total, -1, epsilon, scale, shift)
    return [result, *(ops.as_type(own, "float32") for own in statistics), total]


def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Any = None, epsilon: float = 1e-12
) -> list[Tensor]:
    result, factor = rms_norm(node, total := _total(x, bias, skip), scale, -1, epsilon)
    return [result, ops.full(factor.shape, 0, "float32"), factor, total]


def rms_norm(
    node: Node, x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axes = range(axis_number(x, axis), x.ndim)
    return [
        normalization.rms_norm(x, scale, axes, epsilon),
        ops.as_type(normalization.rms_factor(x, axes, epsilon), "float32"),
    ]


def embed_layer_norm(
    node: Node,
    ids: Tensor,
    segment_ids: Any,
    words: Tensor,
    positions: Tensor,
    segments: Any,
    scale: Tensor,
    shift: Tensor,
    mask: Any = None,
    position_ids: Any = None,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    te.sizes.require(
        position_ids is not None or ids.shape[1] <= positions.shape[0], f"there are only {positions.shape[0]} positions"
    )
    places = te.compute([ids.shape[1]], lambda i: i, "T_positions") if position_ids is None else position_ids
    lookups = ((words, ids), (positions, places), (segments, segment_ids))
    total = _total(*(ops.take(table, at, 0, mode="fast") for table, at in lookups if at is not None))
    lengths = ops.full(ids.shape[:1], 0, "int32") if mask is None else ops.as_type(ops.sum(mask == 1, 1), "int32")
    return [normalization.standardize(total, -1, epsilon, scale, shift).result, lengths, total]


def split_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    values, gates = ops.split(x + bias, 2, -1)
    return values * activations.gelu(gates)


def group_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    result = normalization.group_norm(
        ops.permute_dims(x, [0, 3, 1, 2]) if channels_last else x, groups, scale, shift, epsilon
    ).result
    result = stored_as(activations.swish(result) if activation else result, x.dtype)
    return ops.permute_dims(result, [0, 2, 3, 1]) if channels_last else result


def skip_group_norm(
    node: Node, x: Tensor, scale: Tensor, shift: Tensor, skip: Tensor, bias: Any = None, **options: Any
) -> list[Tensor]:
    total = _total(x, ops.expand_dims(skip, 1, 2) if skip.ndim == 2 else skip, bias)
    return [group_norm(node, total, scale, shift, **options), total]


def bias_softmax(node: Node, x: Tensor, bias: Tensor, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    rows = ops.reshape(bias, [-1, width := te.sizes.count(x.shape[axis:])])
    groups = ops.reshape(x, [rows.shape[0], -1, width] if is_inner_broadcast else [-1, rows.shape[0], width])
    return ops.reshape(normalization.softmax(groups + ops.expand_dims(rows, int(is_inner_broadcast))), x.shape)


def fused_matmul(node: Node, a: Tensor, b: Tensor, alpha: float = 1.0, **flips: int) -> Tensor:
    def arranged(x: Tensor, side: str) -> Tensor:
        order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if flips.get(f"transBatch{side}") else list(range(x.ndim))
        return ops.permute_dims(x, [*order[:-2], *order[:-3:-1]] if flips.get(f"trans{side}") else order)

    return ops.scaled_sum(stored_as(ops.matmul(arranged(a, "A"), arranged(b, "B")), a.dtype), alpha, None, 0)


def _activated(node: Node, x: Tensor, name: str, values: Sequence[float]) -> Tensor:
    if name == "Clip":
        return ops.clip(x, *values)
    return elementwise.OPERATORS[one_of(name or "Identity", list(elementwise.OPERATORS), "the activation")](
        node, x, *values
    )


def fused_gemm(node: Node, *inputs: Any, activation: str = "", **options: Any) -> Tensor:
    values = [options.pop(key) for key in ("activation_alpha", "activation_beta", "activation_gamma") if key in options]
    return _activated(node, gemm(node, *inputs, **options), activation, values)


def fused_conv(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Any = None,
    more: Any = None,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    return _activated(node, _total(conv(node, x, w, bias, **geometry), more), activation, activation_params)


def channels_last_conv(node: Node, x: Tensor, w: Tensor, bias: Any = None, **geometry: Any) -> Tensor:
    first = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    return ops.permute_dims(
        conv(node, ops.permute_dims(x, first), ops.permute_dims(w, first), bias, **geometry), [0, *range(2, x.ndim), 1]
    )


_CONTRIB: dict[str, Operator] = {
    "BiasAdd": plain(_total),
    "BiasGelu": lambda node, x, bias: activations.gelu(x + bias),
    "BiasSoftmax": bias_softmax,
    "BiasSplitGelu": split_gelu,
    "EmbedLayerNormalization": embed_layer_norm,
    "FastGelu": lambda node, x, bias=None: activations.gelu_tanh(_total(x, bias)),
    "FusedConv": fused_conv,
    "FusedGemm": fused_gemm,
    "FusedMatMul": fused_matmul,
    "Gelu": plain(activations.gelu),
    "GemmFastGelu": lambda node, x, w, bias=None: activations.gelu_tanh(_total(ops.matmul(x, w), bias)),
    "GroupNorm": group_norm,
    "NhwcConv": channels_last_conv,
    "QuickGelu": lambda node, x, alpha=1.702: activations.swish(x, alpha),
    "SkipGroupNorm": skip_group_norm,
    "SkipLayerNormalization": skip_layer_norm,
    "SkipSimplifiedLayerNormalization": skip_rms_norm,
}
OPERATORS = {
    "SimplifiedLayerNormalization": rms_norm,
    **{f"com.microsoft.{name}": own for name, own in _CONTRIB.items()},
}
