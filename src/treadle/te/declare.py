"""Declaring variables, axes and tensors."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir.defining import call_definition
from treadle.ir.dtype import canonical
from treadle.ir.expr import as_exprs, as_shape
from treadle.ir.limits import MAX_RANK
from treadle.ir.structural import structural_equal
from treadle.ir.traverse import contains
from treadle.te.intrin import IntrinCall, called
from treadle.te.tensor import ComputeOp, PlaceholderOp, Tensor, as_list
from treadle.te.wide import with_wide_indices

_scope_tag: contextvars.ContextVar[str] = contextvars.ContextVar("tag", default="")


def var(name: str = "tindex", dtype: str = "int32") -> ir.Var:
    """A symbolic size or scalar argument."""
    return ir.Var(name, dtype)


def size_var(name: str = "size", dtype: str = "int32") -> ir.SizeVar:
    """A variable that is known not to be negative."""
    return ir.SizeVar(name, dtype)


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "") -> ir.IterVar:
    """An axis to reduce over. `dom` is `(begin, end)`."""
    if dom is None:
        raise ArgumentTypeError("a reduce axis needs a range: (begin, end)")
    return ir.IterVar(dom, name, ir.IterVar.CommReduce, thread_tag)  # type: ignore[arg-type]


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ir.IterVar:
    """A GPU thread index such as `"threadIdx.x"`, for `Stage.bind`."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag:
        raise ArgumentError('a thread axis needs a tag such as "threadIdx.x"')
    return ir.IterVar(dom, name or tag, ir.IterVar.ThreadIndex, tag)  # type: ignore[arg-type]


def spatial_axis(extent: ir.Expr, name: str) -> ir.IterVar:
    return ir.IterVar(ir.Range(extent), ir.Var(name, extent.dtype), ir.IterVar.DataPar)


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `tag` to every operation declared inside. Also a decorator."""
    if _scope_tag.get():
        raise ArgumentError(f"tag scopes do not nest: {tag!r} is inside {_scope_tag.get()!r}")
    token = _scope_tag.set(tag)
    try:
        yield
    finally:
        _scope_tag.reset(token)


def effective_tag(tag: str) -> str:
    if tag and _scope_tag.get():
        raise ArgumentError(f"tag={tag!r} is given inside the tag scope {_scope_tag.get()!r}; drop one of them")
    return tag or _scope_tag.get()


def tensor_shape(shape: Any, name: str) -> tuple[ir.Expr, ...]:
    extents = as_shape(shape)
    if len(extents) > MAX_RANK:
        raise ArgumentError(f"{name} has {len(extents)} dimensions; the limit is {MAX_RANK}")
    return tuple(e if e.dtype in ("int32", "int64") else e.astype("int64") for e in extents)


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input."""
    dtype = canonical("float32" if dtype is None else dtype)
    return PlaceholderOp(str(name), "", {}, tensor_shape(shape, name), dtype).output(0)


def _axis_names(fcompute: Callable[..., Any], rank: int, name: str) -> list[str]:
    parameters = inspect.signature(fcompute).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in parameters if p.name in names)
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        names += [f"i{at}" for at in range(len(names), rank)]
    if required > rank:
        raise _wrong_count(name, rank, len(names))
    return names[:rank]


def _wrong_count(name: str, rank: int, count: int) -> ArgumentError:
    return ArgumentError(f"{name} has {rank} dimensions, but its function takes {count} indices")


def _check_reductions(name: str, body: Sequence[ir.Expr]) -> None:
    for part in body:
        if any(contains(child, ir.Reduce) for child in part.children()):
            raise TreadleError(
                f"in {name}, a reduction must be the whole body; compute it as a tensor of its own and read that"
            )
    if any(type(part) is ir.Reduce for part in body):
        first: Any = body[0]
        if not all(
            type(p) is type(first) and structural_equal(p.replace(value_index=0), first.replace(value_index=0))
            for p in body[1:]
        ):
            raise TreadleError(f"the outputs of {name} must all come from one reducer call, or none of them")


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`; a tuple of tensors if that is a tuple."""
    extents = tensor_shape(shape, name)
    names = _axis_names(fcompute, len(extents), name)
    axes = list(map(spatial_axis, extents, [*names, *(f"ax{at}" for at in range(len(extents)))]))
    value = call_definition(fcompute, *(axis.var for axis in axes[: len(names)]))
    op = ComputeOp(str(name), effective_tag(tag), ir.convert(dict(attrs or {})), axes, ())
    if isinstance(value, IntrinCall):
        op = called(op, value, len(names))
    elif len(names) < len(axes):
        raise _wrong_count(name, len(axes), len(names))
    else:
        body = as_exprs(as_list(value))
        op = op.replace(body=tuple(with_wide_indices(part, axes) for part in body))
    if not op.body:
        raise ArgumentError(f"the function of {name} returns no value")
    _check_reductions(name, op.body)
    outputs = op.outputs()
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
