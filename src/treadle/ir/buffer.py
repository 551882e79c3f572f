"""Buffers: typed, shaped views of memory, and regions of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from treadle.errors import ArgumentError
from treadle.ir.dtype import canonical, info, stored_type, with_lanes
from treadle.ir.expr import (
    ONE,
    ZERO,
    Call,
    Expr,
    IntImm,
    Load,
    PointerType,
    PrimType,
    Ramp,
    Range,
    Var,
    as_expr,
    as_exprs,
    as_shape,
)
from treadle.ir.node import Node, node

DEFAULT_ALIGNMENT = 128
#: A buffer in this scope lasts as long as its module, and every function that names it gets the same memory.
MODULE_SCOPE = "module"


@node
class Buffer(Node):
    """Made by `decl_buffer`. Empty `strides` mean compact and row-major."""

    data: Var
    dtype: str
    shape: Sequence[Expr]
    strides: Sequence[Expr]
    elem_offset: Expr
    name: str
    data_alignment: int = DEFAULT_ALIGNMENT
    offset_factor: int = 1
    buffer_type: str = ""
    defines = ("data", "shape", "strides", "elem_offset")
    cosmetic = ("name", "offset_factor")

    READ: ClassVar[int] = 1
    WRITE: ClassVar[int] = 2

    def __post_init__(self) -> None:
        self.shape, self.strides = as_exprs(self.shape), as_exprs(self.strides)

    def scope(self) -> str:
        return scope_of(self.data)

    def actual_strides(self) -> Sequence[Expr]:
        """`strides`, with the compact ones worked out."""
        if self.strides or not self.shape:
            return self.strides
        strides: list[Expr] = [ONE]
        for extent in reversed(self.shape[1:]):
            strides.append(_wide_product(extent, strides[-1]))
        return strides[::-1]

    def size(self) -> Expr:
        """The number of elements that the buffer spans, padding included."""
        spans: list[Any] = [_wide_product(*pair) for pair in zip(self.shape, self.strides)]
        if spans and all(type(span) is IntImm for span in spans):  # the first axis need not be the slowest
            return max(spans, key=lambda span: span.value)
        return _wide_product(self.shape[0], self.actual_strides()[0]) if self.shape else ONE

    def offset_of(self, indices: Sequence[Any]) -> Expr:
        """The flat position of an element, counted from `data`."""
        wide = self.size().dtype == "int64"
        flat: Expr = ZERO
        for axis, index in enumerate(as_exprs(indices)):
            if info(index.dtype).lanes == 1 and (wide or index.dtype != "int32"):
                index = index.astype("int64")
            flat = flat + index * self.strides[axis] if self.strides else flat * self.shape[axis] + index
        return self.elem_offset + flat

    def _flat_index(self, begin: Any, dtype: str) -> Expr:
        if info(stored_type(dtype)).scalar != info(stored_type(self.dtype)).scalar:
            raise ArgumentError(f"{self.name} holds {self.dtype} and cannot be accessed as {dtype}; cast the value")
        offset = self.offset_of(begin if isinstance(begin, Sequence) else (begin,))
        lanes = info(dtype).lanes
        if lanes % info(self.dtype).lanes:
            raise ArgumentError(f"{self.name} holds {self.dtype}, and {dtype} is no whole number of those")
        return offset if lanes == 1 else Ramp(offset * info(self.dtype).lanes, ONE, lanes)

    def vload(self, begin: Any, dtype: str | None = None) -> Expr:
        """A flat load of the element at `begin`, or of a vector that starts there."""
        dtype = canonical(dtype or self.dtype)
        return Load(stored_type(dtype), self.data, self._flat_index(begin, dtype)).astype(dtype)

    def access_ptr(self, access_mask: Any, ptr_type: str = "handle", content_lanes: int = 1, offset: Any = 0) -> Expr:
        """The address of the element at a flat `offset`, for code that reads ("r"), writes ("w") or does both."""
        if isinstance(access_mask, str):
            if not set(access_mask) <= set("rw"):
                raise ArgumentError(f'an access mask is "r", "w" or "rw", got {access_mask!r}')
            access_mask = self.READ * ("r" in access_mask) | self.WRITE * ("w" in access_mask)
        marker = Call(with_lanes(self.dtype, content_lanes * info(self.dtype).lanes), "tir.type_annotation", [])
        whole = self.size()
        if self.shape and type(whole) is not IntImm:
            whole = functools.reduce(_wide_product, (self.strides[0], self.shape[0]) if self.strides else self.shape)
        start, size = (x // content_lanes for x in (self.elem_offset + offset, whole - offset))
        return Call(ptr_type, "tir.tvm_access_ptr", [marker, self.data, start, size, access_mask])

    def vstore(self, begin: Any, value: Any) -> Node:
        """A flat store of a scalar or vector that starts at `begin`."""
        from treadle.ir.stmt import Store  # statements refer to buffers

        value = as_expr(value)
        return Store(self.data, value.astype(stored_type(value.dtype)), self._flat_index(begin, value.dtype))


def _wide_product(a: Expr, b: Expr) -> Expr:
    """`a * b`, in 64 bits if both are constant and 32 would overflow."""
    overflows = isinstance(a, IntImm) and isinstance(b, IntImm) and a.value * b.value >= 2**31
    return a.astype("int64") * b if overflows else a * b


def scope_of(pointer: Var) -> str:
    kind = pointer.type_annotation
    return kind.storage_scope if isinstance(kind, PointerType) else "global"


def pointer_to(name: str, dtype: str, scope: str = "") -> Var:
    if not isinstance(scope, str):
        raise ArgumentError(f'the scope of {name} is a name such as "global", got {scope!r}')
    return Var(name, PointerType(PrimType(canonical(dtype)), scope))


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: Var | None = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Buffer:
    """Declare a buffer. A nonzero `offset_factor` with no `elem_offset` makes the offset a variable."""
    extents, dtype = as_shape(shape), canonical(dtype or "float32")
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset", "int32") if offset_factor else ZERO
    if buffer_type not in ("", "default", "auto_broadcast"):
        raise ArgumentError(f"buffer_type is '' or 'auto_broadcast', got {buffer_type!r}")
    if buffer_type == "auto_broadcast" and not strides:
        strides = [Var("stride", "int32") for _ in extents]
    if strides and len(strides) != len(extents):
        raise ArgumentError(f"buffer {name} has {len(extents)} dimensions but {len(strides)} strides")
    return Buffer(
        pointer_to(name, dtype, scope) if data is None else data,
        dtype,
        extents,
        strides or (),
        as_expr(elem_offset),
        name,
        int(data_alignment) if data_alignment > 0 else DEFAULT_ALIGNMENT,
        int(offset_factor) or 1,
        "" if buffer_type == "default" else buffer_type,
    )


@node
class BufferRegion(Node):
    buffer: Buffer
    region: Sequence[Range]

    def __post_init__(self) -> None:
        self.region = tuple(self.region)

    @staticmethod
    def whole(buffer: Buffer) -> BufferRegion:
        return BufferRegion(buffer, [Range(extent) for extent in buffer.shape])

    @staticmethod
    def point(buffer: Buffer, indices: Sequence[Expr]) -> BufferRegion:
        return BufferRegion(buffer, [Range.from_min_extent(index, 1) for index in indices])


@node
class MatchBufferRegion(Node):
    """`buffer` is another name for the region `source`."""

    buffer: Buffer
    source: BufferRegion
    defines = ("buffer",)
