"""Statement nodes."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from treadle.errors import TreadleError
from treadle.ir.buffer import Buffer, BufferRegion, MatchBufferRegion
from treadle.ir.dtype import canonical
from treadle.ir.expr import (
    TRUE,
    ZERO,
    Expr,
    IntImm,
    IterVar,
    Producer,
    Range,
    Var,
    as_expr,
    as_exprs,
    as_indices,
    as_predicate,
    convert,
    is_const,
    require_flat_index,
    require_same_type,
)
from treadle.ir.node import Node, Span, node


class Stmt(Node):
    __slots__ = ()

    def statements(self) -> Sequence[Stmt]:
        """The children that are statements, in order of execution."""
        body = getattr(self, "body", None)
        return () if body is None else (body,)


class ForKind(enum.IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


@node
class For(Stmt):
    loop_var: Var
    min: Expr
    extent: Expr
    kind: ForKind
    body: Stmt
    thread_binding: IterVar | None = field(metadata={"child": False})
    annotations: Mapping[str, Any]
    defines = ("loop_var",)

    def __init__(
        self,
        loop_var: Var,
        min_val: Any,
        extent: Any,
        kind: int,
        body: Stmt,
        thread_binding: IterVar | None = None,
        annotations: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        self.loop_var, self.kind, self.body = loop_var, ForKind(kind), body
        self.min, self.extent = (e.astype(loop_var.dtype) for e in as_exprs((min_val, extent)))
        self.thread_binding, self.span = thread_binding, span
        self.annotations = convert(dict(annotations or {}))

    @property
    def range(self) -> Range:
        return Range.from_min_extent(self.min, self.extent)


@node
class While(Stmt):
    condition: Expr
    body: Stmt

    def __post_init__(self) -> None:
        self.condition = as_expr(self.condition)


@node
class IfThenElse(Stmt):
    condition: Expr
    then_case: Stmt
    else_case: Stmt | None = None

    def statements(self) -> Sequence[Stmt]:
        return self.children()[1:]

    def __post_init__(self) -> None:
        self.condition = as_expr(self.condition)


@node
class LetStmt(Stmt):
    var: Var
    value: Expr
    body: Stmt
    defines = ("var",)

    def __post_init__(self) -> None:
        self.value = as_expr(self.value)
        require_same_type("LetStmt", self.var, self.value)


@node
class AssertStmt(Stmt):
    condition: Expr
    message: Expr
    body: Stmt

    def __post_init__(self) -> None:
        self.condition, self.message = as_expr(self.condition), as_expr(self.message)


@node
class AttrStmt(Stmt):
    node: Any
    attr_key: str
    value: Expr
    body: Stmt

    def __post_init__(self) -> None:
        self.node, self.value = convert(self.node), as_expr(self.value)


@node
class Store(Stmt):
    """A write at a flat index, counted in scalars. Lanes that `predicate` turns off are not written."""

    buffer_var: Var
    value: Expr
    index: Expr
    predicate: Expr = TRUE

    def __post_init__(self) -> None:
        self.value, self.index = as_expr(self.value), as_expr(self.index)
        self.predicate = as_predicate(self.predicate)
        require_flat_index(self.index, self.value.dtype)


@node
class BufferStore(Stmt):
    buffer: Buffer
    value: Expr
    indices: Sequence[Expr]

    def __post_init__(self) -> None:
        self.value, self.indices = as_expr(self.value), as_indices(self.buffer, self.indices)


@node
class ProducerStore(Stmt):
    """A write to a tensor that has no buffer yet. It can be inspected and rewritten, but not built."""

    producer: Producer
    value: Expr
    indices: Sequence[Expr]

    def __post_init__(self) -> None:
        self.value, self.indices = as_expr(self.value), as_indices(self.producer, self.indices)


@node
class Allocate(Stmt):
    buffer_var: Var
    dtype: str
    extents: Sequence[Expr]
    condition: Expr
    body: Stmt
    annotations: Mapping[str, Any] = field(default_factory=dict)
    defines = ("buffer_var",)

    def __post_init__(self) -> None:
        self.dtype, self.extents = canonical(self.dtype), as_exprs(self.extents)
        self.condition = as_predicate(self.condition)
        self.annotations = convert(dict(self.annotations or {}))


@node
class BufferRealize(Stmt):
    """Allocates the part `bounds` of a buffer."""

    buffer: Buffer
    bounds: Sequence[Range]
    condition: Expr
    body: Stmt

    def __post_init__(self) -> None:
        self.bounds, self.condition = tuple(self.bounds), as_predicate(self.condition)


@node
class ProducerRealize(Stmt):
    """As `BufferRealize`, for a tensor that has no buffer yet."""

    producer: Producer
    bounds: Sequence[Range]
    condition: Expr
    body: Stmt
    storage_scope: str = ""

    def __post_init__(self) -> None:
        self.bounds, self.condition = tuple(self.bounds), as_predicate(self.condition)


@node
class Prefetch(Stmt):
    """A hint that the part `bounds` of a buffer will be read soon."""

    buffer: Buffer
    bounds: Sequence[Range]

    def __post_init__(self) -> None:
        self.bounds = tuple(self.bounds)


@node
class SeqStmt(Stmt):
    seq: Sequence[Stmt]

    def __post_init__(self) -> None:
        self.seq = tuple(self.seq)

    def statements(self) -> Sequence[Stmt]:
        return self.seq

    def __len__(self) -> int:
        return len(self.seq)

    def __getitem__(self, position: int) -> Stmt:
        return self.seq[position]


@node
class Evaluate(Stmt):
    value: Expr

    def __post_init__(self) -> None:
        self.value = as_expr(self.value)


@node
class Block(Stmt):
    """A unit of computation, which declares its iterators and the memory that it touches."""

    iter_vars: Sequence[IterVar]
    reads: Sequence[BufferRegion]
    writes: Sequence[BufferRegion]
    name_hint: str
    body: Stmt
    init: Stmt | None = None
    alloc_buffers: Sequence[Buffer] = ()
    match_buffers: Sequence[MatchBufferRegion] = ()
    annotations: Mapping[str, Any] = field(default_factory=dict)
    defines = ("iter_vars", "alloc_buffers", "match_buffers")
    cosmetic = ("name_hint",)

    def statements(self) -> Sequence[Stmt]:
        return (self.body,) if self.init is None else (self.init, self.body)

    def __post_init__(self) -> None:
        self.iter_vars, self.reads, self.writes = tuple(self.iter_vars), tuple(self.reads), tuple(self.writes)
        self.alloc_buffers, self.match_buffers = tuple(self.alloc_buffers or ()), tuple(self.match_buffers or ())
        self.annotations = convert(dict(self.annotations or {}))
        for axis in self.iter_vars:
            if axis.iter_type not in (IterVar.DataPar, IterVar.CommReduce, IterVar.Ordered, IterVar.DimInfo):
                raise TreadleError(
                    f"iterator {axis.var.name} of block {self.name_hint} has the kind {axis.iter_type!r}; "
                    "it must be 0 (spatial), 2 (reduce), 3 (scan) or 4 (opaque)"
                )


@node
class BlockRealize(Stmt):
    """Runs `block` with its iterators bound to `iter_values`, where `predicate` holds."""

    iter_values: Sequence[Expr]
    predicate: Expr
    block: Block

    def __post_init__(self) -> None:
        self.iter_values, self.predicate = as_exprs(self.iter_values), as_predicate(self.predicate)
        if len(self.iter_values) != len(self.block.iter_vars):
            raise TreadleError(
                f"block {self.block.name_hint} has {len(self.block.iter_vars)} iterators "
                f"but {len(self.iter_values)} values to bind them to"
            )

    def statements(self) -> Sequence[Stmt]:
        return (self.block,)

    @property
    def bindings(self) -> dict[Var, Expr]:
        return {axis.var: value for axis, value in zip(self.block.iter_vars, self.iter_values)}


NO_OP = Evaluate(ZERO)


def is_no_op(stmt: Stmt | None) -> bool:
    return stmt is None or (isinstance(stmt, Evaluate) and isinstance(stmt.value, IntImm))


def stmt_list(stmt: Stmt) -> list[Stmt]:
    """The statements of a sequence, nested sequences opened."""
    found, todo = [], [stmt]
    while todo:
        item = todo.pop()
        if isinstance(item, SeqStmt):
            todo.extend(reversed(item.seq))
        else:
            found.append(item)
    return found


def joined(stmts: Sequence[Stmt]) -> Stmt:
    """A sequence of exactly these statements, or the only one."""
    return stmts[0] if len(stmts) == 1 else SeqStmt(stmts)


def sequence(stmts: Iterable[Stmt]) -> Stmt:
    """One flat statement that runs `stmts` in order."""
    flat = [item for stmt in stmts for item in stmt_list(stmt) if not is_no_op(item)]
    return joined(flat) if flat else NO_OP


def stmt_seq(*args: Any) -> Stmt:
    """A flat sequence of statements, none dropped; expressions among them are evaluated."""
    flat = [item for arg in args for item in stmt_list(arg if isinstance(arg, Stmt) else Evaluate(arg))]
    return joined(flat) if flat else NO_OP


def guarded(condition: Expr, body: Stmt) -> Stmt:
    """`if condition: body`, decided now if the condition is constant."""
    if is_no_op(body) or is_const(condition, 0):
        return NO_OP
    return body if is_const(condition, 1) else IfThenElse(condition, body)


def scope_block(name: str, body: Stmt, alloc_buffers: Sequence[Buffer] = ()) -> BlockRealize:
    """A block with no iterators or regions, which only holds allocations."""
    return BlockRealize((), TRUE, Block((), (), (), name, body, None, alloc_buffers))
