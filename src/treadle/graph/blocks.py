"""Products with constant codes, whose scale may change from block to block of the sum.

The codes stay as narrow as they are, and are unpacked inside the sum. Those of 4 bits go eight to a word. If the other
operand is int8 by the same blocks, each block is a few dot products of words, and only its total is scaled.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.graph.coded import Coded, Finder, table
from treadle.ir.op import bitwise_or
from treadle.ir.traverse import find, substitute, variables

#: The most terms that one step of the sum takes as dot products.
DOT_TERMS = 32
#: From this many rows on, it pays to store what has been unpacked for a moment.
MANY_ROWS = 4
_NIBBLES = 0x0F0F0F0F


def _joined(parts: Iterable[ir.Expr], bits: int) -> ir.Expr:
    """One word, with the first part in its lowest bits."""
    return functools.reduce(bitwise_or, ((x & (1 << bits) - 1) << at * bits for at, x in enumerate(parts)))


class _Sum:
    """The one axis of a stage's sum, cut into blocks of `size`."""

    def __init__(self, op: te.ComputeOp, size: int) -> None:
        self.op, self.size, self.k, self.context = op, size, op.reduce_axis[0], Simplifier()
        self.block = te.reduce_axis((0, self.k.range.extent // size), "block")

    def at(self, x: ir.Expr, step: Any) -> ir.Expr:
        return substitute(x, {self.k.var: (self.block.var * self.size + step).astype(self.k.var.dtype)})

    def table(self, value: ir.Expr, *inner: ir.IterVar) -> Any:
        value = self.context.simplify(value)
        return (
            value if isinstance(value, ir.IntImm) else table(self.op.name, [*self.op.axis, self.block, *inner], value)
        )

    def each_block(self, x: ir.Expr) -> ir.Expr:
        return self.table(self.at(x, 0))


def _block_size(k: ir.IterVar, operands: Iterable[Coded]) -> int:
    """The most steps that share their scales and zeros, and divide the sum evenly. It is 1 if that cannot be told."""
    size, context = int(k.range.extent), Simplifier()  # type: ignore[call-overload]
    for part in (part for own in operands for part in own[1:] if part is not None):
        for index in (index for load in find(part, ir.ProducerLoad) for index in load.indices):
            for atom in (atom for atom in context.linear(index).terms if k.var in atom.variables):
                is_digit = atom.lower > 1 and getattr(atom.args[0].atom, "expr", None) is k.var
                size = math.gcd(size, atom.lower if is_digit else 1)
    return size


def _by_dots(own: _Sum, data: Coded, weights: Coded) -> ir.Expr:
    """A word's four elements lie a quarter of a block apart, so that the data's words are made from whole vectors."""
    quarter, (a, b) = own.size // 4, (side.code.astype("int32") for side in (data, weights))
    word, pair, step = (te.reduce_axis((0, n), "w") for n in (quarter, quarter // 2, own.size))
    bytes_ = own.table(_joined((own.at(a, word + n * quarter) for n in range(4)), 8), word)
    places = (2 * pair + half + n * quarter for n in range(4) for half in range(2))
    nibbles = own.table(_joined((own.at(b, place) for place in places), 4), pair)
    total: Any = ir.ZERO
    for at in range(quarter):
        left = substitute(nibbles, {pair.var: ir.const(at // 2)}) >> at % 2 * 4 & _NIBBLES
        total += ir.Call("int32", "tir.dot_u8i8", [left, substitute(bytes_, {word.var: ir.const(at)})])
    zero, plain = own.each_block(weights.zero), own.at(a, step)
    if isinstance(zero, ir.IntImm):
        total += table(own.op.name, [*own.op.axis, own.block], te.sum(plain * -zero, step))
    else:
        total -= zero * table(own.op.name, [*own.op.axis, own.block], te.sum(plain, step))
    assert data.scale is not None and weights.scale is not None
    return te.sum(total.astype("float32") * (own.each_block(weights.scale) * own.each_block(data.scale)), own.block)


def _by_floats(own: _Sum, data: ir.Expr, weights: Coded, is_nibbles: bool) -> ir.Expr:
    if is_nibbles:
        steps = word, place = te.reduce_axis((0, own.size // 8), "w"), te.reduce_axis((0, 8), "j")
        words = own.table(_joined((own.at(weights.code.astype("int32"), word * 8 + n) for n in range(8)), 4), word)
        step, code = word * 8 + place, words >> place * 4 & 15
    else:
        steps = (step := te.reduce_axis((0, own.size), "j"),)  # type: ignore[assignment]
        code = own.table(own.at(weights.code, step), step).astype("int32")  # type: ignore[arg-type]
    assert weights.scale is not None
    value = (code - own.each_block(weights.zero)).astype("float32") * own.each_block(weights.scale)
    return te.sum(own.at(data, step) * value, [own.block, *steps])


def _by_panels(op: te.ComputeOp, data: ir.Expr, weights: Coded) -> ir.Expr:
    """The weights are a stage of their own, which the planner works out a few columns at a time."""
    whole, (k,), words = _Sum(op, 8), op.reduce_axis, [*op.reduce_axis, *op.axis]
    word = table(op.name, [whole.block, *op.axis], _joined((whole.at(weights.code, n) for n in range(8)), 4))
    code = substitute(word, {whole.block.var: k.var // 8}) >> k.var % 8 * 4 & 15
    blocks = _Sum(op, _block_size(k, [weights]))

    def each_block(x: Any) -> ir.Expr:
        read = (
            x
            if isinstance(x, ir.IntImm)
            else table(op.name, [blocks.block, *op.axis], blocks.context.simplify(blocks.at(x, 0)))
        )
        return substitute(read, {blocks.block.var: k.var // blocks.size})

    return te.sum(
        data * table(op.name, words, (code - each_block(weights.zero)).astype("float32") * each_block(weights.scale)), k
    )


def blocked_product(
    finder: Finder, op: te.ComputeOp, data: ir.Expr, coded: Coded | None, weights: Coded
) -> te.ComputeOp | None:
    """`coded` is the data's own form, if it has one that may be used."""
    if len(op.reduce_axis) != 1 or (span := finder.span(weights.code)) is None:
        return None
    if (k := op.reduce_axis[0]).var not in variables(weights.code) or type(k.range.extent) is not ir.IntImm:
        return None
    if (size := _block_size(k, [weights])) == 1:
        return None
    if is_nibbles := span[1] - span[0] < 16 and size % 8 == 0:
        least = span[0] if span[0] < 0 or span[1] > 15 else 0
        weights = Coded(weights.code.astype("int32") - least, weights.zero - least, weights.scale)
    if is_nibbles and coded and coded.code.dtype == "int8" and ir.is_const(coded.zero, 0):
        if (joint := math.gcd(_block_size(k, [weights, coded]), DOT_TERMS)) % 8 == 0:
            return op.replace(body=[_by_dots(_Sum(op, joint), coded, weights)])
    rows = (axis.range.extent for axis in op.axis if axis.var not in variables(weights.code))
    if is_nibbles and math.prod(map(finder.graph.typical, rows)) >= MANY_ROWS:
        return op.replace(body=[_by_panels(op, data, weights)])
    return op.replace(body=[_by_floats(_Sum(op, size), data, weights, is_nibbles)])
