"""A contraction as tensor expressions, two operands at a time in the cheapest order."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.ops.subscripts import Contraction, Labels
from treadle.te.declare import spatial_axis

#: Up to this many operands every order of contraction is considered; beyond, the cheapest pair goes first.
EXHAUSTIVE_OPERANDS = 8


#: A real tensor, or the real and the imaginary part of a complex one.
Parts = Sequence[te.Tensor]


class _Term(NamedTuple):
    parts: Parts
    labels: Labels

    def read(self, part: int, axes: Mapping[str, Any]) -> ir.Expr:
        tensor = self.parts[part]
        return tensor(*(0 if ir.is_const(n, 1) else axes[label] for label, n in zip(self.labels, tensor.shape)))


def _cast(source: te.Tensor, dtype: str, name: str) -> te.Tensor:
    return source if source.dtype == dtype else te.compute(source.shape, lambda *at: source(*at).astype(dtype), name)


def _contract(terms: Sequence[_Term], labels: Labels, extents: Mapping[str, Any], name: str) -> _Term:
    """The product of one or two terms, summed over every label but `labels`."""
    gone = dict.fromkeys(label for term in terms for label in term.labels if label not in labels)

    def real_sum(*parts: int) -> te.Tensor:
        summed = {label: te.reduce_axis((0, extents[label]), label) for label in gone}
        axes = {label: spatial_axis(ir.as_expr(extents[label]), label) for label in labels}
        product = functools.reduce(operator.mul, (t.read(at, {**axes, **summed}) for t, at in zip(terms, parts)))
        fold = te.max if product.dtype == "bool" else te.sum
        body = fold(product, axis=list(summed.values())) if summed else product
        return te.ComputeOp(name, "", {}, list(axes.values()), [body]).output(0)

    sums = [real_sum(*parts) for parts in itertools.product(*(range(len(term.parts)) for term in terms))]
    return _Term(sums if len(sums) < 4 else (sums[0] - sums[3], sums[1] + sums[2]), labels)


def cheapest_order(contraction: Contraction) -> tuple[int, Any]:
    """The fewest multiplications, and a tree of pairs over the operands' numbers that takes so many."""
    inputs, output, sizes = contraction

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

    return best(tuple(trees))


def contracted(
    contraction: Contraction, operands: Sequence[Parts], dtype: str, extents: Mapping[str, Any] | None = None
) -> Parts:
    """Worked out in `dtype`. With `extents` for the labels, the contraction's own sizes are only typical ones."""
    inputs, output, sizes = contraction
    numbers = itertools.count()

    def evaluate(tree: Any, needed: set[str], labels: Labels | None = None) -> _Term:
        """The contraction of a subtree, keeping the labels that are `needed` outside it."""
        if isinstance(tree, int):
            terms = [_Term([_cast(part, dtype, f"wide{tree}") for part in operands[tree]], inputs[tree])]
            if labels is None and needed.issuperset(inputs[tree]):
                return terms[0]
        else:
            terms = [evaluate(side, needed | labels_in(other)) for side, other in (tree, tree[::-1])]
        own = tuple(dict.fromkeys(label for term in terms for label in term.labels if label in needed))
        name = f"partial{next(numbers)}" if labels is None else "result"
        return _contract(terms, own if labels is None else labels, extents or sizes, name)

    def labels_in(tree: Any) -> set[str]:
        return set(inputs[tree]) if isinstance(tree, int) else labels_in(tree[0]) | labels_in(tree[1])

    return evaluate(cheapest_order(contraction)[1], set(output), output).parts


def as_result(parts: Parts, dtype: str) -> te.Tensor:
    """A complex result has a last axis for its two parts."""
    if (real := real_type(dtype)) == dtype:
        return _cast(parts[0], dtype, "result")

    def element(*at: Any) -> ir.Expr:
        values = [*(part(*at[:-1]).astype(real) for part in parts), ir.const(0, real)]
        return ir.Select(at[-1] < 1, values[0], values[1])

    return te.compute((*parts[0].shape, 2), element, "result")


def real_type(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
