"""Operators under their classic names and signatures. They are plain tensor expressions, with no schedules."""

from __future__ import annotations

from typing import Any

from treadle import ops, te
from treadle.ops import add_all as elemwise_sum
from treadle.ops import where
from treadle.topi import broadcast, cuda, generic, image, math, nn, ordering, reduction, tag, transform, utils
from treadle.topi.broadcast import *  # noqa: F403
from treadle.topi.math import *  # noqa: F403
from treadle.topi.ordering import *  # noqa: F403
from treadle.topi.reduction import *  # noqa: F403
from treadle.topi.transform import *  # noqa: F403
from treadle.topi.utils import get_const_int, get_const_tuple

__all__ = ["cuda", "elemwise_sum", "full", "full_like", "generic", "matmul", "nn", "tag", "utils", "where"]
__all__ += ["get_const_int", "get_const_tuple", "image"]
__all__ += [*broadcast.__all__, *math.__all__, *ordering.__all__, *reduction.__all__, *transform.__all__]


def full(shape: Any, dtype: str, fill_value: Any) -> te.Tensor:
    return ops.full(shape, fill_value, dtype)


def full_like(x: te.Tensor, fill_value: Any) -> te.Tensor:
    return ops.full(x.shape, fill_value, x.dtype)


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    return ops.product("matmul", a, b, (transp_a, transp_b))
