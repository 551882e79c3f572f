"""Tensor intrinsics: a small computation, and the user's own code that carries it out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.expr import as_exprs
from treadle.ir.node import Node, Span, node
from treadle.ir.printer import brief
from treadle.ir.traverse import is_pure, rewrite, substitute, variables
from treadle.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, TensorSlice, as_list


@node
class TensorIntrin(Node):
    """`body` does all of `op`. For a reduction, `reduce_init` clears the result and `reduce_update` adds to it."""

    name: str
    op: ComputeOp
    inputs: Sequence[Tensor]
    buffers: Sequence[ir.Buffer]
    scalar_params: Sequence[ir.Var]
    body: ir.Stmt
    reduce_init: ir.Stmt | None
    reduce_update: ir.Stmt | None

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name})"

    def __call__(self, *args: Any, reduce_axis: Any = ()) -> IntrinCall:
        """The body of a `te.compute` whose last dimensions this intrinsic fills: `intrin(X[i, 0:8], scalars...)`.

        With `reduce_axis`, the results for all steps of those axes are combined by the intrinsic's reducer.
        """
        # An element of a tensor is a slice only where there are too few that have a range.
        found = [at for at, own in enumerate(args) if type(own) is TensorSlice]
        found.sort(key=lambda at: not any(isinstance(index, slice) for index in args[at].indices))
        places = sorted(found[: len(self.inputs)])
        if len(args) != len(self.inputs) + len(self.scalar_params) or len(places) < len(self.inputs):
            raise ArgumentError(
                f"{self.name} takes {len(self.inputs)} slices of tensors and {len(self.scalar_params)} scalars"
            )
        slices, scalars = (
            [args[at] for at in places],
            as_exprs([own for at, own in enumerate(args) if at not in places]),
        )
        axes = tuple(as_list(reduce_axis))
        if not all(getattr(axis, "iter_type", None) == ir.IterVar.CommReduce for axis in axes):
            raise ArgumentError(f"reduce_axis takes axes from te.reduce_axis, got {reduce_axis!r}")
        if axes and (self.op.reduction is None or self.op.reduction.init):
            raise ArgumentError(f"{self.name} takes no reduce_axis, since it is not a reduction from an identity")
        values = {param: value.astype(param.dtype) for param, value in zip(self.scalar_params, scalars)}
        for param in values.keys() - variables(*self.op.body):
            if not is_pure(values[param]):
                raise ArgumentError(f"the scalar {param.name} reads a tensor, so the op of {self.name} must use it")
        starts = [self._start(given, own, values) for given, own in zip(slices, self.inputs)]
        return IntrinCall(self, starts, list(values), list(values.values()), axes)

    def _start(self, given: TensorSlice, own: Tensor, values: dict[ir.Var, ir.Expr]) -> ir.Expr:
        """The first element of a slice, which must be shaped as `own`."""
        first, extents = [], []
        for index, size in zip(given.indices, given.tensor.shape):
            if not isinstance(index, slice):
                index = slice(index, ir.as_expr(index) + 1)
            if index.step is not None:
                raise ArgumentError(f"a slice of {given.tensor.name} for {self.name} cannot have a step")
            first.append(ir.as_expr(0 if index.start is None else index.start))
            extents.append(Simplifier().simplify((size if index.stop is None else index.stop) - first[-1]))
        if len(given.indices) != given.tensor.ndim or given.dtype != own.dtype or not _fits(extents, own, values):
            raise ArgumentError(f"{self.name} needs a {own.dtype} {own!r}, and got the {given.dtype} slice {given!r}")
        return given.tensor(*first)


def _fits(extents: Sequence[ir.Expr], own: Tensor, values: dict[ir.Var, ir.Expr]) -> bool:
    """Whether a box is the shape of `own` after some unit dimensions. `values` gains its symbolic sizes."""
    spare = len(extents) - own.ndim
    for wanted, actual in zip(own.shape, extents[max(spare, 0) :]):
        if isinstance(wanted, ir.Var):
            values.setdefault(wanted, actual.astype(wanted.dtype))
    shape = [*[ir.ONE] * spare, *(substitute(extent, values) for extent in own.shape)]
    return spare >= 0 and all(map(Simplifier().equal, shape, extents))


@node
class IntrinCall(Node):
    """`intrin` on the slices that begin at the loads `starts`, with `values` for its sizes and scalars `params`."""

    intrin: TensorIntrin
    starts: Sequence[ir.Expr]
    params: Sequence[ir.Var]
    values: Sequence[ir.Expr]
    reduce_axis: Sequence[ir.IterVar] = field(metadata={"child": False})

    def __repr__(self) -> str:
        return f"{self.intrin.name}({', '.join(map(brief, self.starts))})"


@node
class TensorComputeOp(ComputeOp):
    """A compute whose axes after the first `schedulable_ndim` are an intrinsic's. `body` says what that computes."""

    call: IntrinCall = field(kw_only=True)
    schedulable_ndim: int = field(kw_only=True)

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Mapping[str, Any],
        axis: Sequence[ir.IterVar],
        body: Sequence[ir.Expr],
        call: IntrinCall,
        schedulable_ndim: int,
        span: Span | None = None,
    ) -> None:
        self.name, self.tag, self.attrs, self.axis, self.body = name, tag, attrs, tuple(axis), tuple(body)
        self.call, self.schedulable_ndim, self.span = call, schedulable_ndim, span

    @property
    def intrin(self) -> TensorIntrin:
        return self.call.intrin

    @property
    def inputs(self) -> list[Any]:
        return [start.producer for start in self.call.starts]  # type: ignore[attr-defined]

    @property
    def inner_axes(self) -> list[ir.IterVar]:
        """The axes that the intrinsic runs over."""
        return [*self.axis[self.schedulable_ndim :], *self.reduce_axis[len(self.call.reduce_axis) :]]


def called(plain: ComputeOp, call: IntrinCall, named: int) -> TensorComputeOp:
    """The operation with the name and axes of `plain` that `call` computes, at each point of the first `named`."""
    theirs, values = call.intrin.op, dict(zip(call.params, call.values))
    extents = [ir.ONE if at < named else axis.range.extent for at, axis in enumerate(plain.axis)]
    if not _fits(extents, theirs.output(0), values):
        raise ArgumentError(
            f"{call.intrin.name} gives a {theirs.output(0)!r}, which does not fill the last "
            f"{len(extents) - named} dimensions of {plain.name}; name only the other axes in its function"
        )
    call = call.replace(params=list(values), values=list(values.values()))
    inner = [ir.ZERO if at < named else axis.var for at, axis in enumerate(plain.axis)]
    values.update((own.var, at.astype(own.var.dtype)) for own, at in zip(theirs.axis[::-1], inner[::-1]))
    values.update((own.var, own.var.fresh()) for own in theirs.reduce_axis)
    starts: dict[Any, Any] = {tensor.identity: start for tensor, start in zip(call.intrin.inputs, call.starts)}

    def step(item: Any) -> Any:
        if type(item) is ir.ProducerLoad:
            start = starts[item.producer.identity]
            offsets = [*[0] * (len(start.indices) - len(item.indices)), *item.indices]
            return start.with_children([first + offset for first, offset in zip(start.indices, offsets)])
        if type(item) is ir.Reduce:
            return item.replace(axis=[*call.reduce_axis, *(own.replace(var=values[own.var]) for own in item.axis)])
        return values.get(item, item) if isinstance(item, ir.Var) else item

    body = theirs.map_body(lambda part: rewrite(part, step))
    return TensorComputeOp(plain.name, plain.tag, plain.attrs, plain.axis, body, call, named)


def decl_tensor_intrin(
    op: Operation,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, ir.Buffer] | None = None,
    scalar_params: Sequence[ir.Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Describe code for `Stage.tensorize`.

    `fcompute(ins, outs)` gets a buffer for each tensor of `op`, and gives the statement, or for a reduction
    `(body, reset, update)`. The buffers are bound to slices, so declare them with `offset_factor=1`, and with
    symbolic strides unless the slices are contiguous.
    """
    if not isinstance(op, ComputeOp):
        raise ArgumentTypeError(f"decl_tensor_intrin takes the op of a te.compute, as in C.op; got {op!r}")
    if computed := [tensor.name for tensor in op.input_tensors if not isinstance(tensor.op, PlaceholderOp)]:
        raise ArgumentError(f"the op of an intrinsic may read only placeholders, and {computed[0]} is computed")
    bound, count = {tensor.identity: buffer for tensor, buffer in (binds or {}).items()}, len(op.input_tensors)
    buffers = [
        bound.get(t.identity) or ir.decl_buffer(t.shape, t.dtype, t.name, **(default_buffer_params or {}))
        for t in (*op.input_tensors, *op.outputs())
    ]
    made = fcompute(buffers[:count], buffers[count:], *([scalar_params] if scalar_params else []))
    parts = as_list(made)
    if not 1 <= len(parts) <= 3 or parts[0] is None or not all(isinstance(p, ir.Stmt | ir.Expr | None) for p in parts):
        raise ArgumentError(f"the function of {name} must give a statement, or (body, reset, update); got {made!r}")
    reset, update = (None if part is None else ir.stmt_seq(part) for part in (*parts, None, None)[1:3])
    return TensorIntrin(
        name,
        op,
        tuple(op.input_tensors),
        tuple(buffers),
        tuple(scalar_params or ()),
        ir.stmt_seq(parts[0]),
        reset,
        update,
    )
