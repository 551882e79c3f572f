"""Activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import ir, te
from treadle.topi.reduction import axis_number


def relu(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *i: te.max(x(*i), ir.const(0, x.dtype)), tag="elemwise")


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    at, tag = axis_number(x, axis), "softmax_output"

    def along(reducer: Callable[..., Any], source: te.Tensor, name: str) -> Callable[..., Any]:
        """A reader, at an index of `x`, of `source` reduced along the axis."""
        k = te.reduce_axis((0, x.shape[at]), "k")
        reduced = te.compute(
            (*x.shape[:at], *x.shape[at + 1 :]), lambda *i: reducer(source(*i[:at], k, *i[at:]), axis=k), name, tag
        )
        return lambda *i: reduced(*i[:at], *i[at + 1 :])

    top = along(te.max, x, "T_softmax_maxelem")
    powers = te.compute(x.shape, lambda *i: te.exp(x(*i) - top(*i)), "T_softmax_exp", tag)
    total = along(te.sum, powers, "T_softmax_expsum")
    return te.compute(x.shape, lambda *i: powers(*i) / total(*i), "T_softmax_norm", tag, {"axis": at})
