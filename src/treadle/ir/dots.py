"""Dot products of the narrow elements in two 32-bit words, as operators. The first element has the lowest bits."""

from __future__ import annotations

from typing import NamedTuple


class Dot(NamedTuple):
    """The types of the elements of the two words, how many each holds, and the type of the sum."""

    left: str
    right: str
    size: int
    result: str


DOTS = {
    "tir.dot_i16": Dot("int16", "int16", 2, "int32"),
    "tir.dot_u8i8": Dot("uint8", "int8", 4, "int32"),
    "tir.dot_i8": Dot("int8", "int8", 4, "int32"),
    "tir.dot_bf16": Dot("bfloat16", "bfloat16", 2, "float32"),
}
