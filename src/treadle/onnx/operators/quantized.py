"""Operators on integer codes. The graph finds the integer products in them, so none is written out here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ops, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.onnx.files import dtype_of, kind_of
from treadle.onnx.node import Node, Operator, one_of, plain
from treadle.onnx.operators import windows
from treadle.ops import activations, codes, normalization, padding
from treadle.ops import quantization as q
from treadle.ops.quantization import Spread, centred, dequantize
from treadle.te import Tensor, sizes
from treadle.te.arrays.axes import axis_number
from treadle.te.broadcast import stored_as


def quantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    given = "uint8" if zero is None else node.input_kinds[2] or zero.dtype
    kind, spread = kind_of(output_dtype) if output_dtype else given, Spread(axis, block_size)
    node.output_kinds[0] = None if codes.holder(kind) == kind else kind
    rounding = dtype_of(precision) if precision else scale.dtype if "float" in scale.dtype else "float32"
    return q.to_codes(q.in_units(x, scale, spread, rounding), zero, kind, spread, bool(saturate))


def dequantize_linear(
    node: Node, x: Tensor, scale: Tensor, zero: Any = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    node.output_kinds[0] = None
    values = dequantize(x, scale, zero, Spread(axis, block_size))
    return stored_as(values, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _filled(inputs: Sequence[Any], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


def _by_rows(own: Tensor) -> Tensor:
    return ops.expand_dims(own, 1) if own.ndim == 1 and not sizes.is_fixed(own.shape[0], 1) else own


def integer_matmul(node: Node, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return ops.matmul(centred(a, a_zero and _by_rows(a_zero)), centred(b, b_zero))


def integer_conv(node: Node, x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None, **geometry: Any) -> Tensor:
    return windows.conv(node, centred(x, x_zero), centred(w, w_zero, Spread(0)), **geometry)


def _requantized(total: Tensor, factor: Tensor, scale: Tensor, zero: Tensor, spread: Spread = q.WHOLE) -> Tensor:
    return q.to_codes(dequantize(total, factor / scale, None, spread), zero, zero.dtype)


def linear_matmul(node: Node, a: Tensor, *others: Tensor) -> Tensor:
    a_scale, a_zero, b, b_scale, b_zero, scale, zero = others
    return _requantized(integer_matmul(node, a, b, a_zero, b_zero), _by_rows(a_scale) * b_scale, scale, zero)


def _channels_first(apply: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    if not channels_last:
        return apply(x)
    result = apply(ops.permute_dims(x, [0, x.ndim - 1, *range(1, x.ndim - 1)]))
    return ops.permute_dims(result, [0, *range(2, x.ndim), 1])


def linear_conv(node: Node, x: Tensor, *others: Any, channels_last: int = 0, **geometry: Any) -> Tensor:
    x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = _filled(others, 8)

    def apply(own: Tensor) -> Tensor:
        total = integer_conv(node, own, w, x_zero, w_zero, bias=bias, **geometry)
        return _requantized(total, x_scale * w_scale, scale, zero, Spread(1))

    return _channels_first(apply, x, channels_last)


def linear_gemm(node: Node, a: Tensor, *others: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _filled(others, 8)
    left, right = (ops.permute_dims(own) if flip else own for own, flip in ((a, transA), (b, transB)))
    total, factor = integer_matmul(node, left, right, a_zero, b_zero), a_scale * b_scale * alpha
    total = total if bias is None else total + bias
    return q.scaled(total, factor) if scale is None else _requantized(total, factor, scale, zero)


def matmul_to_float(node: Node, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *others: Any) -> Tensor:
    a_zero, b_zero, bias = _filled(others, 3)
    result = q.scaled(integer_matmul(node, a, b, a_zero, b_zero), a_scale * b_scale)
    return result if bias is None else result + bias


def dynamic_matmul(node: Node, x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Tensor:
    a, a_scale, a_zero = q.dynamic_quantize(x)
    return matmul_to_float(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _on_values(count: int, apply: Callable[..., Tensor]) -> Operator:
    """Each of so many operands comes with its scale and zero, and then come those of the result."""

    def operator(node: Node, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        inputs = (*inputs, None)
        x, *others = (dequantize(*inputs[at : at + 3]) for at in range(0, 3 * count, 3))
        result = _channels_first(lambda own: apply(node, own, *others, **attributes), x, channels_last)
        return q.quantize(result, inputs[3 * count], inputs[3 * count + 1], inputs[0].dtype)

    return operator


def linear_concat(node: Node, scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = (dequantize(*inputs[at : at + 3]) for at in range(0, len(inputs), 3))  # type: ignore[arg-type]
    return ops.concat([q.quantize(part, scale, zero, zero.dtype) for part in parts], axis)


def linear_where(node: Node, condition: Tensor, *inputs: Tensor) -> Tensor:
    return _on_values(2, lambda _, a, b: ops.where(condition, a, b))(node, *inputs)


def _softmax(node: Node, x: Tensor, opset: int, axis: int = -1) -> Tensor:
    if opset >= 13:
        return normalization.softmax(x, axis)
    return ops.reshape(normalization.softmax(ops.reshape(x, [*x.shape[: axis_number(x, axis)], -1])), x.shape)


def few_bit_matmul(
    node: Node,
    x: Tensor,
    packed: Tensor,
    scale: Tensor,
    zero: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Level 4 allows activations of int8."""
    if groups is not None or weight_prepacked or not node.is_known(packed):
        raise ArgumentError("the weights must be a constant in their plain order, with no g_idx")
    if block_size < 8 or block_size % 8 or not sizes.same(x.shape[-1], K):
        raise ArgumentError(f"the input's last extent must be K, which is {K}, and a block a multiple of 8")
    blocks, each = -(-K // block_size), 8 // one_of(bits, (2, 4, 8), "the number of bits")
    if sizes.count(packed.shape) * each != N * blocks * block_size:
        raise ArgumentError(f"the weights must have the shape {(N, blocks, block_size // each)}")
    load = node.graph.loader(packed)
    weights = node.graph.deferred(
        [N, blocks * block_size], "uint8", lambda: q.unpacked_array(load().reshape(N, -1), bits)
    )
    zero = node.constant(1 << bits - 1, "uint8") if zero is None else ops.reshape(zero, [N, -1])
    zero = q.unpack(zero, bits, blocks) if zero.ndim and zero.dtype == "uint8" else zero
    weights = dequantize(weights, ops.reshape(scale, [N, blocks]), zero, Spread(1, block_size))
    rows = ops.widened(x)
    if K % block_size:
        rows = padding.pad(rows, [0] * x.ndim, [*[0] * (x.ndim - 1), -K % block_size])
    rows = q.rounded_by_blocks(rows, block_size) if (accuracy_level, bits) == (4, 4) else rows
    result = ops.matmul(rows, ops.permute_dims(weights))
    return stored_as(result if bias is None else result + ops.widened(bias), x.dtype)


def gather_blocks(
    node: Node,
    x: Tensor,
    indices: Tensor,
    scale: Tensor,
    zero: Any = None,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Bytes hold several codes each, and their zero is in the middle unless it is given."""
    at, along = axis_number(x, gather_axis), axis_number(x, quantize_axis)
    is_packed = x.dtype == "uint8" and not node.input_kinds[0]
    if at == along or (is_packed and along != x.ndim - 1):
        raise ArgumentError("it must gather along another axis than that of the blocks, which for bytes is the last")
    x, scale, zero = (own and ops.take(own, indices, at) for own in (x, scale, zero))
    if is_packed:
        x = q.unpack(x, bits, x.shape[-1] * (8 // one_of(bits, (2, 4, 8), "the number of bits")))
        zero = (
            te.compute((), lambda: op.cast("uint8", 1 << bits - 1))
            if zero is None
            else q.unpack(zero, bits, scale.shape[-1])
        )
    spread = Spread(along + (indices.ndim - 1) * (along > at), block_size)
    return stored_as(dequantize(x, scale, zero, spread), scale.dtype)


_SHARED: dict[str, Operator] = {
    "DequantizeLinear": dequantize_linear,
    "QLinearConv": linear_conv,
    "QuantizeLinear": quantize_linear,
}
_CONTRIB: dict[str, Operator] = {
    **_SHARED,
    "DynamicQuantizeMatMul": dynamic_matmul,
    "GatherBlockQuantized": gather_blocks,
    "MatMulIntegerToFloat": matmul_to_float,
    "MatMulNBits": few_bit_matmul,
    "QGemm": linear_gemm,
    "QLinearAdd": _on_values(2, plain(ops.add)),
    "QLinearAveragePool": _on_values(1, windows.OPERATORS["AveragePool"]),
    "QLinearConcat": linear_concat,
    "QLinearGlobalAveragePool": _on_values(1, lambda node, x: ops.mean(x, list(range(2, x.ndim)), True)),
    "QLinearLeakyRelu": _on_values(1, plain(activations.leaky_relu)),
    "QLinearMul": _on_values(2, plain(ops.multiply)),
    "QLinearSigmoid": _on_values(1, plain(ops.sigmoid)),
    "QLinearSoftmax": _on_values(1, _softmax),
    "QLinearWhere": linear_where,
}
OPERATORS: dict[str, Operator] = {
    **_SHARED,
    "ConvInteger": integer_conv,
    "DynamicQuantizeLinear": plain(q.dynamic_quantize),
    "MatMulInteger": integer_matmul,
    "QLinearMatMul": linear_matmul,
    **{f"com.microsoft.{name}": own for name, own in _CONTRIB.items()},
}
