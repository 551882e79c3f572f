"""The rules that replace a stage by others with less arithmetic: Winograd, separation, dot products, hoisting."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from treadle import ir, te
from treadle.arith.simplify import Simplifier
from treadle.ir.dots import DOTS
from treadle.ir.dtype import info
from treadle.planner.cpu.costs import costs_for
from treadle.planner.cpu.traffic import byte_cycles
from treadle.planner.spec import Spec
from treadle.planner.stage_profile import typical
from treadle.planner.state import State
from treadle.target.dots import instruction_for
from treadle.target.math_mode import Math
from treadle.te.dots import match_dot
from treadle.te.hoisting import hoisted_stages
from treadle.te.reducer import summed_factors
from treadle.te.separable import last_window
from treadle.te.winograd import Sliding, sliding_form

#: Transforms wider than this lose too many digits.
MAX_WINOGRAD_SPAN = 6
#: Behind its guard the method is off by up to so many ε. A direct sum of fewer terms cannot be, so it stays direct.
MIN_WINOGRAD_TERMS = 128
#: A choice that is expected to be this many times slower than the best is not worth a trial.
REACH = 1.6


def _typical(axis: ir.IterVar, spec: Spec) -> int:
    return typical(Simplifier(), axis.range.extent, spec.hints)


def _winograd_cycles(form: Sliding, tile: int, is_constant: bool, spec: Spec) -> float:
    """What the sum takes on one core with this tile size, or directly with 0."""
    costs, unit, item = costs_for(spec.machine), spec.machine.vector, info(form.data.dtype).bytes
    axes = (*form.pixels, form.steps[0], form.channels, form.filters, *form.batch)
    height, width, size, channels, filters, *batch = (_typical(axis, spec) for axis in axes)
    lanes, images = unit.lanes(item), math.prod(batch)
    inputs, outputs, span = -(-channels // lanes), -(-filters // lanes), tile + size - 1
    cold = byte_cycles(spec.cycled_bytes, spec) * is_constant
    if not tile:
        vectors = min(outputs * width, filters * -(-width // lanes)) * height * images
        fetched = size**2 * channels * outputs * unit.bytes * cold
        return vectors * channels * size**2 / unit.arithmetic_rate / costs.product_share + fetched / 2
    tiles, weights = images * -(-height // tile) * -(-width // tile), span**2 * channels * outputs
    products = weights * (tiles + 1) / unit.arithmetic_rate / costs.product_share * (1 + costs.product_start / channels)
    transformed = tiles * (inputs * span * (tile + span) + outputs * tile * (span + tile))
    if not is_constant:
        transformed += weights * 2
    copies = tiles * tile**2 * (inputs + outputs) * costs.turned_vector
    streamed = weights * unit.bytes * max(byte_cycles(weights * unit.bytes, spec), cold) / 2
    return (
        products
        + transformed * (span / unit.arithmetic_rate + costs.transformed_vector)
        + copies
        + streamed
        + costs.winograd_overhead
    )


def _winograd_tile(op: te.ComputeOp, constant: Collection[te.Operation], spec: Spec, rank: int) -> int:
    form = None if spec.math == Math.STRICT else sliding_form(op)
    if form is None or any(ir.is_const(a.range.extent, 0) for a in (*op.axis, *op.reduce_axis)):
        return 0
    if not all(isinstance(a.range.extent, ir.IntImm) for a in (form.filters, *op.reduce_axis)):
        return 0
    if spec.math < Math.FAST and math.prod(int(a.range.extent) for a in op.reduce_axis) < MIN_WINOGRAD_TERMS:  # type: ignore[call-overload]
        return 0
    tiles = [0, *range(2, MAX_WINOGRAD_SPAN + 2 - int(form.steps[0].range.extent))]  # type: ignore[call-overload]
    costs = sorted((_winograd_cycles(form, tile, form.weight.producer.op in constant, spec), tile) for tile in tiles)
    return costs[rank if rank < len(costs) and costs[rank][0] < REACH * costs[0][0] else 0][1]


def _dot_operator(op: te.ComputeOp, spec: Spec) -> str | None:
    """The widest dot product that the CPU has for this sum, if that is over a word long and half fills its words."""
    machine = spec.machine
    for name, dot in sorted(DOTS.items(), key=lambda entry: -entry[1].size):
        is_allowed = not (spec.math == Math.STRICT and info(dot.result).is_float)
        if is_allowed and instruction_for(machine, name, machine.vector.bytes * 8) and (match := match_dot(op, dot)):
            extent = match.axis.range.extent
            is_alone = all(ir.is_const(axis.range.extent, 1) for axis in op.reduce_axis if axis is not match.axis)
            if not isinstance(extent, ir.IntImm) or extent.value > (dot.size if is_alone else dot.size // 2):
                return name.removeprefix("tir.dot_")
    return None


def _widens_only_constants(op: te.ComputeOp, constant: Collection[te.Operation]) -> bool:
    """Narrow weights that meet wide data are widened in registers, which leaves less to read from memory."""
    casts: list[Any] = [x.value for x in summed_factors(op) or () if type(x) is ir.Cast]
    return len(casts) == 1 and type(casts[0]) is ir.ProducerLoad and casts[0].producer.op in constant  # type: ignore[attr-defined]


def rewrite_stages(state: State, constant: Collection[te.Operation], spec: Spec, rank: int) -> None:
    """`rank` 0 takes what is expected to be fastest, 1 the next best, and so on."""
    for s, stage in reversed(list(enumerate(state.stages))):
        op = stage.op
        if not isinstance(op, te.ComputeOp) or stage.origin in constant:
            continue
        if tile := _winograd_tile(op, constant, spec, rank):
            state.call("winograd", s, tile, guarded=spec.math < Math.FAST)
        elif rank == 0 and last_window(op) is not None:
            state.call("separate", s)
        elif operator := _dot_operator(op, spec):
            state.call("tensorize_dot", s, operator)
        elif len(hoisted_stages(op, spec.math == Math.FAST)) > 1 and not _widens_only_constants(op, constant):
            state.call("hoist", s, spec.math == Math.FAST)
