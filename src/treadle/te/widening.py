"""Works out in float32 what a stage defines in float16 or bfloat16, and rounds only to store it.

    S[i] = sum(X[i, k] * X[i, k])    ->    S.wide[i] = sum(float32(X[i, k]) * float32(X[i, k]))
                                           S[i] = float16(S.wide[i])

A stage that is widened later reads `S.wide` in place of `S`. A cast that the user wrote still rounds, and a stage
that only moves or compares stored values stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir
from treadle.ir import intrinsics
from treadle.ir.dtype import info
from treadle.ir.op import is_choice
from treadle.ir.traverse import post_order, substitute
from treadle.te.promotion import is_narrow
from treadle.te.reducer import summed_factors
from treadle.te.tensor import STORAGE, ComputeOp, Operation, Tensor

#: Gives the operation that computes a tensor now.
Definitions = Callable[[Tensor], Operation]

_EXACT = (ir.Min, ir.Max, ir.Compare)
_ON_BITS = ("tir.reinterpret", "tir.nextafter")


def _is_narrow(x: Any) -> bool:
    return isinstance(x, ir.Expr) and is_narrow(x.dtype) and info(x.dtype).lanes == 1


def _wide_source(op: Operation, index: int) -> ir.Expr | None:
    """The read behind a stage that only stores it in a narrow type."""
    if not isinstance(op, ComputeOp) or STORAGE not in op.attrs:
        return None
    body = op.body[index]
    return body.value if type(body) is ir.Cast and type(body.value) is ir.ProducerLoad else None


def _is_narrow_product(op: ComputeOp) -> bool:
    reads = [x.value if type(x) is ir.Cast else x for x in summed_factors(op) or ()]
    return bool(reads) and all(type(x) is ir.ProducerLoad and _is_narrow(x) for x in reads)


class _Widener:
    """An expression that is narrow and exact stays narrow. Any other narrow one becomes float32."""

    def __init__(self, definitions: Definitions | None) -> None:
        self.definitions = definitions
        self.done: dict[int, Any] = {}

    def __call__(self, root: Any) -> Any:
        for x in post_order(root):
            if id(x) not in self.done:
                self.done[id(x)] = self._node(x, [self.done[id(child)] for child in x.children()])
        return self.done[id(root)]

    def _node(self, x: Any, new: list[Any]) -> Any:
        old = x.children()
        is_same = all(a is b for a, b in zip(old, new))
        if type(x) is ir.Reduce:
            return self._reduce(x, new)
        if type(x) is ir.ProducerLoad:
            return self._load(x if is_same else x.with_children(new))
        if type(x) is ir.Cast:
            return x if is_same else new[0].astype(x.dtype)
        is_pure_call = type(x) is ir.Call and x.op.name in intrinsics.PURE and x.op.name not in _ON_BITS
        if not (isinstance(x, ir.BinaryOp | ir.Select) or is_pure_call) or not any(map(_is_narrow, old)):
            return (
                x if is_same else x.with_children([b.astype(a.dtype) if _is_narrow(a) else b for a, b in zip(old, new)])
            )
        is_exact = isinstance(x, _EXACT) or is_choice(x) or ir.is_call(x, "tir.fabs")
        if is_exact and all(a.dtype == b.dtype for a, b in zip(old, new)):
            return x if is_same else x.with_children(new)
        wide = [part.astype("float32") if _is_narrow(part) else part for part in new]
        return ir.Call("float32", x.op, wide) if type(x) is ir.Call and _is_narrow(x) else x.with_children(wide)

    def _load(self, load: Any) -> ir.Expr:
        if self.definitions is None or not _is_narrow(load):
            return load
        op: Any = self.definitions(load.producer)
        if (source := _wide_source(op, load.producer.value_index)) is None:
            return load
        return substitute(source, {axis.var: at.astype(axis.var.dtype) for axis, at in zip(op.axis, load.indices)})

    def _reduce(self, x: ir.Reduce, new: list[Any]) -> ir.Expr:
        combiner, source, init = x.combiner, list(map(self, x.source)), list(map(self, x.init))
        results = list(map(_Widener(None), combiner.result))
        pairs = zip((*combiner.result, *x.source, *x.init), (*results, *source, *init))
        if all(a.dtype == b.dtype for a, b in pairs):
            return x if all(a is b for a, b in zip(x.children(), new)) else x.with_children(new)

        def wide(values: Any) -> list[Any]:
            return [value.astype("float32") if _is_narrow(value) else value for value in values]

        operands = [var for var in (*combiner.lhs, *combiner.rhs) if _is_narrow(var)]
        fresh = {var: ir.Var(var.name, "float32") for var in operands}
        inside = _Widener(None)
        inside.done.update((id(var), own) for var, own in fresh.items())
        lhs, rhs = ([fresh.get(var, var) for var in side] for side in (combiner.lhs, combiner.rhs))
        combiner = ir.CommReducer(lhs, rhs, wide(map(inside, combiner.result)), wide(combiner.identity_element))
        return ir.Reduce(combiner, wide(source), list(map(self, x.axis)), self(x.condition), x.value_index, wide(init))


def widened_stages(stage: ComputeOp, definitions: Definitions, keeps_operands: bool) -> list[ComputeOp]:
    """The wide stage if one is needed, and last the rest of `stage`, which is `stage` itself if nothing changes.

    With `keeps_operands`, a product of two narrow tensors reads them rounded, as dot instructions need.
    """
    if _wide_source(stage, 0) is not None or not any(_is_narrow(x) for body in stage.body for x in post_order(body)):
        return [stage]
    widen = _Widener(None if keeps_operands and _is_narrow_product(stage) else definitions)
    if STORAGE in stage.attrs:
        bodies = [widen(body.value if type(body) is ir.Cast else body) for body in stage.body]
    else:
        bodies = stage.map_body(widen)
    if all(a.dtype == b.dtype for a, b in zip(stage.body, bodies)):
        return [stage if all(a is b for a, b in zip(stage.body, bodies)) else stage.replace(body=bodies)]
    attrs = {key: value for key, value in stage.attrs.items() if key != STORAGE}
    wide = stage.replace(name=f"{stage.name}.wide", attrs=attrs, body=bodies)
    axes = [axis.replace(var=axis.var.fresh()) for axis in stage.axis]
    stored = [tensor(*axes).astype(body.dtype) for tensor, body in zip(wide.outputs(), stage.body)]
    return [wide, ComputeOp(stage.name, "", {STORAGE: ir.TRUE}, axes, stored)]
