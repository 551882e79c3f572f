"""Attention and rotary embeddings: the standard's, and those that ONNX Runtime's optimiser writes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from treadle import ir, ops, te
from treadle.errors import ArgumentError
from treadle.onnx.node import Node, Operator
from treadle.ops import padding
from treadle.ops.attention import Attended, appended, attention, join_heads, rotary, split_heads, window_rule
from treadle.te import Tensor, sizes


def _headed(x: Tensor, heads: int) -> Tensor:
    return split_heads(x, heads) if x.ndim == 3 else x


def _after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else ops.concat([past, new], 2)


def standard(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    lengths: Any = None,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Tensor]:
    q, k, v = (
        _headed(query, q_num_heads),
        _after(past_key, _headed(key, kv_num_heads)),
        _after(past_value, _headed(value, kv_num_heads)),
    )

    def offset(b: ir.Expr) -> Any:
        return past_key.shape[2] if past_key is not None else 0 if lengths is None else lengths(b) - q.shape[2]

    rules = [window_rule(offset, left_window_size, 0 if is_causal else right_window_size)]
    if lengths is not None:
        rules.append(lambda b, i, j: j < lengths(b))
    if mask is not None and not sizes.is_same(mask.shape[-1], k.shape[2]):
        sizes.require(mask.shape[-1] <= k.shape[2], "the mask is longer than the keys")
        after = [*[0] * (mask.ndim - 1), k.shape[2] - mask.shape[-1]]
        mask = padding.pad(mask, [0] * mask.ndim, after, False if mask.dtype == "bool" else -math.inf)
    result, stages, _ = attention(q, k, v, scale, [] if mask is None else [mask], rules, softcap)
    return [join_heads(result) if query.ndim == 3 else result, k, v, stages[qk_matmul_output_mode]]


def _turned(
    x: Tensor, tables: Sequence[Tensor], positions: Tensor | None, heads: int, width: int, is_interleaved: int
) -> Tensor:
    own = _headed(x, heads)
    rows = (table if positions is None else ops.take(table, positions, 0, mode="fast") for table in tables)
    cos, sin = (ops.strided_slice(t, [slice(None), slice(None), slice((width or own.shape[3]) // 2)]) for t in rows)
    result = rotary(own, cos, sin, bool(is_interleaved))
    return join_heads(result) if x.ndim == 3 else result


def rotary_embedding(
    node: Node,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Any = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    return _turned(x, (cos, sin), positions, num_heads, rotary_embedding_dim, interleaved)


def contrib_rotary(
    node: Node,
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """One position alone is that of the first token."""
    if is_packed_batching:
        raise ArgumentError("packed batches are not supported")
    if positions.ndim < 2:
        first = node.scalar(positions)
        positions = te.compute([1, x.shape[-2]], lambda _, i: first + i, "T_positions")
    heads = num_heads or sizes.quotient(x.shape[-1], 2 * cos.shape[1])
    return _turned(x, (cos, sin), positions, heads, rotary_embedding_dim, interleaved)


def _padding_bias(mask: Tensor, q: Tensor, k: Tensor, value: float) -> Tensor:
    """From ones and zeros, or from where each entry of the batch ends and perhaps starts."""
    batch, dtype = q.shape[0], ops.widened(q).dtype
    has_starts = mask.ndim == 1 and not sizes.decide(mask.shape[0].equal(batch))
    if mask.ndim > 3 or (has_starts and not sizes.same(mask.shape[0], 2 * batch)):
        raise ArgumentError(f"a mask of the shape {sizes.shape_of(mask)} is not supported")
    if mask.ndim > 1:
        seen = ops.expand_dims(mask > 0, 1, 4 - mask.ndim)
    else:
        seen = te.compute(
            [batch, 1, 1, k.shape[2]], lambda b, _, __, j: te.all(j < mask(b), not has_starts or j >= mask(batch + b))
        )
    return ops.where(seen, ir.const(0, dtype), ir.const(value, dtype))


def _fused(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    bias: Any,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Attended:
    biases = [
        own for own in (bias, None if mask is None else _padding_bias(mask, q, k, mask_filter_value)) if own is not None
    ]
    return attention(
        q,
        k,
        v,
        scale or None,
        biases,
        [window_rule(lambda _: k.shape[2] - q.shape[2], -1, 0 if unidirectional else -1)],
    )


def self_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Any = None,
    mask: Any = None,
    past: Any = None,
    added: Any = None,
    past_length: Any = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> list[Tensor]:
    if do_rotary or past_present_share_buffer:
        raise ArgumentError("do_rotary and past_present_share_buffer are not supported")
    cuts = list(itertools.accumulate(qkv_hidden_sizes))[:2] or 3
    parts = [ops.matmul(x, own) for own in ops.split(weights, cuts, 1)]
    parts = parts if bias is None else list(map(ops.add, parts, ops.split(bias, cuts)))
    q, k, v = (split_heads(own, num_heads) for own in parts)
    if past is not None:
        k, v = map(_after, (ops.squeeze(half, 0) for half in ops.split(past, 2)), (k, v))
    result = join_heads(_fused(q, k, v, mask, added, **options).result)
    return [result, ops.concat([ops.expand_dims(own, 0) for own in (k, v)])] if node.wants(1) else [result]


def multi_head(
    node: Node,
    query: Tensor,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    mask: Any = None,
    added: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    *shared: Any,
    num_heads: int,
    **options: Any,
) -> list[Tensor]:
    if any(own is not None for own in shared):
        raise ArgumentError("a cache that past and present share is not supported")
    parts = [own for own in (query, key, value) if own is not None]
    if parts[-1].ndim == 5:
        parts[-1:] = (ops.reshape(own, [*own.shape[:2], -1]) for own in ops.split(parts[-1], 4 - len(parts), 3))
    if bias is not None:
        biases = ops.split(bias, [width := parts[0].shape[2], 2 * width])
        parts = [own + more if own.ndim == 3 else own for own, more in zip(parts, biases, strict=True)]
    q, k, v = (_headed(own, num_heads) for own in parts)
    result, stages, _ = _fused(q, k := _after(past_key, k), v := _after(past_value, v), mask, added, **options)
    return [join_heads(result), k, v, stages[2]]


def grouped_queries(
    node: Node,
    query: Tensor,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    last_places: Tensor,
    total_length: Tensor,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    bias: Any = None,
    *others: Any,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    **options: Any,
) -> list[Tensor]:
    """A cache may be longer than what it holds. In a first prompt, the entries of a batch are padded at their ends."""
    unusual = [name for name, own in options.items() if own not in (0, -1, "NONE") and not name.endswith("epsilon")]
    if unusual or any(own is not None for own in others):
        raise ArgumentError(f"{' and '.join(unusual) or 'an input after attention_bias'} is not supported")
    if key is None:
        width = sizes.quotient(query.shape[2], num_heads + 2 * kv_num_heads)
        query, key, value = ops.split(query, [num_heads * width, (num_heads + kv_num_heads) * width], 2)
    q, k, v = map(split_heads, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    (batch, _, count, _), total, held = q.shape, node.size(total_length), 0 if past_key is None else past_key.shape[2]
    sizes.require(
        te.all(total >= count, total <= held + count),
        "the total length must be from that of the input up to that with the cache",
    )
    lasts, allowed = (
        ops.reshape(last_places, [batch]),
        ops.ramp(sizes.simple(total - count + 1), *(ir.const(n, "int64") for n in (0, 1))),
    )
    wanted = te.compute(
        [batch], lambda b: ir.Select(total > count, lasts(b).astype("int64") + 1 - count, ir.const(0, "int64"))
    )
    starts = ops.take(allowed, wanted, 0, mode="fast")
    if do_rotary:
        places = (
            te.compute([batch, count], lambda b, i: starts(b) + i, "T_positions") if positions is None else positions
        )
        q, k = (_turned(own, (cos, sin), places, 0, 2 * cos.shape[1], rotary_interleaved) for own in (q, k))
    if past_key is not None:
        k, v = (appended(*pair, starts, sizes.simple(te.max(total, held))) for pair in ((past_key, k), (past_value, v)))
    keys, values = (ops.strided_slice(own, [slice(None), slice(None), slice(total), slice(None)]) for own in (k, v))
    rule = window_rule(starts, local_window_size - 1 if local_window_size > 0 else -1, 0)
    bound = window_rule(lambda _: total - count, -1, 0)  # which the first implies, but loops can go by this one
    result = attention(q, keys, values, scale or None, [] if bias is None else [bias], [rule, bound], softcap).result
    return [join_heads(result), k, v]


OPERATORS: dict[str, Operator] = {
    "Attention": standard,
    "RotaryEmbedding": rotary_embedding,
    "com.microsoft.Attention": self_attention,
    "com.microsoft.GroupQueryAttention": grouped_queries,
    "com.microsoft.MultiHeadAttention": multi_head,
    "com.microsoft.RotaryEmbedding": contrib_rotary,
}
