"""Expression nodes. Constructors check and convert their arguments; they never fold or promote."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeGuard

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir.dtype import canonical, info, integer_limits, with_lanes
from treadle.ir.node import Node, Span, node

if TYPE_CHECKING:
    from treadle.ir.buffer import Buffer


@functools.cache
def _builder(name: str) -> Callable[..., Expr]:
    from treadle.ir import op  # op builds the nodes of this module

    return getattr(op, name)


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Expr]:
    def method(self: Any, other: Any) -> Expr:
        if isinstance(other, Producer):  # a whole tensor broadcasts, which is its own business
            return NotImplemented
        return _builder(name)(other, self) if reflected else _builder(name)(self, other)

    return method


class Operand:
    """Python's operators, for whatever can stand for an expression."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `np.float32(2) * expr` come here

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    equal = _operator("equal")
    __hash__ = object.__hash__

    def asobject(self) -> Expr:
        raise NotImplementedError

    def astype(self, dtype: str) -> Expr:
        return _builder("cast")(dtype, self)

    def __neg__(self) -> Expr:
        return _builder("negative")(self)

    def __invert__(self) -> Expr:
        return _builder("bitwise_not")(self)

    def __eq__(self, other: object) -> Any:
        return Equality(self, other, True)

    def __ne__(self, other: object) -> Any:
        return Equality(self, other, False)

    def __bool__(self) -> bool:
        raise ArgumentError(
            f"the expression {self!r} has no truth value until the kernel runs; write te.all, te.any or "
            "te.if_then_else in place of Python's `and`, `or`, `if` or a chained comparison"
        )


class Equality(Operand):
    """`a == b` or `a != b`: a comparison inside an expression, a test of identity to Python."""

    __slots__ = ("a", "b", "positive")

    def __init__(self, a: Any, b: Any, positive: bool) -> None:
        self.a, self.b, self.positive = a, b, positive

    def __bool__(self) -> bool:
        return (self.a is self.b) == self.positive

    def asobject(self) -> Expr:
        return _builder("equal" if self.positive else "not_equal")(self.a, self.b)

    def __repr__(self) -> str:
        return repr(self.asobject())


class Producer(Node):
    """What a `ProducerLoad` reads: a tensor that has no buffer yet."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def dtype(self) -> str: ...
        @property
        def shape(self) -> Sequence[Expr]: ...


class Expr(Operand, Node):
    __slots__ = ()
    dtype: str

    def asobject(self) -> Expr:
        return self


PrimExpr = Expr


def const(value: Any, dtype: str | None = None) -> Expr:
    """A constant. Without `dtype`, an int is int32 (int64 if it must be) and a float is float32."""
    if isinstance(value, IntImm | FloatImm):
        value, dtype = value.value, dtype or value.dtype
    if not isinstance(value, int | float | np.number | np.bool_):
        raise ArgumentTypeError(f"expected a number or an expression, got {type(value).__name__} {value!r}")
    if dtype is None:
        if isinstance(value, np.generic):
            dtype = value.dtype.name
        elif isinstance(value, float):
            dtype = "float32"
        elif isinstance(value, bool):
            dtype = "bool"
        else:
            dtype = "int32" if -(2**31) <= value < 2**31 else "int64" if value < 2**63 else "uint64"
    kind = info(canonical(dtype))
    if kind.lanes > 1:
        return Broadcast(const(value, kind.scalar), kind.lanes)
    return FloatImm(dtype, float(value)) if kind.is_float else IntImm(dtype, int(value))


def as_expr(value: Any) -> Expr:
    """The expression that a Python value stands for."""
    if isinstance(value, Operand):
        return value.asobject()
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, Producer):
        if value.shape:
            raise ArgumentTypeError(f"tensor {value.name} is used as a scalar; index it: {value.name}[i, ...]")
        return ProducerLoad(value, ())
    return const(value)


def as_exprs(values: Any) -> tuple[Expr, ...]:
    return tuple(map(as_expr, values))


def as_shape(shape: Any) -> tuple[Expr, ...]:
    """Extents from a sequence or from one bare extent."""
    extents = []
    for given in shape if isinstance(shape, Sequence | np.ndarray) else (shape,):
        is_whole = isinstance(given, np.integer) or (isinstance(given, float) and given.is_integer())  # as in N / 32
        extent = as_expr(int(given) if is_whole else given)
        if not info(extent.dtype).is_integer or (isinstance(extent, IntImm) and extent.value < 0):
            raise ArgumentError(f"a shape holds integers that are not negative, got {shape!r}")
        extents.append(extent)
    return tuple(extents)


def is_const(e: object, value: int) -> bool:
    return type(e) is IntImm and e.value == value


@node
class PrimType(Node):
    dtype: str


@node
class PointerType(Node):
    element_type: PrimType
    storage_scope: str = ""

    def __post_init__(self) -> None:
        if self.storage_scope == "":
            self.storage_scope = "global"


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


@node
class Var(Expr):
    """A named value. A `PointerType` in place of `dtype` makes it the data pointer of a buffer."""

    name: str
    dtype: str
    type_annotation: PrimType | PointerType
    cosmetic = ("name",)

    def __init__(self, name: str, dtype: str | PrimType | PointerType, span: Span | None = None) -> None:
        self.name, self.span = str(name), span
        if isinstance(dtype, PointerType):
            self.dtype, self.type_annotation = "handle", dtype
        else:
            self.dtype = canonical(dtype.dtype if isinstance(dtype, PrimType) else dtype)
            self.type_annotation = PrimType(self.dtype)

    def fresh(self, name: str | None = None) -> Self:
        """Another variable of the same type."""
        return type(self)(name or self.name, self.type_annotation)


class SizeVar(Var):
    """A variable that is never negative."""

    __slots__ = ()


@node
class IntImm(Expr):
    dtype: str
    value: int

    def __post_init__(self) -> None:
        self.dtype, self.value = canonical(self.dtype), operator.index(self.value)
        low, high = integer_limits(self.dtype)
        if not low <= self.value <= high:
            raise ArgumentError(f"{self.value} does not fit {self.dtype}, which holds {low} to {high}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "TRUE" if self is TRUE else Node.__reduce__(self)  # masks are compared with it by identity

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, int | IntImm | np.integer):
            return self.value == int(other)
        return Equality(self, other, True)

    def __ne__(self, other: object) -> Any:
        same = self == other
        return not same if isinstance(same, bool) else Equality(self, other, False)


@node
class FloatImm(Expr):
    """`value` keeps all the digits it was given; it is rounded to `dtype` where it is used."""

    dtype: str
    value: float

    def __post_init__(self) -> None:
        self.dtype, self.value = canonical(self.dtype), float(self.value)

    def __float__(self) -> float:
        return self.value


@node
class StringImm(Expr):
    value: str
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.dtype = "handle"

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> Any:
        return self.value == (other.value if isinstance(other, StringImm) else other)

    def __ne__(self, other: object) -> Any:
        return not self == other


TRUE: Expr = IntImm("bool", 1)
FALSE: Expr = IntImm("bool", 0)
ZERO: Expr = IntImm("int32", 0)
ONE: Expr = IntImm("int32", 1)


def as_predicate(value: Any) -> Expr:
    """A mask. All the ways to say "every lane" give `TRUE`."""
    mask = TRUE if value is None else as_expr(value)
    return TRUE if is_const(mask.value if isinstance(mask, Broadcast) else mask, 1) else mask


def require_same_type(what: str, a: Expr, b: Expr) -> None:
    if a.dtype != b.dtype:
        raise TreadleError(f"{what} needs operands of one type, got {a.dtype} and {b.dtype}; cast one of them")


def require_bool(what: str, *operands: Expr) -> None:
    for operand in operands:
        if info(operand.dtype).kind != "bool":
            raise TreadleError(f"{what} needs a bool, got {operand!r} of type {operand.dtype}; compare it first")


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

    def __post_init__(self) -> None:
        a, b = self.a, self.b = as_expr(self.a), as_expr(self.b)
        require_same_type(type(self).__name__, a, b)
        if isinstance(self, And | Or):
            require_bool(type(self).__name__, a)
        self.dtype = with_lanes("bool", info(a.dtype).lanes) if isinstance(self, Compare) else a.dtype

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


def as_indices(source: Buffer | Producer, indices: Any) -> tuple[Expr, ...]:
    """One integer index for each dimension of `source`."""
    found = as_exprs(indices)
    if len(found) != len(source.shape):
        raise ArgumentError(f"{source.name} has {len(source.shape)} dimensions but got {len(found)} indices")
    for index in found:
        if not info(index.dtype).is_integer:
            raise ArgumentError(f"an index of {source.name} must be an integer, got {index.dtype} {index!r}")
    return found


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
class ProducerLoad(Expr):
    producer: Producer
    indices: Sequence[Expr]
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.indices = as_indices(self.producer, self.indices)
        self.dtype = self.producer.dtype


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
        self.dtype = with_lanes(self.base.dtype, self.lanes)


@node
class Broadcast(Expr):
    value: Expr
    lanes: int
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.value, self.lanes = as_expr(self.value), int(self.lanes)
        self.dtype = with_lanes(self.value.dtype, self.lanes)


@node
class Shuffle(Expr):
    """Picks lanes, by constant positions, from `vectors` laid end to end."""

    vectors: Sequence[Expr]
    indices: Sequence[Expr] = field(metadata={"child": False})
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.vectors, self.indices = as_exprs(self.vectors), as_exprs(self.indices)
        self.dtype = with_lanes(self.vectors[0].dtype, len(self.indices))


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

    def replace(self, **changes: Any) -> Range:
        return Range.from_min_extent(changes.get("min", self.min), changes.get("extent", self.extent))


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


def convert(value: Any) -> Any:
    """An attribute's value in IR form: numbers become constants and lists tuples; strings stay."""
    if isinstance(value, list | tuple):
        return tuple(map(convert, value))
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    if type(value).__name__ == "Target":  # which the IR does not import; its text says all about it
        return str(value)
    return value if value is None or isinstance(value, Node | str) or is_array(value) else as_expr(value)


def is_array(value: Any) -> bool:
    """Whether this is an `NDArray`, which belongs to a layer above."""
    return hasattr(value, "asnumpy")
