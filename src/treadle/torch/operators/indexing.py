"""Operators that read or write at places that data gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import ops, te
from treadle.ops.indexing import from_start
from treadle.ops.scatters import Update
from treadle.te import Tensor
from treadle.te.broadcast import broadcast_read, broadcast_shape, from_axes
from treadle.torch.call import Call, Unsupported, along, converted, named

_FOLDS = {
    None: "replace",
    "add": "add",
    "sum": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amax": "max",
    "amin": "min",
}


def _picked(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[Any], Callable[[Sequence[Any]], list[Any]]]:
    """As NumPy's advanced indexing: the shape of what is picked, and where each of its elements is."""
    given = {at: own for at, own in enumerate(indices) if own is not None}
    if not given or any(own.dtype in ("bool", "uint8") for own in given.values()):
        raise Unsupported("indexing by a mask is not supported")
    joint, rest = broadcast_shape(list(given.values())), [at for at in range(x.ndim) if at not in given]
    start = min(given) if max(given) - min(given) < len(given) else 0
    shape = [x.shape[at] for at in rest]

    def place(i: Sequence[Any]) -> list[Any]:
        others, own = iter([*i[:start], *i[start + len(joint) :]]), i[start : start + len(joint)]
        return [
            from_start(broadcast_read(given[at], own), x.shape[at]) if at in given else next(others)
            for at in range(x.ndim)
        ]

    return [*shape[:start], *joint, *shape[start:]], place


def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    shape, place = _picked(x, indices)
    return from_axes("T_index", "", shape, lambda i: x(*place(i)))


def index_put(call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    shape, place = _picked(x, indices)
    values = ops.widened(ops.reshape(values, values.shape[-len(shape) :] if shape else []))
    return ops.scatter(
        x, shape, lambda i: Update(place(i), broadcast_read(values, i)), "add" if accumulate else "replace"
    )


def _vector(x: Tensor) -> Tensor:
    return x if x.ndim else ops.reshape(x, [1])


def gather(call: Call, x: Tensor, dim: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    places = _vector(indices)
    if places.ndim != max(x.ndim, 1):
        raise Unsupported("empty indices of another rank are not supported")
    return along(
        lambda own, at: from_axes("T_gather", "", places.shape, lambda i: own(*i[:at], places(*i), *i[at + 1 :])),
        x,
        dim,
    )


def scatter(
    call: Call, x: Tensor, dim: int, indices: Tensor, source: Any, fold: Any = None, include_self: bool = True
) -> Tensor:
    places, values = _vector(indices), ops.widened(converted(source, x.dtype))
    if fold not in _FOLDS or not include_self or places.ndim != max(x.ndim, 1):
        raise Unsupported("a mean, a scatter that leaves out the old values, and empty indices are not supported")

    def scattered(own: Tensor, at: int) -> Tensor:
        def update(i: Sequence[Any]) -> Update:
            return Update([*i[:at], places(*i), *i[at + 1 :]], values(*i[: values.ndim]))

        return ops.scatter(own, places.shape, update, _FOLDS[fold])

    return along(scattered, x, dim)


def embedding_backward(
    call: Call, grad: Tensor, indices: Tensor, count: Any, padding: Any, by_frequency: bool
) -> Tensor:
    if by_frequency:
        raise Unsupported("scale_grad_by_freq is not supported")
    zeros, values = ops.full(call.shape, 0, grad.dtype), ops.widened(grad)
    return ops.scatter(
        zeros,
        grad.shape,
        lambda i: Update([indices(*i[:-1]), i[-1]], values(*i), te.all(indices(*i[:-1]) != padding)),
        "add",
    )


def searchsorted(call: Call, rising: Tensor, x: Tensor, narrow: bool, right: bool, side: Any, sorter: Any) -> Tensor:
    if sorter is not None:
        raise Unsupported("a sorter is not supported")
    return ops.searchsorted(rising, x, side or ("right" if right else "left"))


OPERATORS = named(
    {
        "index.Tensor _unsafe_index": index,
        "index_put _unsafe_index_put": index_put,
        "gather.default": gather,
        "index_select.default": lambda call, x, dim, at: along(
            lambda own, n: ops.take(own, _vector(at), n, mode="fast"), x, dim
        ),
        "embedding": lambda call, table, indices, *options: ops.take(table, indices, 0, mode="fast"),
        "embedding_dense_backward": embedding_backward,
        "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce": scatter,
        "scatter_add.default": lambda call, x, dim, indices, source: scatter(call, x, dim, indices, source, "add"),
        "searchsorted.Tensor": searchsorted,
    }
)
