"""Fixes some of a function's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ir.buffer import Buffer
from treadle.ir.expr import Add, BinaryOp, Cast, Div, Expr, FloorDiv, FloorMod, Mod, Mul, Not, Sub, Var, as_expr
from treadle.ir.fold import fold_binary
from treadle.ir.function import PrimFunc
from treadle.ir.stmt import Block
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import pre_order, rewrite_pairs, substitute

_FOLDING = {
    Add: op.add,
    Sub: op.subtract,
    Mul: op.multiply,
    Div: op.div,
    Mod: op.truncmod,
    FloorDiv: op.floordiv,
    FloorMod: op.floormod,
}


def _folded(root: Any, values: Mapping[Var, Expr]) -> Any:
    """`root` with the values put in, and constants folded wherever that changed something."""

    def step(new: Any, old: Any) -> Any:
        if new is old:
            return values.get(old, old) if isinstance(old, Var) else old
        if type(new) in _FOLDING:
            return _FOLDING[type(new)](new.a, new.b)
        if isinstance(new, BinaryOp) and (value := fold_binary(type(new), new.a, new.b)) is not None:
            return value
        if isinstance(new, Cast):
            return op.cast(new.dtype, new.value)
        return op.logical_not(new.a) if isinstance(new, Not) else new

    return rewrite_pairs(root, step)


def _layout(buffer: Buffer) -> list[Expr]:
    return [*buffer.shape, *buffer.strides, buffer.elem_offset]


def _requested_values(func: PrimFunc, param_map: Mapping[Var, Any]) -> dict[Var, Expr]:
    values: dict[Var, Expr] = {}

    def fix(old: Expr, new: Expr) -> None:
        if not isinstance(old, Var):
            if not expr_deep_equal(old, new):
                raise ArgumentError(f"cannot specialize {old!r} to {new!r}: it is not a plain variable")
        elif old is not new and not expr_deep_equal(
            values.setdefault(old, new.astype(old.dtype)), new.astype(old.dtype)
        ):
            raise ArgumentError(f"cannot specialize {old.name} to both {values[old]!r} and {new!r}")

    for param, given in param_map.items():
        if not any(param is own for own in func.params):
            raise ArgumentError(f"cannot specialize {param!r}, which is not a parameter of the function")
        buffer = func.buffer_map.get(param)
        if (buffer is not None) != isinstance(given, Buffer):
            raise ArgumentError(
                f"{param.name} is specialized by {'an expression' if buffer is None else 'a Buffer'}, got {given!r}"
            )
        if buffer is None:
            fix(param, as_expr(given))
            continue
        facts = [(len(b.shape), len(b.strides), b.data_alignment, b.offset_factor) for b in (buffer, given)]
        for what, own, other in zip(("rank", "stride count", "alignment", "offset factor"), *facts):
            if own != other:
                raise ArgumentError(
                    f"cannot specialize {buffer.name}: its {what} is {own}, and that of the given buffer {other}"
                )
        for old, new in zip(_layout(buffer), _layout(given)):
            fix(old, new)
    return values


def specialize(func: PrimFunc, param_map: Mapping[Var, Any]) -> PrimFunc:
    values = _requested_values(func, param_map)
    if not values:
        return func
    buffers = dict.fromkeys(func.buffer_map.values())
    for item in pre_order(func.body):
        if isinstance(item, Block):
            buffers.update(dict.fromkeys(item.alloc_buffers))
        elif hasattr(item, "buffer"):  # a view of an allocation is declared by no statement, only used
            buffers[item.buffer] = None
    swapped = {}
    for buffer in buffers:
        *parts, offset = (_folded(part, values) for part in _layout(buffer))
        swapped[buffer] = buffer.replace(
            shape=parts[: len(buffer.shape)], strides=parts[len(buffer.shape) :], elem_offset=offset
        )
    return func.replace(
        params=[param for param in func.params if param not in values],
        body=substitute(_folded(func.body, values), {}, swapped),
        buffer_map={param: swapped[buffer] for param, buffer in func.buffer_map.items()},
    )
