"""What a tensor's operators and methods call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentTypeError
from treadle.ir import intrinsics, op
from treadle.ir.dtype import info
from treadle.te.arrays import arithmetic as scalars
from treadle.te.arrays import products, views
from treadle.te.arrays.totals import max, mean, min, sum
from treadle.te.arrays.views import indexed
from treadle.te.broadcast import arithmetic, elementwise
from treadle.te.tensor import Tensor

__all__ = ["indexed", "max", "mean", "min", "sum"]


def floor_divide(a: Any, b: Any) -> Tensor:
    return arithmetic("T_floor_divide", scalars.floor_quotient, a, b)


def remainder(a: Any, b: Any) -> Tensor:
    return arithmetic("T_floor_mod", scalars.floor_remainder, a, b)


def power(base: Any, exponent: Any) -> Tensor:
    """As in NumPy, integers to the power of floats give floats."""
    own, other = (x.dtype if isinstance(x, Tensor) else ir.as_expr(x).dtype for x in (base, exponent))
    if not isinstance(base, Tensor):
        base = op.cast("float64" if info(own).is_float and not info(other).is_float else other, base)
    elif info(other).is_float and not info(own).is_float:
        base = base.astype("float64")
    elif isinstance(exponent, Tensor) and (joint := op.common_type(own, other)) != own:
        base = base.astype(joint)
    return scalars.pow(base, exponent)


def matmul(a: Any, b: Any) -> Tensor:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        raise ArgumentTypeError("`@` takes two tensors; declare an array as a placeholder, and give it as a constant")
    return products.matmul(a, b)


def absolute(x: Tensor) -> Tensor:
    return elementwise("T_abs", intrinsics.abs, x)


def invert(x: Tensor) -> Tensor:
    return elementwise("T_invert", op.logical_not if x.dtype == "bool" else op.bitwise_not, x)


def positive(x: Tensor) -> Tensor:
    return x


def _listed(given: Sequence[Any]) -> Any:
    return given[0] if len(given) == 1 and isinstance(given[0], Sequence | None) else given


def reshape(x: Tensor, *shape: Any) -> Tensor:
    return views.reshape(x, _listed(shape))


def transpose(x: Tensor, *axes: Any) -> Tensor:
    return views.permute_dims(x, _listed(axes) or None)


def flatten(x: Tensor) -> Tensor:
    return views.reshape(x, [-1])
