"""Registered workloads that exercise each sketch rule."""

from __future__ import annotations

import operator
from typing import Any

from treadle import te, topi
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.loop_state import State
from treadle.auto_scheduler.sketches.analysis import CONSTANT_INDICES
from treadle.auto_scheduler.workload_registry import register_workload
from treadle.errors import ArgumentError

Tensors = list[te.Tensor]


def _product(left: te.Tensor, right: te.Tensor, name: str, attrs: Any = None) -> te.Tensor:
    k = te.reduce_axis((0, left.shape[1]), "k")
    return te.compute(
        (left.shape[0], right.shape[1]), lambda i, j: te.sum(left[i, k] * right[k, j], axis=k), name, attrs=attrs
    )


@register_workload
def matmul_auto_scheduler_test(N: int, M: int, K: int) -> Tensors:
    a, b = te.placeholder((N, K), name="A"), te.placeholder((K, M), name="B")
    return [a, b, _product(a, b, "C", {"layout_free_placeholders": [b]})]


@register_workload("matmul_auto_scheduler_test_rename_1")
def matmul_auto_scheduler_test_rename_0(N: int, M: int, K: int) -> Tensors:
    a, b = te.placeholder((N, K), name="A"), te.placeholder((K, M), name="B")
    return [a, b, _product(a, b, "C")]


@register_workload
def double_matmul_auto_scheduler_test(N: int) -> Tensors:
    a, b, c = (te.placeholder((N, N), name=name) for name in "ABC")
    return [a, b, c, _product(_product(a, b, "D"), c, "E")]


@register_workload
def parallel_matmul_auto_scheduler_test(N: int) -> Tensors:
    a, b, c = (te.placeholder((N, N), name=name) for name in "ABC")
    return [a, b, c, _product(a, b, "D"), _product(a, c, "E")]


@register_workload
def conv2d_nchw_bn_relu_auto_scheduler_test(
    N: int, H: int, W: int, CI: int, CO: int, kernel_size: int, strides: Any, padding: Any, dilation: Any = 1
) -> Tensors:
    data = te.placeholder((N, CI, H, W), name="Data")
    kernel = te.placeholder((CO, CI, kernel_size, kernel_size), name="Kernel")
    bias, scale, offset = (te.placeholder((CO, 1, 1), name=name) for name in ("Bias", "Bn_scale", "Bn_offset"))

    def per_channel(x: te.Tensor, combine: Any, other: te.Tensor, name: str) -> te.Tensor:
        return te.compute(x.shape, lambda i, j, k, l: combine(x[i, j, k, l], other[j, 0, 0]), name)  # noqa: E741

    biased = per_channel(topi.nn.conv2d_nchw(data, kernel, strides, padding, dilation), operator.add, bias, "Bias_add")
    normalised = per_channel(per_channel(biased, operator.mul, scale, "Bn_mul"), operator.add, offset, "Bn_add")
    return [data, kernel, bias, offset, scale, topi.nn.relu(normalised)]


@register_workload
def max_pool2d_auto_scheduler_test(N: int, H: int, W: int, CI: int, padding: int) -> Tensors:
    data = te.placeholder((N, CI, H, W), name="Data")
    return [data, topi.nn.pool2d(data, 2, 1, 1, [padding] * 4, "max")]


@register_workload
def min_nm_auto_scheduler_test(N: int, M: int) -> Tensors:
    a = te.placeholder((N, M), name="A")
    return [a, topi.min(a, axis=-1)]


@register_workload
def softmax_nm_auto_scheduler_test(N: int, M: int) -> Tensors:
    a = te.placeholder((N, M), name="A")
    return [a, topi.nn.softmax(a)]


@register_workload
def softmax_abcd_auto_scheduler_test(a: int, b: int, c: int, d: int) -> Tensors:
    x = te.placeholder((a, b, c, d), name="A")
    return [x, topi.nn.softmax(x)]


@register_workload
def zero_rank_reduce_auto_scheduler_test(N: int) -> Tensors:
    a, k = te.placeholder((N,), name="A"), te.reduce_axis((0, N), "k")
    return [a, te.compute((), lambda: te.sum(a[k], axis=k), "B")]


@register_workload
def zero_rank_compute_auto_scheduler_test(N: int) -> Tensors:
    a = te.placeholder((N,), name="A")
    return [a, te.compute((), lambda: a[0], "B")]


@register_workload
def conv2d_winograd_nhwc_auto_scheduler_test(
    N: int, H: int, W: int, CI: int, CO: int, kernel_size: int = 3, stride: int = 1, padding: int = 0, dilation: int = 1
) -> Tensors:
    if (stride, dilation) != (1, 1):
        raise ArgumentError(f"Winograd needs stride and dilation 1, got {stride} and {dilation}")
    m, alpha = 4, kernel_size + 3
    height, width = (size + 2 * padding - kernel_size + 1 for size in (H, W))
    down, across = -(-height // m), -(-width // m)
    count = N * down * across
    out_matrix, in_matrix, _ = topi.nn.winograd_util.winograd_transform_matrices(m, kernel_size, "float32")
    inputs, weight = te.placeholder((N, H, W, CI), name="inputs"), te.placeholder((alpha, alpha, CI, CO), name="weight")
    padded = topi.nn.pad(inputs, (0, padding, padding, 0), name="data_pad")
    tiles = te.compute(
        (alpha, alpha, count, CI),
        lambda eps, nu, p, ci: padded[p // (down * across), p // across % down * m + eps, p % across * m + nu, ci],
        "input_tile",
    )

    def transformed(source: te.Tensor, matrix: te.Tensor, *point: Any) -> Any:
        r_a, r_b = (te.reduce_axis((0, alpha), name) for name in ("r_a", "r_b"))
        return te.sum(source(r_a, r_b, *point[2:]) * matrix[r_a, point[0]] * matrix[r_b, point[1]], axis=[r_a, r_b])

    pack = te.compute(
        tiles.shape,
        lambda eps, nu, p, ci: transformed(tiles, in_matrix, eps, nu, p, ci),
        "data_pack",
        attrs={CONSTANT_INDICES: ["eps", "nu", "r_a", "r_b"]},
    )
    c = te.reduce_axis((0, CI), "ci")
    product = te.compute(
        (alpha, alpha, count, CO),
        lambda eps, nu, p, co: te.sum(pack[eps, nu, p, c] * weight[eps, nu, c, co], axis=c),
        "bgemm",
    )
    inverse = te.compute(
        (m, m, count, CO),
        lambda vh, vw, p, co: transformed(product, out_matrix, vh, vw, p, co),
        "inverse",
        attrs={CONSTANT_INDICES: ["vh", "vw", "r_a", "r_b"]},
    )
    output = te.compute(
        (N, height, width, CO),
        lambda n, h, w, co: inverse[h % m, w % m, n * down * across + h // m * across + w // m, co],
        "conv2d_winograd",
    )
    return [inputs, weight, output]


@register_workload
def invalid_compute_definition() -> Tensors:
    """Two axes of one stage share a name, which a loop state cannot tell apart."""
    a, window = te.placeholder((10, 10), name="A"), [te.reduce_axis((0, 2), "r1") for _ in range(2)]
    return [a, te.compute((10,), lambda i: te.sum(a[i, window[0] + window[1]], axis=window), "B")]


def get_tiled_matmul() -> tuple[ComputeDAG, State]:
    dag = ComputeDAG(tensors := matmul_auto_scheduler_test(512, 512, 512))
    state, c = dag.get_init_state(), tensors[-1]
    i, j, k = state[c].iters
    levels = zip(state.split(c, i, [4, 8, 8]), state.split(c, j, [8, 4, 4]))
    state.reorder(c, [*(it for level in levels for it in level), k])
    return dag, state
