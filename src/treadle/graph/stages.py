"""Questions about one stage, and small changes to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from treadle import ir, te
from treadle.arith.linear import Linear
from treadle.arith.simplify import Simplifier
from treadle.graph.control import ControlOp
from treadle.graph.graph import Graph, replaced
from treadle.ir.dtype import info
from treadle.ir.op import is_choice
from treadle.ir.traverse import is_pure, post_order, replace_nodes, rewrite, variables
from treadle.te import sizes

_ARITHMETIC = (ir.Add, ir.Sub, ir.Mul, ir.FloorDiv, ir.FloorMod, ir.Min, ir.Max, ir.Cast)
#: A stage with axes and a body.
Stage = TypeVar("Stage", te.ComputeOp, te.SerialOp)


def bytes_of(tensor: Any) -> sizes.Size:
    return sizes.count([*tensor.shape, info(tensor.dtype).bytes])


def is_view(op: Any) -> bool:
    """Whether each element is one of another tensor, at a place that depends on no data."""
    is_read = isinstance(op, te.ComputeOp) and len(op.body) == 1 and type(op.body[0]) is ir.ProducerLoad
    return is_read and all(map(is_pure, op.body[0].indices))


def simplifier_in(op: te.ComputeOp | te.SerialOp) -> Simplifier:
    """One that knows the ranges of the stage's axes."""
    context = Simplifier()
    for axis in (*op.axis, *op.reduce_axis):
        context.enter_loop(axis.var, axis.range.min, axis.range.extent)
    return context


def only_moves(op: te.Operation) -> bool:
    """Whether it is a view or a padding."""
    if not isinstance(op, te.ComputeOp) or not is_choice(op.body[0]):
        return is_view(op)
    _, read, fill = op.body[0].children()
    return type(read) is ir.ProducerLoad and isinstance(fill, ir.IntImm | ir.FloatImm)


def renames_bytes(op: Any) -> bool:
    """Whether the stage is a view that leaves every element where it is in memory."""
    if not is_view(op) or not sizes.is_same(bytes_of(op.output(0)), bytes_of(op.body[0].producer)):
        return False
    load, context = op.body[0], simplifier_in(op)

    def flat(indices: Sequence[Any], shape: Sequence[ir.Expr]) -> Linear:
        steps = (at for at in range(len(shape)) if not ir.is_const(shape[at], 1))
        terms = (indices[at].astype("int64") * sizes.count(shape[at + 1 :]) for at in steps)
        return context.rejoin(context.linear(sum(terms, ir.const(0, "int64"))))

    return (
        flat([axis.var for axis in op.axis], op.output_shape(0)) - flat(load.indices, load.producer.shape)
    ).value == 0


def with_reads(op: Stage, read: Callable[[Any], ir.Expr]) -> Stage:
    """The stage with `read(load)` in place of each load."""

    def step(x: Any) -> Any:
        return read(x) if type(x) is ir.ProducerLoad else x

    return op.replace(body=op.map_body(lambda body: rewrite(body, step)))


def with_sources(op: Any, new: Mapping[te.Operation, te.Operation]) -> Any:
    if isinstance(op, ControlOp):
        return op.replace(inputs=[replaced(tensor, new) for tensor in op.inputs])
    return with_reads(op, lambda load: replaced(load.producer, new)(*load.indices))


def with_sizes(op: Stage, known: Collection[ir.Var], change: Callable[[ir.Expr], ir.Expr]) -> Stage:
    """The stage with `change(x)` in place of each whole expression of just the `known` sizes and constants."""

    def changed(root: Any) -> Any:
        plain, sized, new = set[int](), set[int](), dict[int, ir.Expr]()
        for x in post_order(root) if any(var in known for var in variables(root)) else ():
            below = list(map(id, x.children()))
            is_integer = getattr(x, "dtype", "") in ("int32", "int64")
            if is_integer and (type(x) is ir.IntImm or (isinstance(x, ir.Var) and x in known)):
                plain.add(id(x))
                sized.update([id(x)] if isinstance(x, ir.Var) else [])
            elif is_integer and isinstance(x, _ARITHMETIC) and plain.issuperset(below):
                plain.add(id(x))
                sized.update([] if sized.isdisjoint(below) else [id(x)])
            else:
                new.update((id(own), change(own).astype(own.dtype)) for own in x.children() if id(own) in sized)
        return change(root).astype(root.dtype) if id(root) in sized else replace_nodes(root, new)

    return op.replace(axis=list(map(changed, op.axis)), body=op.map_body(changed)) if known else op


def ports_of(graph: Graph) -> list[te.Tensor]:
    """The tensors that something other than a kernel reads, so that they are stored, and in their own order."""
    passed = (tensor for op in graph.stages() if isinstance(op, ControlOp) for tensor in op.inputs)
    return [*graph.roots, *passed]
