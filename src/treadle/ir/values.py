"""Variables, constants, and the other expressions that Python values convert to."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.dtype import canonical, info, integer_limits, with_lanes
from treadle.ir.node import Node, Span, node
from treadle.ir.operand import Equality, Expr, Operand, Producer

if TYPE_CHECKING:
    from treadle.ir.buffer import Buffer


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
            made = FloatImm("float32", value)
            made.origin = value
            return made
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


def require_lanes(what: str, operand: Expr, dtype: str) -> None:
    """`operand` is a scalar, or has a lane for each of `dtype`'s."""
    if (lanes := info(operand.dtype).lanes) != 1 and lanes != (wanted := info(dtype).lanes):
        raise ArgumentError(f"{what} has {lanes} lanes; use a scalar{f' or {wanted} lanes' * (wanted > 1)}")


def as_indices(source: Buffer | Producer, indices: Any) -> tuple[Expr, ...]:
    """One integer index for each dimension of `source`."""
    found = as_exprs(indices)
    if len(found) != len(source.shape):
        raise ArgumentError(f"{source.name} has {len(source.shape)} dimensions but got {len(found)} indices")
    for index in found:
        if not info(index.dtype).is_integer:
            raise ArgumentError(f"an index of {source.name} must be an integer, got {index.dtype} {index!r}")
        require_lanes("an index before the last", index, found[-1].dtype)
    return found


@node
class ProducerLoad(Expr):
    producer: Producer
    indices: Sequence[Expr]
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.indices = as_indices(self.producer, self.indices)
        self.dtype = self.producer.dtype


@node
class Broadcast(Expr):
    value: Expr
    lanes: int
    dtype: str = field(init=False)

    def __post_init__(self) -> None:
        self.value, self.lanes = as_expr(self.value), int(self.lanes)
        require_lanes("the value of a Broadcast", self.value, "int32")
        self.dtype = with_lanes(self.value.dtype, self.lanes)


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
