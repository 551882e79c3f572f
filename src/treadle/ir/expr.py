"""Expression nodes. Constructors check and convert their arguments; they never fold or promote."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeGuard

from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir.dtype import canonical, info, with_lanes
from treadle.ir.node import Node, Span, node
from treadle.ir.operand import VARYING, Equality, Expr, Operand, PrimExpr, Producer
from treadle.ir.values import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Broadcast,
    FloatImm,
    IntImm,
    PointerType,
    PrimType,
    ProducerLoad,
    SizeVar,
    StringImm,
    Var,
    as_expr,
    as_exprs,
    as_indices,
    as_predicate,
    as_shape,
    const,
    convert,
    is_array,
    is_const,
    require_lanes,
)

if TYPE_CHECKING:
    from treadle.ir.buffer import Buffer

__all__ = [
    "Add", "And", "BinaryOp", "Broadcast", "BufferLoad", "Call", "CallEffectKind", "Cast", "CommReducer", "Compare",
    "Div", "EQ", "Equality", "Expr", "FALSE", "FloatImm", "FloorDiv", "FloorMod", "GE", "GT", "IntImm", "IterVar",
    "LE", "LT", "Let", "Load", "Max", "Min", "Mod", "Mul", "NE", "Not", "ONE", "Op", "Operand", "Or", "PointerType",
    "PrimExpr", "PrimType", "Producer", "ProducerLoad", "Ramp", "Range", "Reduce", "Select", "Shuffle", "SizeVar",
    "StringImm", "Sub", "TRUE", "Var", "ZERO", "as_expr", "as_exprs", "as_indices", "as_predicate", "as_shape",
    "const", "convert", "is_array", "is_call", "is_const", "require_bool", "require_same_type",
]  # fmt: skip


def require_same_type(what: str, a: Expr, b: Expr) -> None:
    if a.dtype != b.dtype:
        raise TreadleError(f"{what} needs operands of one type, got {a.dtype} and {b.dtype}; cast one of them")


def require_bool(what: str, *operands: Expr) -> None:
    for operand in operands:
        if info(operand.dtype).kind != "bool":
            raise TreadleError(f"{what} needs a bool, got {operand!r} of type {operand.dtype}; compare it first")


def require_flat_index(index: Expr, dtype: str) -> None:
    if not info(index.dtype).is_integer:
        raise TreadleError(f"an index must be an integer, got {index.dtype}")
    require_lanes("the index of an access", index, dtype)


@node
class Cast(Expr):
    dtype: str
    value: Expr

    def __post_init__(self) -> None:
        self.dtype, self.value = canonical(self.dtype), as_expr(self.value)
        if info(self.dtype).lanes != info(self.value.dtype).lanes:
            raise TreadleError(f"a cast cannot change the lane count: {self.value.dtype} to {self.dtype}")


@node
class BinaryOp(Expr):
    a: Expr
    b: Expr
    dtype: str = field(init=False)

    def __init__(self, a: Any, b: Any, span: Span | None = None) -> None:
        if not (isinstance(a, Expr) and isinstance(b, Expr) and a.dtype == b.dtype):
            require_same_type(type(self).__name__, a := as_expr(a), b := as_expr(b))
        self.a, self.b, self.span, self.dtype = a, b, span, a.dtype
        if isinstance(self, Compare):
            self.dtype = with_lanes("bool", info(a.dtype).lanes)
        elif isinstance(self, (And, Or)):
            require_bool(type(self).__name__, a)

    def children(self) -> Sequence[Any]:
        return self.a, self.b

    def with_children(self, new: Sequence[Any]) -> Self:
        return type(self)(*new)


# fmt: off
class Add(BinaryOp): __slots__ = ()
class Sub(BinaryOp): __slots__ = ()
class Mul(BinaryOp): __slots__ = ()
class Div(BinaryOp): __slots__ = ()       # integers round toward zero
class Mod(BinaryOp): __slots__ = ()       # the remainder of Div
class FloorDiv(BinaryOp): __slots__ = ()  # rounds toward minus infinity
class FloorMod(BinaryOp): __slots__ = ()  # the remainder of FloorDiv
class Min(BinaryOp): __slots__ = ()       # NaN if either is
class Max(BinaryOp): __slots__ = ()
class And(BinaryOp): __slots__ = ()       # reads memory for b only where a leaves the answer open
class Or(BinaryOp): __slots__ = ()
class Compare(BinaryOp): __slots__ = ()
class EQ(Compare): __slots__ = ()
class NE(Compare): __slots__ = ()
class LT(Compare): __slots__ = ()
class LE(Compare): __slots__ = ()
class GT(Compare): __slots__ = ()
class GE(Compare): __slots__ = ()
# fmt: on


@node
class Not(Expr):
    a: Expr
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.a = as_expr(self.a)
        require_bool("Not", self.a)
        self.dtype = self.a.dtype


@node
class Select(Expr):
    condition: Expr
    true_value: Expr
    false_value: Expr
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.condition, self.true_value, self.false_value = as_exprs(self.children())
        require_bool("Select", self.condition)
        require_same_type("Select", self.true_value, self.false_value)
        self.dtype = self.true_value.dtype
        require_lanes("the condition of a Select", self.condition, self.dtype)


@node
class Let(Expr):
    var: Var
    value: Expr
    body: Expr
    dtype: str = field(init=False)
    defines = ("var",)

    def __post_init__(self) -> None:
        self.value, self.body = as_expr(self.value), as_expr(self.body)
        require_same_type("Let", self.var, self.value)
        self.dtype = self.body.dtype


@node
class Load(Expr):
    """A read at a flat index, counted in scalars. Lanes that `predicate` turns off are not read."""

    dtype: str
    buffer_var: Var
    index: Expr
    predicate: Expr = TRUE

    def __post_init__(self) -> None:
        self.dtype, self.index = canonical(self.dtype), as_expr(self.index)
        self.predicate = as_predicate(self.predicate)
        require_flat_index(self.index, self.dtype)


@node
class BufferLoad(Expr):
    buffer: Buffer
    indices: Sequence[Expr]
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.indices = as_indices(self.buffer, self.indices)
        lanes = info(self.indices[-1].dtype).lanes if self.indices else 1
        self.dtype = self.buffer.dtype if lanes == 1 else with_lanes(self.buffer.dtype, lanes)


@node
class Ramp(Expr):
    base: Expr
    stride: Expr
    lanes: int
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.base, self.stride, self.lanes = as_expr(self.base), as_expr(self.stride), int(self.lanes)
        if isinstance(self.stride, IntImm) and self.stride.dtype != self.base.dtype:
            self.stride = const(self.stride, self.base.dtype)
        require_same_type("Ramp", self.base, self.stride)
        require_lanes("the base of a Ramp", self.base, "int32")
        self.dtype = with_lanes(self.base.dtype, self.lanes)


@node
class Shuffle(Expr):
    """Picks lanes, by constant positions, from `vectors` laid end to end."""

    vectors: Sequence[Expr]
    indices: Sequence[Expr] = field(metadata={"child": False})
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.vectors, self.indices = as_exprs(self.vectors), as_exprs(self.indices)
        self.dtype = with_lanes(self.vectors[0].dtype, len(self.indices))


@node
class Op(Node):
    """The operator of a `Call`. There is one object for each name."""

    name: str
    #: Every operator that has been asked for.
    known: ClassVar[dict[str, Op]] = {}

    @staticmethod
    def get(name: str) -> Op:
        return Op.known.get(name) or Op.known.setdefault(name, Op(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.get, (self.name,)


class CallEffectKind(enum.IntEnum):
    """What a call may do besides giving its value."""

    ExprAnnotation = 0
    Pure = 1
    ReadState = 2
    UpdateState = 3
    Opaque = 3


@node
class Call(Expr):
    dtype: str
    op: Op
    args: Sequence[Expr]

    def __init__(self, dtype: str, op: Op | str, args: Sequence[Any], span: Span | None = None) -> None:
        if isinstance(op, str):
            if not op.startswith("tir."):
                raise ArgumentError(f"an operator's name starts with 'tir.', got {op!r}; or use call_extern")
            op = Op.get(op)
        self.dtype, self.op, self.args, self.span = canonical(dtype), op, as_exprs(args), span


def is_call(e: object, name: str) -> TypeGuard[Call]:
    return type(e) is Call and e.op.name == name


@node
class Range(Node):
    """`Range(begin, end)`, or `Range(end)` from zero."""

    min: Expr
    extent: Expr

    def __init__(self, begin: Any, end: Any = None, span: Span | None = None) -> None:
        first, last = as_exprs((0, begin) if end is None else (begin, end))
        self.extent = last if is_const(first, 0) else last - first
        self.min, self.span = first.astype(self.extent.dtype), span

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any, span: Span | None = None) -> Range:
        made = object.__new__(Range)
        made.min, made.extent, made.span = as_expr(min_value), as_expr(extent), span
        return made

    def with_children(self, new: Sequence[Any]) -> Range:
        return Range.from_min_extent(new[0], new[1], self.span)

    def replace(self, **changes: Any) -> Range:
        return Range.from_min_extent(changes.get("min", self.min), changes.get("extent", self.extent), self.span)


@node
class IterVar(Operand, Node):
    """An axis: a variable, its range and its kind. In an expression it stands for `var`."""

    dom: Range | None
    var: Var
    iter_type: int
    thread_tag: str = ""
    defines = ("var",)

    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    DimInfo: ClassVar[int] = 4
    Unrolled: ClassVar[int] = 5
    Vectorized: ClassVar[int] = 6
    Parallelized: ClassVar[int] = 7
    Tensorized: ClassVar[int] = 8

    def __post_init__(self) -> None:
        given: Any = self.dom
        if isinstance(given, list | tuple) and len(given) == 2:
            self.dom = Range(*given)
        elif given is not None and not isinstance(given, Range):
            raise ArgumentTypeError(f"an axis's range is (begin, end) or a Range, got {given!r}")
        name: Any = self.var
        if not isinstance(name, Var):
            self.var = Var(name or "iter", self.dom.extent.dtype if self.dom else "int32")
        self.var.origin = VARYING

    @property
    def range(self) -> Range:
        """`dom`, for an axis that is known to have one."""
        if self.dom is None:
            raise TreadleError(f"axis {self.var.name} has no range until the schedule is lowered")
        return self.dom

    def asobject(self) -> Expr:
        return self.var


@node
class CommReducer(Node):
    """`result` folds the values `rhs` into the running values `lhs`."""

    lhs: Sequence[Var]
    rhs: Sequence[Var]
    result: Sequence[Expr]
    identity_element: Sequence[Expr]
    defines = ("lhs", "rhs")

    def __post_init__(self) -> None:
        self.lhs, self.rhs = tuple(self.lhs), tuple(self.rhs)
        self.result, self.identity_element = as_exprs(self.result), as_exprs(self.identity_element)


@node
class Reduce(Expr):
    combiner: CommReducer
    source: Sequence[Expr]
    axis: Sequence[IterVar]
    condition: Expr
    value_index: int
    init: Sequence[Expr]
    dtype: str = field(init=False)
    defines = ("axis",)

    def __init__(
        self,
        combiner: CommReducer,
        src: Sequence[Any],
        rdom: Sequence[IterVar],
        condition: Any,
        value_index: int,
        init: Sequence[Any] | None = None,
        span: Span | None = None,
    ) -> None:
        self.combiner, self.source, self.axis = combiner, as_exprs(src), tuple(rdom)
        self.condition, self.value_index = as_predicate(condition), value_index
        self.init, self.span = as_exprs(init or ()), span
        self.dtype = self.source[value_index].dtype
