"""One stage, reduced to the numbers that decide its speed: extents, strides and operation counts."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.analysis.region import guarded_loads
from treadle.analysis.strides import DEFAULT_SIZE, IRREGULAR, typical_stride, typical_value
from treadle.arith.linear import Kind, constant
from treadle.arith.simplify import Simplifier
from treadle.ir import intrinsics
from treadle.ir.dots import DOTS
from treadle.ir.dtype import info
from treadle.ir.op import is_choice
from treadle.ir.structural import expr_deep_equal
from treadle.ir.traverse import is_pure, pre_order, variables
from treadle.planner.spec import Hints
from treadle.te.reducer import allows_factoring, is_float_sum
from treadle.te.tensor import SELDOM
from treadle.te.translate.graph import inline_reads

_DIVISIONS = (ir.Div, ir.Mod, ir.FloorDiv, ir.FloorMod)
_MATH = {f"tir.{name}" for name in (*intrinsics.UNARY_MATH, *intrinsics.BINARY_MATH)}
DIVISION_WORK, MATH_WORK = 8, 24
#: So many vectors can be interleaved as they are stored.
PHASES = (2, 4)
#: A float sum's error grows with the steps that one accumulator takes. NumPy's pairwise sum takes 16, and a BLAS
#: several hundred. A plain sum that is not much longer than one block stays whole.
SUM_BLOCK, SHORT_SUM, PRODUCT_BLOCK = 16, 48, 512


@dataclass(frozen=True)
class Axis:
    """Adjacent axes of the stage that every access steps through as one. `members` are their positions."""

    members: tuple[int, ...]
    extent: int
    is_symbolic: bool
    reduces: bool
    #: Whether the range of a reduction depends on it or on data, so that it must stay a plain loop.
    is_rigid: bool
    #: Whether any number of its steps may be left over: it is symbolic, or one task's share of a symbolic axis.
    is_ragged: bool
    #: The elements in one of its steps. Reads that divide the axis by this many move plainly from step to step.
    phases: int = 1


@dataclass(frozen=True)
class Operand:
    """A read or a write: its stride in elements along each axis, 0 where it does not move."""

    strides: tuple[int, ...]
    item_bytes: int
    total_bytes: int
    #: The work of the inlined stages behind it, which packing does once.
    work: float = 0
    can_pack: bool = False
    #: Whether it can be packed once for all calls, and whether it lives only within a task of a group.
    is_constant: bool = False
    is_local: bool = False
    #: Whether it is a plain read of memory, with no inlined stage behind it.
    is_stored: bool = False
    #: The work on it in the sum's term that all the results which share it share too. Packing does not save that.
    unpacking: float = 0
    #: Whether an inlined stage chooses by the indices, so that the tiles at its edges get code of their own.
    has_edges: bool = False


class Share(NamedTuple):
    """What one task of a group computes of a stage, and the shape that it keeps of each member."""

    extents: Sequence[ir.Expr]
    boxes: Mapping[te.Operation, Sequence[ir.Expr]]
    #: The tasks that each thread runs.
    rounds: int
    is_host: bool


@dataclass(frozen=True)
class StageProfile:
    axes: tuple[Axis, ...]
    operands: tuple[Operand, ...]
    output: Operand
    #: Vector instructions for each point, and for each element stored.
    work: float
    epilogue_work: float
    item_bytes: int
    results: int
    #: Whether partial results may be combined, whether the output can hold them, and whether they are float sums.
    can_factor: bool
    holds_partials: bool
    rounds_sums: bool
    #: Whether most calls skip its reduction.
    is_seldom: bool
    #: Whether it runs only once, on the constants.
    is_prepared: bool = False
    #: In a group: the tasks that each thread runs, and whether the stage's first loop is the one over them.
    rounds: int = 0
    is_host: bool = False

    @property
    def is_heavy(self) -> bool:
        """Whether an element takes so long a chain of steps that several vectors should be worked on in turn."""
        return not self.reduce and self.work >= MATH_WORK

    @property
    def is_product(self) -> bool:
        """Whether several results take in the same element, as those of a matrix product do."""
        wide = [at for at in self.spatial if self.axes[at].extent > 1]
        summed = [x for x in self.operands if any(x.strides[at] for at in self.reduce)]
        return any(not x.strides[at] for x in summed for at in wide)

    @property
    def longest_chain(self) -> int:
        """The most terms of a float sum that may be added one after another."""
        return PRODUCT_BLOCK if self.is_product else SHORT_SUM

    @property
    def spatial(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if not axis.reduces]

    @property
    def reduce(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if axis.reduces]

    def points(self, axes: Sequence[int]) -> int:
        return math.prod(self.axes[at].extent for at in axes)

    def resized(self, opened: Sequence[int], factor: float) -> StageProfile:
        """The same stage with so many times the results, shared evenly among some axes."""
        each = factor ** (1 / len(opened))
        axes = (replace(x, extent=math.ceil(x.extent * each)) if at in opened else x for at, x in enumerate(self.axes))

        def own(x: Operand) -> Operand:
            return replace(x, total_bytes=math.ceil(x.total_bytes * each ** sum(x.strides[at] > 0 for at in opened)))

        return replace(self, axes=tuple(axes), operands=tuple(map(own, self.operands)), output=own(self.output))


def work_of(*roots: ir.Expr) -> float:
    """Roughly the vector instructions in some expressions, apart from loads and their indices."""
    total = 0.0
    together = ir.Shuffle(roots, [ir.ZERO]) if len(roots) > 1 else roots[0]
    for part in pre_order(together, lambda x: type(x) not in (ir.ProducerLoad, ir.Reduce)):
        if type(part) is ir.Call:
            total += MATH_WORK if part.op.name in _MATH else 0 if part.op.name in DOTS else 1
        elif isinstance(part, ir.BinaryOp | ir.Select | ir.Cast):
            fuses = type(part) is ir.Add and ir.Mul in (type(part.a), type(part.b))
            total += DIVISION_WORK if isinstance(part, _DIVISIONS) else 0 if fuses else 1
    return total


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def typical(context: Simplifier, extent: ir.Expr, hints: Hints) -> int:
    value = typical_value(context, context.linear(extent), hints)
    return max(1, DEFAULT_SIZE if value is None else value)


class _Extents:
    """The extents of a stage's axes and the shapes of its tensors, as one task sees them."""

    def __init__(self, op: te.ComputeOp, share: Share | None) -> None:
        self.own = dict(zip(op.axis, share.extents)) if share else {}
        self.boxes = share.boxes if share else {}

    def of(self, axis: ir.IterVar) -> ir.Expr:
        return self.own.get(axis, axis.range.extent)

    def shape(self, load: Any) -> Sequence[ir.Expr]:
        return self.boxes.get(load.producer.op, load.producer.shape)


def _continues(context: Simplifier, extents: _Extents, load: Any, outer: ir.IterVar, inner: ir.IterVar) -> bool:
    """Whether the load's address depends on the two axes only through their fusion."""
    forms = list(map(context.linear, load.indices))
    if not any(form.uses(axis.var) for form in forms for axis in (outer, inner)):
        return True
    strides = [constant(0), constant(0)]
    for form, extent in zip(forms, extents.shape(load)):
        if None in (slopes := [form.coefficient(axis.var) for axis in (outer, inner)]):
            return False
        strides = [stride * context.linear(extent) + (slope or 0) for stride, slope in zip(strides, slopes)]
    is_compact = isinstance(load.producer.op, te.PlaceholderOp | te.ComputeOp) and ir.is_const(inner.range.min, 0)
    return is_compact and (strides[0] - strides[1] * context.linear(extents.of(inner))).value == 0


def _rejoins(axes: Sequence[ir.IterVar], extents: _Extents) -> bool:
    """Whether the simplifier can put their fusion together again, or else the loops would divide by a size."""
    is_open = [not isinstance(extents.of(axis), ir.IntImm) for axis in axes]
    return is_open == sorted(is_open, reverse=True)


def _axes(
    context: Simplifier, op: te.ComputeOp, body: Sequence[ir.Expr], store: Any, extents: _Extents, hints: Hints
) -> list[Axis]:
    own = [*op.axis, *op.reduce_axis]
    loads = [store, *(load for part in body for load, _ in guarded_loads(part))]
    in_ranges = variables(*(axis.range for axis in op.reduce_axis))
    if SELDOM in op.attrs:
        in_ranges |= variables(body[0].children()[0])
    outside_loads = (
        p
        for part in body
        for p in pre_order(part, lambda x: type(x) is not ir.ProducerLoad and type(x) is not ir.IterVar)
    )
    as_values = {p for p in outside_loads if isinstance(p, ir.Var)}
    axes: list[Axis] = []
    for at, axis in enumerate(own):
        extent, reduces = extents.of(axis), at >= len(op.axis)
        is_rigid = (
            axis.var in in_ranges or not is_pure(axis.range) or not variables(axis.range).isdisjoint(a.var for a in own)
        )
        is_symbolic = not isinstance(extent, ir.IntImm)
        is_ragged = is_symbolic or not (isinstance(axis.range.extent, ir.IntImm) or ir.is_const(extent, 1))
        new = Axis((at,), typical(context, extent, hints), is_symbolic, reduces, is_rigid, is_ragged)
        if axes and axes[-1].reduces == reduces and not (is_rigid or axes[-1].is_rigid):
            last = axes[-1]
            wide = [own[n] for n in last.members if not ir.is_const(extents.of(own[n]), 1)]
            joins = (
                not wide
                or ir.is_const(extent, 1)
                or (
                    as_values.isdisjoint((wide[-1].var, axis.var))
                    and _rejoins([*wide, axis], extents)
                    and all(_continues(context, extents, load, wide[-1], axis) for load in loads)
                )
            )
            if joins:
                new = Axis(
                    (*axes.pop().members, at),
                    last.extent * new.extent,
                    last.is_symbolic or new.is_symbolic,
                    reduces,
                    False,
                    last.is_ragged or new.is_ragged,
                )
        axes.append(new)
    return axes


def _in_phases(axis: Axis, last: ir.IterVar, bodies: Sequence[ir.Expr]) -> Axis:
    """The last axis of a map, in steps of as many elements as its reads divide it by."""
    context, var = Simplifier(), last.var
    context.enter_loop(var, last.range.min, last.range.extent)
    indices = (index for body in bodies for load, _ in guarded_loads(body) for index in load.indices)
    atoms = [atom for index in indices for atom in context.linear(index).terms if var in atom.variables]
    digits = [atom for atom in atoms if atom.expr is not var]
    if not all(atom.kind is Kind.DIGIT and atom.args[0].coefficient(var) == 1 for atom in digits):
        return axis
    count = math.lcm(*(atom.upper or atom.lower for atom in digits))
    is_worth = count in PHASES and axis.extent >= 4 * count and len(axis.members) == 1
    return replace(axis, extent=ceil_div(axis.extent, count), phases=count) if is_worth else axis


def distinct_reads(op: te.ComputeOp) -> list[tuple[Any, int, bool]]:
    """Each read in the innermost loop: its load, its number among the reads of its tensor, if it is guarded."""
    reduction = op.reduction
    always = reduction is None or ir.is_const(reduction.condition, 1)
    found: dict[Any, list[list[Any]]] = {}
    context, known = Simplifier(), dict[Any, list[Any]]()
    for part in op.body if reduction is None else reduction.source:
        for load, conditions in guarded_loads(part):
            siblings = found.setdefault(load.producer.identity, [])
            alike = known.setdefault((load.producer.identity, *(context.linear(i).key for i in load.indices)), [])
            entry = next((e for e in alike if expr_deep_equal(e[0].indices, load.indices)), None)
            if entry is None:
                siblings.append(entry := [load, len(siblings), not always])
                alike.append(entry)
            entry[2] |= bool(conditions)
    return [(load, number, guarded) for siblings in found.values() for load, number, guarded in siblings]


def _shared_work(terms: Sequence[ir.Expr], loads: Sequence[Any], spatial: set[ir.Var]) -> dict[int, float]:
    """The work that varies with fewer of the axes than the terms do, by the first of the loads that varies alike."""
    whole, parts = variables(*terms) & spatial, dict[int, list[ir.Expr]]()

    def is_open(x: Any) -> bool:
        return variables(x) & spatial == whole and type(x) is not ir.ProducerLoad

    for part in (x for term in terms for x in pre_order(term, is_open) if not is_open(x)):
        if (own := variables(part) & spatial) != whole:
            if (
                at := next((at for at, load in enumerate(loads) if variables(load) & spatial == own), None)
            ) is not None:
                parts.setdefault(at, []).append(part)
    return {at: work for at, own in parts.items() if (work := work_of(*own))}


def describe_stage(
    schedule: te.Schedule,
    stage: te.Stage,
    visible: set[te.Stage],
    hints: Hints,
    constant: Collection[te.Operation] = (),
    share: Share | None = None,
    interleaves: bool = False,
) -> StageProfile:
    """The profile of a compute stage, given which of its producers have been inlined.

    Only if it `interleaves` may an axis have phases.
    """
    op, context = stage.op, Simplifier()
    assert isinstance(op, te.ComputeOp)
    reduction, own = op.reduction, [*op.axis, *op.reduce_axis]
    for axis in (axis for axis in op.reduce_axis if ir.is_const(axis.range.extent, 1)):
        context.bind(axis.var, context.linear(axis.range.min))
    extents, store = _Extents(op, share), stage.origin_op.output(0)(*op.axis)
    axes = _axes(context, op, bodies := [inline_reads(schedule, visible, x) for x in op.body], store, extents, hints)
    if interleaves and axes and reduction is None:
        axes[-1] = _in_phases(axes[-1], own[-1], bodies)
    cut = {axis.var for axis in op.axis if not context.equal(extents.of(axis), axis.range.extent)}
    #: An axis moves as its innermost member of more than one step does.
    movers = [own[max(axis.members, key=lambda n: (not ir.is_const(extents.of(own[n]), 1), n))].var for axis in axes]
    is_seldom = SELDOM in op.attrs
    is_regular = is_seldom or not any(axis.is_rigid for axis in axes)

    def stride(load: Any, var: ir.Var, step: int) -> int:
        """A read that stays put for a few steps, and then jumps far, has its mean stride."""
        shape = extents.shape(load)
        if found := abs(typical_stride(context, load, var, hints, shape, step)):
            return found
        mean = abs(typical_stride(context, load, var, hints, shape, step * max(PHASES))) // max(PHASES)
        return mean if mean > max(PHASES) else IRREGULAR

    def operand(read: Any, value: ir.Expr, can_pack: bool) -> Operand:
        """`value` is what inlining has made of the read."""
        loads = [load for load, _ in guarded_loads(value)]
        sizes = [
            math.prod(typical(context, e, hints) for e in extents.shape(load)) * info(load.dtype).bytes
            for load in loads
        ]
        used, strides = variables(value), []
        for var, axis in zip(movers, axes):
            moves = [stride(load, var, axis.phases) for load in loads if var in variables(load)]
            strides.append(max(moves, default=int(var in used)))
        # A member's panel is laid out task by task, which would repeat it if only some of the tasks' axes moved it.
        is_repeated = share is not None and not share.is_host and bool(cut & used) and not cut <= used
        is_constant = all(load.producer.op in constant for load in (read, *loads)) and stage.origin_op not in constant
        is_constant &= not is_repeated and not any(axis.is_symbolic and stride for axis, stride in zip(axes, strides))
        is_local = bool(loads) and all(load.producer.op in extents.boxes for load in loads)
        is_stored = value is read and len(loads) == 1
        return Operand(
            tuple(strides),
            info(value.dtype).bytes,
            sum(sizes),
            work_of(value),
            can_pack and is_regular and (not is_seldom or (is_constant and bool(constant))),
            is_constant and bool(constant),
            is_local,
            is_stored,
            has_edges=any(is_choice(x) and is_pure(x.children()[0]) for x in pre_order(value)),
        )

    reads = [(inline_reads(schedule, visible, load), load, guarded) for load, _, guarded in distinct_reads(op)]
    operands = [operand(load, value, not guarded) for value, load, guarded in reads]
    output = replace(operand(store, store, False), is_stored=False)
    if reduction is None:
        values, work, epilogue = op.body, work_of(*op.body), 0.0
        if axes and (count := axes[-1].phases) > 1:
            strides = tuple(ceil_div(stride, count) for stride in output.strides)
            output, work = replace(output, strides=strides, item_bytes=output.item_bytes * count), (work + 1) * count
    else:
        fuses = type(reduction.combiner.result[0]) is ir.Add and type(reduction.source[0]) is ir.Mul
        values, work = reduction.source, work_of(*reduction.source, *reduction.combiner.result) - fuses
        work += ir.is_call(values[0], "tir.dot_i16") / 3  # its add is an instruction of its own, on another unit
        for at, shared in _shared_work(values, [load for _, load, _ in reads], {axis.var for axis in op.axis}).items():
            operands[at], work = replace(operands[at], unpacking=shared), work - shared
        epilogue = work_of(inline_reads(schedule, visible, op.body[0]))
    can_factor = reduction is not None and allows_factoring(reduction.combiner) and is_regular
    holds_partials = [value.dtype for value in values] == [body.dtype for body in op.body]
    rounds_sums = reduction is not None and can_factor and any(map(is_float_sum, reduction.combiner.result))
    item_bytes = max(max(info(value.dtype).bytes, 4 * info(value.dtype).is_float) for value in values)
    item_bytes = max([item_bytes, *(o.item_bytes for o in operands if o.item_bytes <= 4)])
    return StageProfile(
        tuple(axes),
        tuple(operands),
        output,
        work,
        epilogue,
        item_bytes,
        len(values),
        can_factor,
        holds_partials,
        rounds_sums,
        is_seldom,
        stage.origin_op in constant,
        *(share[2:] if share else ()),
    )
