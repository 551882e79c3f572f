"""Proves the reads of each definition in range, before any loop is scheduled.

No schedule computes a point outside a stage's domain, so this one proof covers them all. An index that
cannot be decided may be checked at run time. Checks that need only the inputs run before anything is
written, and leave the scheduled loops free of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.bounds import (
    Loop,
    checked,
    early_check,
    is_in_range,
    refuse_if_outside,
    size_assertion,
    size_check,
    stretched,
)
from treadle.analysis.conditions import Assumed, Conditions
from treadle.analysis.region import guarded_loads
from treadle.ir.op import conjunction, if_then_else
from treadle.ir.printer import brief
from treadle.ir.traverse import Visit, Walker, contains, find
from treadle.te.stage import Stage
from treadle.te.tensor import ComputeOp, requirements_of
from treadle.te.translate.graph import Graph

#: A read, the conditions and the number of loops that it is under, and the dimension in doubt.
Doubt = tuple[Any, Conditions, int, int]
#: By a tensor's identity, its axes that broadcast, each with its extent.
Stretches = Mapping[Hashable, Mapping[int, ir.Expr]]


def _limit(load: Any, at: int, stretches: Stretches) -> ir.Expr:
    extent: ir.Expr = load.producer.shape[at]
    return stretched(extent) if at in stretches.get(load.producer.identity, ()) else extent


def _describe(op: ComputeOp, load: Any, dimension: int) -> str:
    return f"in {op.name}, the read {brief(load)} on axis {dimension} of {load.producer.name}"


def axis_loops(graph: Graph, stage: Stage, op: ComputeOp) -> list[Loop]:
    loops: list[Loop] = [(axis.var, *extent) for axis, extent in zip(op.axis, graph.domain[stage])]
    for axis in op.reduce_axis:
        low = graph.context.linear(axis.range.min)
        loops.append((axis.var, low, low + graph.context.linear(axis.range.extent) - 1))
    return loops


def conditional_reads(op: ComputeOp) -> Iterator[tuple[Any, Conditions, int]]:
    """Each read with its conditions and the number of loops around it."""
    reduction, rank = op.reduction, len(op.axis)
    parts: list[tuple[Any, int]] = [(body, rank) for body in op.body]
    if reduction is not None:
        parts = [(part, rank) for part in (op.body[0], *reduction.init)]
        parts += [(axis.range, rank + at) for at, axis in enumerate(reduction.axis)]
        where = reduction.condition
        steps = (where, *(if_then_else(where, part, ir.const(0, part.dtype)) for part in reduction.source))
        parts += [(part, rank + len(reduction.axis)) for part in steps]
    return (
        (load, conditions, depth)
        for part, depth in parts
        for load, conditions in guarded_loads(part, into_reductions=False)
    )


def _doubts(graph: Graph, op: ComputeOp, loops: Sequence[Loop], stretches: Stretches) -> list[Doubt]:
    context = graph.context
    by_depth: dict[int, list[Any]] = {}
    for load, conditions, depth in conditional_reads(op):
        by_depth.setdefault(depth, []).append((load, conditions))
    doubts: list[Doubt] = []
    for depth, reads in by_depth.items():
        if any(context.proves(low - high - 1) for _, low, high in loops[:depth]):
            continue
        first = len(doubts)
        with context.scope(), Assumed(context) as assumed:
            for loop in loops[:depth]:
                context.confine(*loop)
            for load, conditions in reads:
                assumed.move_to(conditions)
                pairs = enumerate(zip(load.indices, load.producer.shape))
                doubts += [(load, conditions, depth, at) for at, pair in pairs if not is_in_range(context, *pair)]
        for load, conditions, _, at in doubts[first:]:
            what = _describe(op, load, at)
            refuse_if_outside(context, what, load.indices[at], _limit(load, at, stretches), loops[:depth], conditions)
    return doubts


def _assertion(
    graph: Graph, op: ComputeOp, loops: Sequence[Loop], doubt: Doubt, stretches: Stretches
) -> ir.Stmt | None:
    load, conditions, depth, at = doubt
    what, limit = _describe(op, load, at), _limit(load, at, stretches)
    return size_assertion(graph.context, what, load.indices[at], limit, loops[:depth], conjunction(conditions))


class _Checker(Walker):
    """Wraps each index in doubt in a run-time check."""

    def __init__(self, op: ComputeOp, doubts: Sequence[Doubt], stretches: Stretches) -> None:
        super().__init__()
        self.stretches = stretches
        self.op, self.doubted = op, {(id(load), at) for load, _, _, at in doubts}

    def visit_ProducerLoad(self, load: ir.ProducerLoad) -> Visit[ir.Expr]:
        indices = yield from self.each(load.indices)
        for at in range(len(indices)):
            if (id(load), at) in self.doubted:
                indices[at] = checked(indices[at], _limit(load, at, self.stretches), _describe(self.op, load, at))
        return load.with_children(indices)


def check_reads(graph: Graph, at_run_time: bool, stretches: Stretches) -> tuple[list[ir.Stmt], bool]:
    """Refuse reads that are surely out of range. Gives the checks to run first, and whether any read is left in doubt.

    Checks that need computed values, or that GPU threads are to make, are put into `graph.ops`.
    The size of an axis that broadcasts, or of a copy of it, is checked even without `at_run_time`.
    """
    context, is_in_doubt = graph.context, False
    early: list[ir.Stmt] = []
    sizes = {id(extent) for axes in stretches.values() for extent in axes.values()}
    on_gpu = any(stage.attr(axis).bind_thread is not None for stage in graph.stages for axis in stage.leaf_iter_vars)
    for stage, op in graph.ops.items():
        if not isinstance(op, ComputeOp):
            continue
        early += requirements_of(stage.origin_op)
        loops = axis_loops(graph, stage, op)
        doubts = _doubts(graph, op, loops, stretches)
        is_in_doubt |= bool(doubts) and not at_run_time
        if on_gpu and at_run_time:
            asserted = [_assertion(graph, op, loops, doubt, stretches) for doubt in doubts]
            early += filter(None, asserted)
            doubts = [doubt for doubt, assertion in zip(doubts, asserted) if assertion is None]
        for load, conditions, depth, at in () if at_run_time else doubts:
            if not conditions and id(load.producer.shape[at]) in sizes:
                early += size_check(
                    _describe(op, load, at), load.indices[at], _limit(load, at, stretches), loops[:depth]
                )
        if not doubts or not at_run_time:
            continue
        wrap = _Checker(op, doubts, stretches)
        guarded = op.replace(body=op.map_body(wrap))
        loops = axis_loops(graph, stage, guarded)
        checks = [
            early_check(context, wrap(load).indices[at], loops[:depth], wrap(conjunction(conditions)))
            for load, conditions, depth, at in doubts
        ]
        loads: list[Any] = [load for check in checks for load in find(check, ir.ProducerLoad)]
        needs_result = any(contains(check, ir.Reduce) for check in checks)
        if not needs_result and not on_gpu and all(graph.is_input(load.producer.op) for load in loads):
            early += checks
        else:
            graph.ops[stage] = guarded
    return early, is_in_doubt
