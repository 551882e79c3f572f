"""Operators that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from treadle import ops, te
from treadle.ir import op
from treadle.ops import padding
from treadle.te import Tensor, sizes
from treadle.te.broadcast import from_axes
from treadle.torch.call import Call, Unsupported, converted, named, number


def transpose(call: Call, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    swapped = {a % x.ndim: b, b % x.ndim: a} if x.ndim else {}
    return ops.permute_dims(x, [swapped.get(at, at) for at in range(x.ndim)])


def _first(start: Any, extent: sizes.Size) -> sizes.Size:
    """Where a slice starts."""
    start = op.cast("int64", 0 if start is None else start)
    if sizes.holds(start >= 0):
        return sizes.simple(start if sizes.holds(start <= extent) else te.min(start, extent))
    return sizes.simple(
        te.max(start + extent, 0)
        if sizes.holds(start < 0)
        else op.if_then_else(start < 0, te.max(start + extent, 0), start)
    )


def _part(x: Tensor, shape: Sequence[sizes.Size], at: int, start: sizes.Size, step: sizes.Size = 1) -> Tensor:
    if any(sizes.is_fixed(extent, 0) for extent in shape):
        return ops.full(shape, 0, x.dtype)
    return from_axes("T_slice", "", shape, lambda i: x(*i[:at], i[at] * step + start, *i[at + 1 :]))


def sliced(call: Call, x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    return _part(x, call.shape, dim % x.ndim, _first(start, x.shape[dim]), step)


def select(call: Call, x: Tensor, dim: int, index: Any) -> Tensor:
    at, place = dim % x.ndim, _first(index, x.shape[dim])
    return from_axes("T_select", "", call.shape, lambda i: x(*i[:at], place, *i[at:]))


def split(call: Call, x: Tensor, lengths: Any, dim: int) -> list[Tensor]:
    shapes = list(map(call.symbols.shape, call.result))
    starts = itertools.accumulate((shape[dim] for shape in shapes), initial=0)
    return [_part(x, shape, dim % x.ndim, start) for shape, start in zip(shapes, starts)]


def slice_scatter(call: Call, x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    at, first, source = dim % x.ndim, _first(start, x.shape[dim]), converted(source, x.dtype)

    def element(i: Sequence[Any]) -> Any:
        place = i[at] - first
        is_inside = te.all(place >= 0, place < source.shape[at] * step, (place % step).equal(0))
        return op.if_then_else(is_inside, source(*i[:at], place // step, *i[at + 1 :]), x(*i))

    return x if sizes.is_fixed(source.shape[at], 0) else from_axes("T_slice_scatter", "", x.shape, element)


def cat(call: Call, parts: Sequence[Tensor], dim: int) -> Tensor:
    kept = [converted(own, call.dtype) for own in parts if not sizes.is_fixed(sizes.count(own.shape), 0)]
    return ops.concat(kept, dim) if kept else ops.full(call.shape, 0, call.dtype)


def pad(call: Call, x: Tensor, amounts: Sequence[Any], value: Any) -> Tensor:
    before, after = ([*[0] * (x.ndim - len(amounts) // 2), *amounts[side::2][::-1]] for side in (0, 1))
    return padding.pad(x, before, after, number(value, x.dtype))


def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    turned = {at % max(x.ndim, 1) for at in dims}
    return from_axes(
        "T_flip", "", x.shape, lambda i: x(*(x.shape[n] - 1 - at if n in turned else at for n, at in enumerate(i)))
    )


def unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return ops.broadcast_to(x, call.shape)
    at = dim % x.ndim
    return from_axes("T_unfold", "", call.shape, lambda i: x(*i[:at], i[at] * step + i[-1], *i[at + 1 : -1]))


def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    starts = {first % x.ndim: max(-offset, 0), second % x.ndim: max(offset, 0)}

    def element(i: Sequence[Any]) -> Any:
        others = iter(i)
        return x(*(i[-1] + starts[at] if at in starts else next(others) for at in range(x.ndim)))

    return from_axes("T_diagonal", "", call.shape, element)


def broadcast_in(call: Call, x: Tensor, shape: Any, dims: Sequence[int]) -> Tensor:
    own = dict(zip(dims, x.shape))
    return ops.broadcast_to(ops.reshape(x, [own.get(at, 1) for at in range(len(shape))]), call.shape)


def as_strided(call: Call, x: Tensor, shape: Any, strides: Sequence[Any], offset: Any) -> Tensor:
    """Only the kind that gives axes of one element other strides, as PyTorch's own pooling does."""
    old, new = call.arguments[0], call.result
    steps = [[(str(n), str(step)) for n, step in zip(own.shape, own.stride()) if str(n) != "1"] for own in (old, new)]
    if steps[0] != steps[1] or offset is not None:
        raise Unsupported("a view by strides of its own is not supported")
    return ops.reshape(x, call.shape)


def _reshaped(call: Call, x: Tensor, *options: Any) -> Tensor:
    return ops.reshape(x, call.shape)


#: Their results share the memory of their first argument.
VIEWS = named(
    {
        "view.default _unsafe_view squeeze unsqueeze": _reshaped,
        "alias detach": lambda call, x: x,
        "permute": lambda call, x, dims: ops.permute_dims(x, dims),
        "t transpose.int": transpose,
        "expand": lambda call, x, *options: ops.broadcast_to(x, call.shape),
        "broadcast_in_dim": broadcast_in,
        "slice.Tensor": sliced,
        "select.int": select,
        "split.Tensor split_with_sizes": split,
        "as_strided": as_strided,
        "unfold": unfold,
        "diagonal.default": diagonal,
    }
)
OPERATORS = VIEWS | named(
    {
        "cat.default": cat,
        "constant_pad_nd": pad,
        "flip rev": flip,
        "repeat": lambda call, x, times: ops.tile(ops.expand_dims(x, 0, len(times) - x.ndim), times),
        "slice_scatter": slice_scatter,
        "select_scatter": lambda call, x, source, dim, index: slice_scatter(
            call, x, ops.expand_dims(source, dim), dim, index, None, 1
        ),
        "tril": lambda call, x, k: ops.tril(x, k),
        "triu": lambda call, x, k: ops.triu(x, k),
    }
)
