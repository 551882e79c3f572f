"""Makes one axis of two that a group of stages only ever steps through together.

    Y[b, s, n] = sum of X[b, s, k] * W[k, n]    ->    Y[m, n] = sum of X[m, k] * W[k, n]

No element moves in memory. Many short sentences are then tiled as one long one is, whatever the sizes turn out to be.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir, te
from treadle.graph.stages import with_reads
from treadle.ir.traverse import variables
from treadle.te import sizes

#: For each tensor that has the two axes, the place of the first.
Places = dict[te.Tensor, int]


def _place_in(indices: Sequence[Any], pair: Sequence[ir.IterVar]) -> int | None:
    """Where the pair stands side by side, if no other index uses either."""
    using = [at for at, index in enumerate(indices) if not variables(index).isdisjoint(own.var for own in pair)]
    is_plain = (
        len(using) == 2 and using[1] == using[0] + 1 and all(indices[at] is own.var for at, own in zip(using, pair))
    )
    return using[0] if is_plain else None


def _places(group: Sequence[te.ComputeOp], start: int) -> Places | None:
    """Follows two axes of the last stage back through all that it reads."""
    places: Places = dict.fromkeys(group[-1].outputs(), start)
    untouched = set[te.Tensor]()
    for op in reversed(group):
        if len(found := {places.get(own) for own in op.outputs() if own in places or own in untouched}) != 1:
            return None
        if (at := found.pop()) is None:
            untouched.update(op.input_tensors)
            continue
        places.update(dict.fromkeys(op.outputs(), at))
        pair = op.axis[at : at + 2]
        own = {axis.var for axis in pair}
        for load, _ in op.loads():
            if own.isdisjoint(variables(*load.indices)):
                untouched.add(load.producer)
            elif (place := _place_in(load.indices, pair)) is None or places.setdefault(load.producer, place) != place:
                return None
            elif not all(map(sizes.is_same, load.producer.shape[place : place + 2], op.output_shape(0)[at:])):
                return None
        without_reads = with_reads(op, lambda load: ir.Var("read", load.dtype))
        if not own.isdisjoint(variables(*without_reads.body)):
            return None
    return places if untouched.isdisjoint(places) else None


def _merged(group: Sequence[te.ComputeOp], places: Places) -> dict[te.Tensor, te.Tensor]:
    """What stands for each tensor that the group reads or writes."""
    new: dict[te.Tensor, te.Tensor] = {}
    for source in (own for op in group for own in op.input_tensors if own in places and own.op not in group):
        first, shape = places[source], source.shape
        new.setdefault(
            source,
            te.placeholder([*shape[:first], sizes.count(shape[first : first + 2]), *shape[first + 2 :]], source.dtype),
        )
    for op in group:
        axes, joint = list(op.axis), ir.Var("m", "int64")
        if (at := places.get(op.output(0))) is not None:
            extent = ir.op.cast("int64", sizes.count(op.output_shape(0)[at : at + 2]))
            axes[at : at + 2] = [axes[at].replace(var=joint, dom=ir.Range(extent))]

        def read(load: Any, joint: ir.Var = joint) -> ir.Expr:
            indices = list(load.indices)
            if (place := places.get(load.producer)) is not None:
                indices[place : place + 2] = [joint]
            return new.get(load.producer, load.producer)(*indices)

        new.update(zip(op.outputs(), with_reads(op, read).replace(axis=axes).outputs()))
    return new


def _candidates(group: Sequence[te.ComputeOp]) -> Iterator[Places]:
    shape = sizes.shape_of(group[-1].output(0))
    for at in range(len(shape) - 1):
        if not any(isinstance(n, int) for n in shape[at : at + 2]) and (places := _places(group, at)):
            yield places


def merge_axes(group: Sequence[Any]) -> tuple[Sequence[Any], dict[te.Tensor, te.Tensor]]:
    """The new stages, and for each new tensor that they read, the old one whose memory it is."""
    sources: dict[te.Tensor, te.Tensor] = {}
    while all(isinstance(op, te.ComputeOp) for op in group) and (places := next(_candidates(group), None)):
        new = _merged(group, places)
        sources.update((own, sources.get(old, old)) for old, own in new.items() if old.op not in group)
        group = [new[op.output(0)].op for op in group]
    return group, sources
