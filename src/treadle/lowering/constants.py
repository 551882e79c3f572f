"""Splits off the part of a function that depends only on constant arguments, so that it can run once.

    f(W, X, Y): P = alloc; P[...] = W[...]; Y[...] = X[...] * P[...]
    ->  prepare(W, P): P[...] = W[...]      run(P, X, Y): Y[...] = X[...] * P[...]

Expects the block IR of a stage schedule. A statement at its root moves if it reads only constants and what
has moved, and is the only one to write a buffer of the function's own.
"""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

from treadle import ir
from treadle.ir.buffer import MODULE_SCOPE
from treadle.ir.intrinsics import PURE
from treadle.ir.traverse import pre_order


class Split(NamedTuple):
    """`run` takes the constants numbered in `kept`, then what `prepare` writes, then the other arguments."""

    prepare: ir.PrimFunc | None
    kept: tuple[int, ...]
    run: ir.PrimFunc


class _Effects(NamedTuple):
    reads: set[ir.Buffer]
    writes: set[ir.Buffer]
    #: Whether it has no other effect, and needs no symbolic size or scalar.
    is_closed: bool


def _effects(stmt: ir.Stmt) -> _Effects:
    parts: list[Any] = list(pre_order(stmt))
    local = {buffer for x in parts if type(x) is ir.Block for buffer in x.alloc_buffers}
    defined = {x.loop_var if type(x) is ir.For else x.var for x in parts if type(x) in (ir.For, ir.LetStmt, ir.Let)}
    reads, writes = ({x.buffer for x in parts if type(x) is kind} - local for kind in (ir.BufferLoad, ir.BufferStore))
    reads |= {x.buffer for x in parts if type(x) is ir.BufferRegion} - local - writes
    is_open = any(
        type(x) in (ir.AssertStmt, ir.Load, ir.Store)
        or (type(x) is ir.Call and x.op.name not in PURE)
        or (isinstance(x, ir.Var) and x not in defined)
        for x in parts
    )
    is_fixed = all(isinstance(buffer.size(), ir.IntImm) for buffer in (*reads, *writes, *local))
    return _Effects(reads - writes, writes, is_fixed and not is_open)


def _flat(buffer: ir.Buffer) -> ir.Buffer:
    return buffer.replace(shape=[buffer.size()], strides=())


def split_constants(func: ir.PrimFunc, count: int) -> Split:
    """The first `count` arguments are the constants."""
    root: Any = func.body
    arguments = [func.buffer_map.get(param, param) for param in func.params]
    stmts = ir.stmt_list(root.block.body) if count else []
    effects = list(map(_effects, stmts))
    writers = collections.Counter(buffer for own in effects for buffer in own.writes)
    held = [b for b in root.block.alloc_buffers if writers[b] == 1 and b.scope() != MODULE_SCOPE]
    known, early, late, needed = set(arguments[:count]), list[ir.Stmt](), list[ir.Stmt](), set[Any]()
    for stmt, own in zip(stmts, effects):
        if own.is_closed and own.writes and own.reads <= known and own.writes.issubset(held):
            early.append(stmt)
            known |= own.writes
        else:
            late.append(stmt)
            needed |= own.reads
    if not early:
        return Split(None, tuple(range(count)), func)
    handed = [buffer for buffer in held if buffer in known and buffer in needed]
    # A constant of symbolic shape stays, since its extents may be where a size comes from.
    kept = tuple(at for at, b in enumerate(arguments[:count]) if b in needed or not isinstance(b.size(), ir.IntImm))  # type: ignore[union-attr]
    shift, attrs = len(kept) + len(handed) - count, dict(func.attrs or {})
    prepare = ir.PrimFunc(
        [*arguments[:count], *map(_flat, handed)],
        ir.scope_block("root", ir.sequence(early), [b for b in held if b in known and b not in needed]),
        attrs={**attrs, "treadle.outputs": (), "treadle.in_place": ()},
    )
    attrs["treadle.outputs"] = [int(at) + shift for at in attrs["treadle.outputs"]]
    attrs["treadle.in_place"] = [
        (int(a) + shift, int(b) + shift) for a, b in attrs["treadle.in_place"] if int(b) >= count
    ]
    run = ir.PrimFunc(
        [*(arguments[at] for at in kept), *map(_flat, handed), *arguments[count:]],
        ir.scope_block("root", ir.sequence(late), [b for b in root.block.alloc_buffers if b not in known]),
        attrs=attrs,
    )
    return Split(prepare, kept, run)
