"""How much each read in an expression counts toward its value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir import intrinsics as f
from treadle.ir import op
from treadle.ir.dtype import info
from treadle.ir.traverse import post_order, pre_order


def _sign(x: ir.Expr) -> ir.Expr:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _share(own: ir.Expr, other: ir.Expr, y: ir.Expr) -> ir.Expr:
    """Of an extreme. Two that tie take half each, but a constant takes all, as in a ReLU."""
    tied = ir.const(0 if isinstance(other, ir.FloatImm) else 0.5, y.dtype)
    return ir.Select(own.equal(other), tied, own.equal(y).astype(y.dtype))


def _power(y: ir.Expr, a: ir.Expr, b: ir.Expr) -> list[ir.Expr]:
    zero = ir.const(0, y.dtype)
    return [
        ir.Select(b.equal(0), zero, b * f.power(a, b - 1)),
        ir.Select(op.all_of(a.equal(0), b >= 0), zero, y * f.log(a)),
    ]


#: The slopes of a function of its operands, from its value `y` and those.
_SLOPES: dict[Any, Callable[..., Sequence[Any]]] = {
    ir.Add: lambda y, a, b: [1, 1],
    ir.Sub: lambda y, a, b: [1, -1],
    ir.Mul: lambda y, a, b: [b, a],
    ir.Div: lambda y, a, b: [1 / b, -y / b],
    ir.Mod: lambda y, a, b: [1, -f.trunc(a / b)],
    ir.FloorMod: lambda y, a, b: [1, -f.floor(a / b)],
    **dict.fromkeys((ir.Min, ir.Max), lambda y, a, b: [_share(a, b, y), _share(b, a, y)]),
    "acos": lambda y, x: [-f.rsqrt(1 - x * x)],
    "acosh": lambda y, x: [f.rsqrt(x * x - 1)],
    "asin": lambda y, x: [f.rsqrt(1 - x * x)],
    "asinh": lambda y, x: [f.rsqrt(x * x + 1)],
    "atan": lambda y, x: [1 / (x * x + 1)],
    "atan2": lambda y, a, b: [b / (a * a + b * b), -a / (a * a + b * b)],
    "atanh": lambda y, x: [1 / (1 - x * x)],
    "copysign": lambda y, a, b: [_sign(a) * _sign(y), None],
    "cos": lambda y, x: [-f.sin(x)],
    "cosh": lambda y, x: [f.sinh(x)],
    "erf": lambda y, x: [f.exp(-x * x) * (2 / math.sqrt(math.pi))],
    "exp": lambda y, x: [y],
    "exp10": lambda y, x: [y * math.log(10)],
    "exp2": lambda y, x: [y * math.log(2)],
    "fabs": lambda y, x: [_sign(x)],
    "fma": lambda y, a, b, c: [b, a, 1],
    "fmod": lambda y, a, b: [1, -f.trunc(a / b)],
    "hypot": lambda y, a, b: [a / y, b / y],
    "log": lambda y, x: [1 / x],
    "log10": lambda y, x: [1 / (x * math.log(10))],
    "log1p": lambda y, x: [1 / (x + 1)],
    "log2": lambda y, x: [1 / (x * math.log(2))],
    "pow": _power,
    "rsqrt": lambda y, x: [y / x * -0.5],
    "sigmoid": lambda y, x: [y * (1 - y)],
    "sin": lambda y, x: [f.cos(x)],
    "sinh": lambda y, x: [f.cosh(x)],
    "sqrt": lambda y, x: [0.5 / y],
    "tan": lambda y, x: [y * y + 1],
    "tanh": lambda y, x: [1 - y * y],
}
_FLAT = (ir.FloorDiv, *f.ROUNDING)


class Share(NamedTuple):
    """Where all the conditions hold, the read's own gradient gains `value`."""

    load: Any
    value: ir.Expr
    conditions: tuple[ir.Expr, ...]


def _kind(x: Any) -> Any:
    return x.op.name.removeprefix("tir.") if type(x) is ir.Call else type(x)


def shares(
    root: ir.Expr, seed: ir.Expr, is_wanted: Callable[[Any], bool], where: str, conditions: tuple[ir.Expr, ...] = ()
) -> Iterator[Share]:
    """`seed` is the gradient of `root`. An arm that is not chosen gives nothing, even if its slope is not finite."""
    moving = set[int]()
    for x in post_order(root):
        if info(getattr(x, "dtype", "bool")).is_float and _kind(x) not in _FLAT:
            if is_wanted(x.producer) if type(x) is ir.ProducerLoad else not moving.isdisjoint(map(id, x.children())):
                moving.add(id(x))
    inside = set(map(id, pre_order(root, lambda x: type(x) is not ir.ProducerLoad and not op.is_choice(x))))
    seeds = {id(root): seed}
    for x in (x for x in reversed(post_order(root)) if id(x) in moving and id(x) in inside):
        if (own := seeds.get(id(x))) is None:
            continue
        if type(x) is ir.ProducerLoad:
            yield Share(x, own, conditions)
        elif op.is_choice(x):
            test, *arms = x.children()
            for arm, holds in zip(arms, (test, op.logical_not(test))):
                yield from shares(arm, own, is_wanted, where, (*conditions, holds))
        elif type(x) is not ir.Cast and _kind(x) not in _SLOPES:
            raise ArgumentError(f"{where} uses {getattr(_kind(x), '__name__', _kind(x))}, which has no gradient")
        else:
            slopes = [1] if type(x) is ir.Cast else _SLOPES[_kind(x)](x, *x.children())
            for child, slope in zip(x.children(), slopes):
                if id(child) in moving and slope is not None:
                    part = (own if slope == 1 else -own) if isinstance(slope, int) else own * slope
                    part = part.astype(child.dtype)
                    seeds[id(child)] = seeds[id(child)] + part if id(child) in seeds else part
