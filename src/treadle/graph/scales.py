"""Folds a batch norm into the weights before it.

    Y[k] = (sum of X[c] * W[k, c] + b[k]) * s[k] + t[k]    ->    Y[k] = sum of X[c] * W'[k, c] + t'[k]

It applies to a chain of sums and products with constants that vary only as the weights do: a bias, and then the
stages marked `FOLDABLE`, or under `fast_math` any. The new constants are worked out in float64 and rounded once, and
nothing is folded that would not stay finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.graph.graph import Graph
from treadle.graph.stages import with_sources
from treadle.ir.traverse import replace_nodes
from treadle.te.sizes import shape_of
from treadle.te.tensor import FOLDABLE


class _Chain(NamedTuple):
    """A stage as `product * scale + shift`. The arrays have the stage's rank, and broadcast."""

    product: te.ComputeOp
    scale: np.ndarray
    shift: np.ndarray


def _places(indices: Sequence[Any], variables: Sequence[Any]) -> list[int | None]:
    return [next((at for at, index in enumerate(indices) if index is var), None) for var in variables]


def _aligned(array: np.ndarray, places: Sequence[int | None]) -> np.ndarray:
    """The array with its axis `places[n]` as axis n, which has one step for None. Unnamed axes have one step."""
    named = [at for at in places if at is not None]
    moved = array.transpose([*named, *(at for at in range(array.ndim) if at not in named)])
    return moved.reshape([1 if at is None else array.shape[at] for at in places])


def _coefficient(graph: Graph, op: te.ComputeOp, x: Any, product: te.ComputeOp) -> np.ndarray | None:
    if isinstance(x, ir.FloatImm):
        return np.full([1] * len(op.axis), np.dtype(x.dtype).type(x.value), "float64")
    if type(x) is not ir.ProducerLoad or x.producer.op not in graph.constants:  # type: ignore[attr-defined]
        return None
    places = _places(x.indices, [axis.var for axis in op.axis])
    moving = _places(graph.weights_of(product).indices, [axis.var for axis in product.axis])
    if sum(at is not None and own is not None for at, own in zip(places, moving)) != len(x.indices):
        return None
    array = _aligned(graph.constants[x.producer.op]().astype("float64"), places)  # type: ignore[attr-defined]
    return array if all(n == 1 or ir.is_const(e, n) for n, e in zip(array.shape, op.output_shape(0))) else None


def _extended(graph: Graph, op: te.ComputeOp, chains: dict[te.Operation, _Chain], folds_any: bool) -> _Chain | None:
    """The chain that ends in this stage, if it adds a step to one of `chains`, which it then replaces."""
    body: Any = op.body[0]
    if len(op.body) > 1 or type(body) not in (ir.Add, ir.Sub, ir.Mul, ir.Div):
        return None
    for load, other in ((body.a, body.b), (body.b, body.a))[: 1 + (type(body) in (ir.Add, ir.Mul))]:
        if type(load) is not ir.ProducerLoad or (source := load.producer.op) not in chains:  # type: ignore[attr-defined]
            continue
        product, scale, shift = chains[source]
        if not (folds_any or FOLDABLE in op.attrs or (source is product and type(body) is ir.Add)):
            continue
        is_same = _places(load.indices, [axis.var for axis in op.axis]) == list(range(len(load.indices)))
        is_whole = is_same and all(map(ir.structural_equal, op.output_shape(0), source.output_shape(0)))
        if is_whole and (value := _coefficient(graph, op, other, product)) is not None:
            del chains[source]
            if type(body) in (ir.Add, ir.Sub):
                return _Chain(product, scale, shift + value if type(body) is ir.Add else shift - value)
            factor = value if type(body) is ir.Mul else 1 / value
            return _Chain(product, scale * factor, shift * factor)
    return None


def _folded(graph: Graph, chain: _Chain, product: Any, name: str) -> te.Tensor | None:
    """The chain's end, given its product with the reads brought up to date."""
    load, axes = graph.weights_of(product), [axis.var for axis in product.axis]
    plain, shape, places = graph.loader(load.producer), shape_of(load.producer), _places(axes, load.indices)
    if any(at is not None and places.count(at) > 1 for at in places):  # a diagonal of the weights
        return None
    scale = _aligned(chain.scale, places)
    if any(n not in (1, extent) for n, extent in zip(scale.shape, shape)):  # a slice of them
        return None

    def scaled() -> np.ndarray:
        return np.multiply(plain(), scale, out=np.empty(shape, load.dtype), casting="same_kind")

    shift = chain.shift.astype(load.dtype)
    if not (np.isfinite(scaled()).all() and np.isfinite(shift).all()):
        return None
    body = replace_nodes(product.body[0], {id(load): graph.deferred(shape, load.dtype, scaled)(*load.indices)})
    total, bias = product.replace(body=[body]).output(0), graph.constant(shift.squeeze())
    return te.compute(total.shape, lambda *i: total(*i) + bias(*(x for x, n in zip(i, shift.shape) if n != 1)), name)


def fold_scales(graph: Graph, folds_any: bool) -> None:
    readers, stages = graph.readers(), graph.stages()
    chains: dict[te.Operation, _Chain] = {}
    ended: dict[te.Operation, _Chain] = {}
    new: dict[te.Operation, te.Operation] = {}
    with np.errstate(all="ignore"):
        op: Any
        for op in (own for own in stages if isinstance(own, te.ComputeOp)):
            weights = graph.weights_of(op)
            if (
                weights is not None
                and weights.producer.op in graph.constants
                and weights.dtype == op.body[0].dtype in ("float32", "float64")
            ):
                chain: _Chain | None = _Chain(op, np.ones([1] * len(op.axis)), np.zeros([1] * len(op.axis)))
            else:
                chain = _extended(graph, op, chains, folds_any)
            if chain is not None:
                (chains if len(readers[op]) == 1 else ended)[op] = chain
        ended |= chains
        for op in stages:
            folded = None
            if (chain := ended.get(op)) is not None and (chain.scale != 1).any():
                folded = _folded(graph, chain, new[chain.product], op.name)
            new[op] = with_sources(op, new) if folded is None else folded.op
    graph.redirect(new)
