"""Element types. The IR carries them as strings such as "float32" or "int32x8"."""

from __future__ import annotations

import functools
import importlib
import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.ir.limits import MAX_VECTOR_LANES

_BITS = {"int": (8, 16, 32, 64), "uint": (8, 16, 32, 64), "float": (16, 32, 64), "bfloat": (16,)}
_FLOAT_FORMAT = {16: "e", 32: "f", 64: "d"}
INDEX_TYPES = ("int32", "int64")


class DType(NamedTuple):
    """A parsed type. `kind` is "bool", "int", "uint", "float", "bfloat" or "handle"."""

    kind: str
    bits: int
    lanes: int

    @property
    def scalar(self) -> str:
        return self.kind if self.kind in ("bool", "handle") else f"{self.kind}{self.bits}"

    @property
    def bytes(self) -> int:
        """The size of one lane in memory."""
        return max(1, self.bits // 8)

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat")

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")


@functools.cache
def info(dtype: str) -> DType:
    """Parse a type name."""
    found = re.fullmatch(r"(bool|handle|uint|int|float|bfloat)([0-9]{0,3})(?:x([1-9][0-9]{0,19}))?", dtype)
    if found:
        kind, bits, lanes = found[1], found[2], int(found[3] or 1)
        if lanes > MAX_VECTOR_LANES:
            raise ArgumentError(f"the type {dtype} has {lanes} lanes, and the limit is {MAX_VECTOR_LANES}")
        if (kind, bits) in (("bool", ""), ("uint", "1")):
            return DType("bool", 1, lanes)
        if (kind, bits, lanes) == ("handle", "", 1):
            return DType(kind, 64, 1)
        if kind == "bfloat":
            importlib.import_module("ml_dtypes")  # which teaches NumPy the name
        if int(bits or 32) in _BITS.get(kind, ()):
            return DType(kind, int(bits or 32), lanes)
    raise ArgumentError(
        f"unknown dtype {dtype!r}; use bool, int8 to int64, uint8 to uint64, bfloat16, or float16 to float64"
    )


@functools.cache
def with_lanes(dtype: str, lanes: int) -> str:
    scalar = info(dtype).scalar
    if not 1 <= lanes <= MAX_VECTOR_LANES:
        raise ArgumentError(f"a vector cannot have {lanes} lanes: the least is 1, and the limit is {MAX_VECTOR_LANES}")
    if lanes > 1 and scalar == "handle":
        raise ArgumentError("pointers and strings cannot be the lanes of a vector; use numbers or bools")
    return scalar if lanes == 1 else f"{scalar}x{lanes}"


def stored_type(dtype: str) -> str:
    """The type that memory holds for a value: a bool takes a byte."""
    return with_lanes("int8", info(dtype).lanes) if info(dtype).kind == "bool" else dtype


@functools.cache
def canonical(dtype: Any) -> str:
    """The one spelling of a type given by name or as a NumPy dtype."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return with_lanes(name, info(name).lanes)


@functools.cache
def integer_limits(dtype: str) -> tuple[int, int]:
    """The least and greatest value of an integer or bool type."""
    kind, bits, _ = info(dtype)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if kind == "int" else (0, (1 << bits) - 1)


def wrap(value: int, dtype: str) -> int:
    """Reduce an integer into the type's range, as the hardware does."""
    low, high = integer_limits(dtype)
    return (value - low) % (high - low + 1) + low


def float_limits(dtype: str) -> Any:
    """What `np.finfo` gives, for bfloat16 too."""
    import ml_dtypes

    return ml_dtypes.finfo(np.dtype(info(dtype).scalar))


def round_float(value: float, dtype: str) -> float:
    """The nearest value that a float type holds."""
    if info(dtype).kind == "bfloat":
        return float(np.float32(round_float(value, "float32")).astype("bfloat16"))
    code = "=" + _FLOAT_FORMAT[info(dtype).bits]
    try:
        return struct.unpack(code, struct.pack(code, value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)
