"""Products, windows, normalisations and attention, with their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ops, te
from treadle.ir import op
from treadle.ops import normalization
from treadle.ops.attention import attention, attention_gradients, window_rule
from treadle.ops.convolution import convolve, convolve_transposed
from treadle.ops.padding import Window, parse_window
from treadle.ops.pooling import max_places, overhang_of, pool, unpooled
from treadle.te import Tensor, sizes
from treadle.torch.call import Call, Unsupported, named


def added_product(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return ops.scaled_sum(ops.matmul(a, b), alpha, bias, beta)


def _spread(values: Sequence[Any], count: int) -> list[Any]:
    return list(values) * (count // len(values))


def _window(kernel: Sequence[Any], strides: Any, padding: Any, dilation: Any) -> Window:
    count = len(kernel)
    return parse_window(
        "NC" + "DHW"[3 - count :], kernel, *(_spread(own, count) for own in (strides or kernel, padding, dilation))
    )


def convolution(call: Call, x: Tensor, w: Tensor, bias: Any, *options: Any) -> Tensor:
    *geometry, is_transposed, extra, groups = options
    window = _window(sizes.shape_of(w)[2:], *geometry)
    if not is_transposed:
        return convolve(x, w, bias, window, sizes.pinned(groups))
    after = [n - more for n, more in zip(window.after, _spread(extra, x.ndim - 2))]
    return convolve_transposed(x, w, bias, window._replace(after=after), sizes.pinned(groups))


def convolution_backward(
    call: Call, grad: Tensor, x: Tensor, w: Tensor, bias_shape: Any, *options: Any
) -> list[Tensor]:
    """Each kind of convolution is the other's gradient."""
    *geometry, is_transposed, _, groups, _ = options
    grad, x, w = map(ops.widened, (grad, x, w))
    window, groups = _window(sizes.shape_of(w)[2:], *geometry), sizes.pinned(groups)
    wide, narrow = (grad, x) if is_transposed else (x, grad)
    forward = convolve(wide, w, None, window, groups)
    forward = ops.strided_slice(forward, list(map(slice, narrow.shape))) if is_transposed else forward
    steps = zip(grad.shape[2:], window.strides, window.reaches, window.before, x.shape[2:])
    after = [sizes.simple((n - 1) * stride + reach - cut - extent) for n, stride, reach, cut, extent in steps]
    if is_transposed:
        by_data = forward
    elif sizes.holds(op.less_equal(sizes.count([grad.shape[0], *grad.shape[2:]]), w.shape[0])):  # few pixels
        by_data = te.gradient(forward, x, grad)[0]
    else:
        by_data = convolve_transposed(grad, w, None, window._replace(after=after), groups)
    return [by_data, *te.gradient(forward, w, narrow), ops.sum(grad, [0, *range(2, x.ndim)])]


def _batched(x: Tensor, rank: int) -> Tensor:
    return ops.expand_dims(x, 0, rank + 2 - x.ndim)


def _max_pool(rank: int) -> Callable[..., list[Tensor]]:
    def operator(
        call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, is_ceiled: bool
    ) -> list[Tensor]:
        x, window = _batched(x, rank), _window(_spread(kernel, rank), strides, padding, dilation)
        best = pool(x, window, True, overhang_of(x, window) if is_ceiled else None, False)
        return [best, max_places(x, best, window) % sizes.count(x.shape[2:])]

    return operator


def _max_pool_backward(rank: int) -> Callable[..., Tensor]:
    def operator(call: Call, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
        return unpooled(_batched(grad, rank), _batched(options[-1], rank), _batched(x, rank).shape)

    return operator


def _mean_pool(rank: int) -> Callable[..., Tensor]:
    def operator(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, *options: Any) -> Tensor:
        (is_ceiled, counts_padding, divisor), window = options, _window(_spread(kernel, rank), strides, padding, [1])
        x = _batched(ops.widened(x), rank)
        found = pool(x, window, False, overhang_of(x, window) if is_ceiled else None, counts_padding, not divisor)
        return ops.trunc_divide(found, divisor) if divisor else found

    return operator


def _mean_pool_backward(rank: int) -> Callable[..., Tensor]:
    def operator(call: Call, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
        return te.gradient(_mean_pool(rank)(call, x := ops.widened(x), *options), x, _batched(grad, rank))[0]

    return operator


def layer_norm(call: Call, x: Tensor, shape: Sequence[Any], scale: Any, bias: Any, epsilon: float) -> Any:
    return normalization.standardize(x, range(x.ndim - len(shape), x.ndim), epsilon, scale, bias)


def group_norm(call: Call, x: Tensor, scale: Any, bias: Any, *options: Any) -> Any:
    return normalization.group_norm(x, options[-2], scale, bias, options[-1])


def batch_norm(
    call: Call, x: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, *options: float
) -> list[Tensor]:
    scale, bias = (own or ops.full(mean.shape, usual, mean.dtype) for own, usual in ((scale, 1), (bias, 0)))
    statistics = (ops.full(call.symbols.shape(own), 0, mean.dtype) for own in call.result[1:])
    return [normalization.batch_norm(x, scale, bias, mean, variance, options[-1]), *statistics]


def _attention_options(dropout: float, is_causal: bool, mask: Any, scale: Any) -> tuple[Any, ...]:
    if dropout:
        raise Unsupported("attention with dropout is not supported")
    return scale, [] if mask is None else [mask], [window_rule(lambda _: 0, -1, 0)] * is_causal


def flash_attention(call: Call, q: Tensor, k: Tensor, v: Tensor, *options: Any) -> list[Tensor]:
    found = attention(ops.widened(q), ops.widened(k), ops.widened(v), *_attention_options(*options))
    return [found.result, found.log_total]


def flash_attention_backward(call: Call, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Any:
    result, log_total, *options = others
    grad, q, k, v, result = map(ops.widened, (grad, q, k, v, result))
    return attention_gradients(grad, q, k, v, result, log_total, *_attention_options(*options))


OPERATORS = named(
    {
        "mm.default bmm.default mv dot": lambda call, a, b: ops.matmul(a, b),
        "addmm.default baddbmm.default": added_product,
        "convolution": convolution,
        "convolution_backward": convolution_backward,
        **{f"max_pool{n}d_with_indices": _max_pool(n) for n in (2, 3)},
        **{f"max_pool{n}d_with_indices_backward": _max_pool_backward(n) for n in (2, 3)},
        **{f"avg_pool{n}d": _mean_pool(n) for n in (2, 3)},
        **{f"avg_pool{n}d_backward": _mean_pool_backward(n) for n in (2, 3)},
        "native_layer_norm": layer_norm,
        "native_group_norm": group_norm,
        "_native_batch_norm_legit_no_training": batch_norm,
        "_scaled_dot_product_flash_attention_for_cpu": flash_attention,
        "_scaled_dot_product_flash_attention_for_cpu_backward": flash_attention_backward,
    }
)
