"""A contraction as tensor expressions, two operands at a time in the cheapest order."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.kernel.subscripts import Contraction, Labels
from treadle.te.declare import spatial_axis

#: Up to this many operands every order of contraction is considered; beyond, the cheapest pair goes first.
EXHAUSTIVE_OPERANDS = 8


class Operand(NamedTuple):
    """An array as it lies in memory: axis `n` of `shape` is the caller's axis `order[n]`."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...]


class _Term(NamedTuple):
    tensor: te.Tensor
    labels: Labels

    def read(self, axes: Mapping[str, Any]) -> ir.Expr:
        return self.tensor(
            *(0 if extent == 1 else axes[label] for label, extent in zip(self.labels, self.tensor.shape))
        )


def _tensor(name: str, labels: Labels, sizes: Mapping[str, int], element: Callable[[dict[str, Any]], ir.Expr]) -> _Term:
    axes = {label: spatial_axis(ir.const(sizes[label]), label) for label in labels}
    return _Term(te.ComputeOp(name, "", {}, list(axes.values()), [element(axes)]).output(0), labels)


def _cast(term: _Term, dtype: str, name: str) -> _Term:
    source = term.tensor
    return (
        term
        if source.dtype == dtype
        else term._replace(tensor=te.compute(source.shape, lambda *at: source(*at).astype(dtype), name))
    )


def _contract(terms: Sequence[_Term], labels: Labels, sizes: Mapping[str, int], name: str) -> _Term:
    """The product of `terms`, summed over every label but `labels`."""
    gone = dict.fromkeys(label for term in terms for label in term.labels if label not in labels)
    summed = {label: te.reduce_axis((0, sizes[label]), label) for label in gone}

    def element(axes: dict[str, Any]) -> ir.Expr:
        product = functools.reduce(operator.mul, (term.read({**axes, **summed}) for term in terms))
        return te.sum(product, axis=list(summed.values())) if summed else product

    return _tensor(name, labels, sizes, element)


def _cheapest_order(inputs: Sequence[Labels], output: Labels, sizes: Mapping[str, int]) -> Any:
    """A tree of pairs over the operands' numbers, with the fewest multiplications."""

    @functools.cache
    def kept(group: frozenset[int]) -> set[str]:
        outside = {label for at, labels in enumerate(inputs) if at not in group for label in labels}
        return {label for at in group for label in inputs[at]} & (outside | set(output))

    def work(a: frozenset[int], b: frozenset[int]) -> int:
        return math.prod(sizes[label] for label in kept(a) | kept(b))

    trees: dict[frozenset[int], Any] = {frozenset([at]): at for at in range(len(inputs))}
    while len(trees) > EXHAUSTIVE_OPERANDS:
        a, b = min(
            itertools.combinations(trees, 2), key=lambda pair: (kept(pair[0]).isdisjoint(kept(pair[1])), work(*pair))
        )
        trees[a | b] = trees.pop(a), trees.pop(b)

    @functools.cache
    def best(groups: tuple[frozenset[int], ...]) -> tuple[int, Any]:
        options = [(0, trees[groups[0]])] if len(groups) == 1 else []
        for picks in range(1, 2 ** (len(groups) - 1)):
            sides = [tuple(g for at, g in enumerate(groups) if (picks >> at & 1) == side) for side in (1, 0)]
            (left_work, left), (right_work, right) = map(best, sides)
            options.append(
                (left_work + right_work + work(*(frozenset().union(*side) for side in sides)), (left, right))
            )
        return min(options, key=lambda option: option[0])

    return best(tuple(trees))[1]


def define(contraction: Contraction, operands: Sequence[Operand], dtype: str) -> list[te.Tensor]:
    """The placeholders and the result of an einsum."""
    placeholders = [te.placeholder(operand.shape, operand.dtype, f"operand{at}") for at, operand in enumerate(operands)]
    stored = [tuple(labels[axis] for axis in operand.order) for labels, operand in zip(contraction.inputs, operands)]
    return [*placeholders, contracted(contraction._replace(inputs=tuple(stored)), placeholders, dtype)]


def contracted(contraction: Contraction, tensors: Sequence[te.Tensor], dtype: str) -> te.Tensor:
    """float16 is multiplied and summed as float32."""
    inputs, output, sizes = contraction
    working, numbers = "float32" if dtype == "float16" else dtype, itertools.count()

    def evaluate(tree: Any, needed: set[str], labels: Labels | None = None) -> _Term:
        """The contraction of a subtree, keeping the labels that are `needed` outside it."""
        if isinstance(tree, int):
            term = _Term(tensors[tree], inputs[tree])
            terms = [_cast(term, working, f"wide{tree}")]
            if labels is None and needed.issuperset(term.labels):
                return terms[0]
        else:
            terms = [evaluate(side, needed | labels_in(other)) for side, other in (tree, tree[::-1])]
        own = tuple(dict.fromkeys(label for term in terms for label in term.labels if label in needed))
        return _contract(
            terms, own if labels is None else labels, sizes, f"partial{next(numbers)}" if labels is None else "result"
        )

    def labels_in(tree: Any) -> set[str]:
        return set(inputs[tree]) if isinstance(tree, int) else labels_in(tree[0]) | labels_in(tree[1])

    result = evaluate(_cheapest_order(inputs, output, sizes), set(output), output)
    return _cast(result, dtype, "result").tensor
