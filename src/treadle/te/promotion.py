"""The types of operations on whole tensors. They follow the scalar rules except where those would change a value."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentTypeError
from treadle.ir import op
from treadle.ir.dtype import info


def is_narrow(dtype: str) -> bool:
    """Whether this is a float type that is only for storage."""
    return info(dtype).is_float and info(dtype).bits == 16


def working_type(dtype: str) -> str:
    """The type in which to work out a result of `dtype`."""
    return "float32" if is_narrow(dtype) else dtype


def sum_type(dtype: str) -> str:
    """The type of a sum or a product of many values. As in NumPy, that of integers and bools has 64 bits."""
    return dtype if info(dtype).is_float else "uint64" if info(dtype).kind == "uint" else "int64"


def product_type(left: str, right: str) -> str:
    """The type of a sum of products. That of narrow integers is wide enough for thousands of them."""
    dtype, bits = joint_type(left, right), max(info(left).bits, info(right).bits)
    return {8: "int32", 16: "int64"}.get(bits, dtype) if info(dtype).is_integer else dtype


def joint_type(left: str, right: str) -> str:
    """A signed and an unsigned integer give the signed type that holds both."""
    kinds = {info(dtype).kind: info(dtype).bits for dtype in (left, right)}
    if kinds.keys() != {"int", "uint"}:
        return op.common_type(left, right)
    if kinds["uint"] == 64:
        raise ArgumentTypeError(f"no integer type holds both {left} and {right}; convert one of them with .astype")
    return f"int{max(kinds['int'], 2 * kinds['uint'])}"


def result_type(values: Sequence[Any]) -> str:
    """For expressions and numbers. An integer constant that is not negative suits an unsigned type too."""
    exprs = list(map(ir.as_expr, values))
    signless = [x.dtype for x in exprs if type(x) is ir.IntImm and x.value >= 0]
    others = [x.dtype for x in exprs if not (type(x) is ir.IntImm and x.value >= 0)]
    floats = [dtype for dtype in others if info(dtype).is_float]
    joint = functools.reduce(joint_type, floats or others or signless)
    return functools.reduce(op.common_type, signless, joint)
