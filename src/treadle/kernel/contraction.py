"""`einsum`: subscripts and arrays to tensor expressions, compiled once for each signature."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.dtype import canonical
from treadle.kernel.compiler import compile
from treadle.kernel.kernel import Kernel
from treadle.kernel.subscripts import Contraction, Labels, parse
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import as_numpy, cuda, importer_like, is_on_gpu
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


@functools.lru_cache(maxsize=256)
def _kernel(
    subscripts: str, operands: tuple[Operand, ...], out_dtype: str | None, threads: int, target: str | None = None
) -> tuple[Kernel, tuple[int, ...]]:
    shapes = [
        tuple(operand.shape[operand.order.index(axis)] for axis in range(len(operand.order))) for operand in operands
    ]
    contraction = parse(subscripts, shapes)
    dtype = np.result_type(*(operand.dtype for operand in operands), *filter(None, [out_dtype]))
    if out_dtype is not None and dtype != out_dtype:
        raise ArgumentTypeError(
            f"einsum: the result has dtype {dtype}, which `out` of dtype {out_dtype} cannot hold safely"
        )
    return compile(define(contraction, operands, dtype.name), target), tuple(
        contraction.sizes[label] for label in contraction.output
    )


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    return canonical(dtype.name)


def _in_memory_order(value: Any) -> tuple[np.ndarray, Operand]:
    array = as_numpy(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    order = tuple(range(array.ndim))
    if not array.flags.c_contiguous:
        order = tuple(sorted(order, key=lambda axis: -abs(array.strides[axis])))
        array = array.transpose(order)
    return array, Operand(array.shape, _dtype_name(array.dtype), order)


def _on_gpu(subscripts: str, operands: Sequence[Any], out: Any) -> Any:
    from treadle.runtime.gpu import array as gpu

    model = next(filter(is_on_gpu, (*operands, out)))
    device = model.__dlpack_device__()[1]
    arrays, described = list[Any](), list[Operand]()
    for value in operands:
        array: Any
        if is_on_gpu(value):
            array, order = gpu.in_memory_order(value)
            operand = Operand(array.shape, array.dtype, order)
        else:
            array, operand = _in_memory_order(value)
        arrays.append(array)
        described.append(operand)
    if out is not None and not is_on_gpu(out):
        raise ArgumentTypeError(f"einsum: `out` must be on {cuda(device)}, as the operands are")
    into = None if out is None else gpu.GpuArray.over(out)
    kernel, shape = _kernel(subscripts, tuple(described), into and into.dtype, 1, _gpu_target(device))
    result = gpu.allocator_like(model, shape, kernel.module.signatures[0].arguments[-1].dtype, device)
    if into is None:
        return gpu.handed_to(model, kernel(*arrays, result()))
    if into.shape != shape:
        raise ArgumentError(f"einsum: `out` must be a writable array of shape {shape}, got shape {into.shape}")
    if any(isinstance(array, gpu.GpuArray) and array.overlaps(into) for array in arrays):
        into.copyfrom(kernel(*arrays, result()))
    else:
        kernel(*arrays, into)
    return out


@functools.cache
def _gpu_target(device: int) -> str:
    return f"cuda -arch=sm_{cuda(device).compute_version.replace('.', '')}"


def einsum(subscripts: str, *operands: Any, out: Any = None) -> Any:
    """`numpy.einsum`, compiled once for each signature. A transposed operand is read where it lies.

    If any array is on a GPU, that is where it runs.
    """
    if not isinstance(subscripts, str) or not operands:
        raise ArgumentTypeError("einsum takes subscripts like 'ik,kj->ij', then one array for each term")
    if any(map(is_on_gpu, (*operands, out))):
        return _on_gpu(subscripts, operands, out)
    arrays, described = zip(*map(_in_memory_order, operands))
    if out is not None and not hasattr(out, "__dlpack__"):
        raise ArgumentTypeError(f"einsum: `out` must be an array, got {type(out).__name__}")
    target = None if out is None else as_numpy(out)
    kernel, shape = _kernel(
        subscripts, described, None if target is None else _dtype_name(target.dtype), get_num_threads()
    )
    if target is None:
        result, importer = kernel(*arrays), next(filter(None, map(importer_like, operands)), None)
        return importer(result) if importer else result if shape else result[()]
    if target.shape != shape or not target.flags.writeable:
        got = f"shape {target.shape}" if target.shape != shape else "a read-only array"
        raise ArgumentError(f"einsum: `out` must be a writable array of shape {shape}, got {got}")
    if (
        target.flags.carray
        and target.dtype.isnative
        and not any(np.may_share_memory(target, array) for array in arrays)
    ):
        kernel(*arrays, target)
    else:
        target[...] = kernel(*arrays)
    return out
