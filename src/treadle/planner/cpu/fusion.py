"""Groups a stage with its producers, so that one task takes a tile through all of them while it is in cache.

    parallel task (some axes of the host, cut into tiles)
      each producer computes the box that this tile needs, overlaps included
      the host computes its tile

That is row-wise fusion for softmax and attention, overlapping tiles for stencils, and padding by strips for a
convolution. The tile is chosen from the boxes alone, by what is computed twice and how far the data travels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.analysis.region import Extent, guarded_loads, sweep
from treadle.arith.interval import Interval, hull, span_of
from treadle.arith.linear import Linear, constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import info
from treadle.ir.traverse import is_pure, variables
from treadle.planner.cpu.costs import costs_for
from treadle.planner.cpu.traffic import byte_cycles
from treadle.planner.replay import ROOT
from treadle.planner.spec import Spec
from treadle.planner.stage_profile import typical, work_of
from treadle.planner.state import State
from treadle.te.tensor import SELDOM
from treadle.te.translate.graph import axis_ranges, inline_reads, whole_box

MAX_MEMBERS, MAX_TILED_AXES, MAX_OVERLAP = 14, 4, 2.1
#: A group that is expected to be this many times slower than the best is not worth a trial.
REACH = 1.3

Sizes = dict[te.Stage, Sequence[int]]


class Group(NamedTuple):
    """`tiles` maps some of the host's axes to their tile size. No members means no group."""

    cycles: float
    members: tuple[te.Stage, ...] = ()
    tiles: Mapping[int, int] = {}
    tasks: int = 0
    is_parallel: bool = False


class _Node(NamedTuple):
    shape: list[int]
    item_bytes: int
    #: The cycles of its arithmetic, and each distinct read once inlining is done.
    cycles: float = 0
    reads: Sequence[tuple[te.Stage, list[Linear]]] = ()
    reduces: bool = False
    is_seldom: bool = False

    @property
    def sources(self) -> set[te.Stage]:
        """What a typical call reads."""
        return set() if self.is_seldom else {source for source, _ in self.reads}

    def bytes(self, sizes: Sequence[int] | None = None) -> int:
        return math.prod(sizes or self.shape) * self.item_bytes


def _tile_sizes(extent: int) -> list[int]:
    """Each power of two, and the divisor nearest to it."""
    powers = [1 << n for n in range((extent - 1).bit_length())]
    divisors = [d for n in range(1, math.isqrt(extent) + 1) if extent % n == 0 for d in (n, extent // n) if d < extent]
    return sorted({*powers, *(min(divisors, key=lambda d: abs(math.log(d / power))) for power in powers)})


class Fusion:
    def __init__(self, state: State, visible: Collection[te.Stage], fixed: Collection[te.Stage], spec: Spec) -> None:
        """`visible` stages must be stored whole, and `fixed` ones depend only on constants."""
        schedule = state.schedule
        self.schedule, self.visible, self.spec, self.context = schedule, visible, spec, Simplifier()
        self.nodes = {s: self._node(s) for s, seen in zip(schedule.stages, state.stages) if seen.compute_at == ROOT}
        self.fixed, self.costs = fixed, costs_for(spec.machine)
        self.readers: dict[te.Stage, set[te.Stage]] = {stage: set() for stage in self.nodes}
        for stage, node in self.nodes.items():
            for source, _ in node.reads:
                self.readers[source].add(stage)
        #: The stages that could still join a group, or host one.
        self.free = {stage for stage, node in self.nodes.items() if node.cycles and stage not in fixed}

    def _node(self, stage: te.Stage) -> _Node:
        op, context, hints = stage.op, self.context, self.spec.hints
        shape = [typical(context, extent, hints) for extent in op.output_shape(0)]
        item_bytes = sum(info(tensor.dtype).bytes for tensor in op.outputs())
        if not isinstance(op, te.ComputeOp):
            return _Node(shape, item_bytes)
        bodies = [inline_reads(self.schedule, self.visible, body) for body in op.body]
        loads = [(load, list(map(context.linear, load.indices))) for body in bodies for load, _ in guarded_loads(body)]
        reads = {
            (load.producer.identity, *(i.key for i in at)): (self.schedule[load.producer], at) for load, at in loads
        }
        steps = math.prod(typical(context, axis.range.extent, hints) for axis in op.reduce_axis)
        source = [inline_reads(self.schedule, self.visible, part) for part in getattr(op.reduction, "source", ())]
        if SELDOM in op.attrs:
            source = []
        work = max(work_of(*bodies), len(reads), 2) + (steps * max(work_of(*source), 1) if source else 0)
        unit, ranges = self.spec.machine.vector, [axis.range for axis in op.reduce_axis]
        cycles = math.prod(shape) * work / unit.lanes(info(op.body[0].dtype).bytes) / unit.arithmetic_rate
        is_regular = all(map(is_pure, ranges)) and variables(*ranges).isdisjoint(
            a.var for a in (*op.axis, *op.reduce_axis)
        )
        return _Node(shape, item_bytes, cycles * is_regular, list(reads.values()), bool(source), SELDOM in op.attrs)

    def _upstream(self, host: te.Stage) -> list[te.Stage]:
        """The host, then the producers that nothing else reads, each after its readers."""
        found = [host]
        for stage in reversed(self.schedule.stages[: self.schedule.stages.index(host)]):
            is_private = stage in self.free and stage not in self.visible and self.readers[stage]
            if is_private and self.readers[stage].issubset(found) and len(found) < MAX_MEMBERS:
                found.append(stage)
        return found

    def _boxes(self, stages: Sequence[te.Stage], axis: int, size: int) -> Sizes:
        """What one tile along one axis of the host needs of every stage that these read."""
        context, host, task = self.context, stages[0], ir.Var("task", "int32")
        tasks = {task: Interval(constant(0), constant(-(-self.nodes[host].shape[axis] // size) - 1))}
        boxes = {host: whole_box(context, host.op.output_shape(0))}
        boxes[host][axis] = Extent(leaf(task) * size, leaf(task) * size + (size - 1))
        sizes: Sizes = {host: [size if at == axis else n for at, n in enumerate(self.nodes[host].shape)]}
        touched: dict[te.Stage, list[list[Interval]]] = {}
        for stage in stages:
            ranges = axis_ranges(context, stage.op, boxes[stage])  # type: ignore[arg-type]
            is_cut = {var for var, (low, _) in ranges.items() if low is not None and low.uses(task)}
            for source, indices in self.nodes[stage].reads:
                own = [sweep(context, i, ranges) if i.variables & is_cut else Interval(None, None) for i in indices]
                touched.setdefault(source, []).append(own)
            for source in {source for source, _ in self.nodes[stage].reads}:
                boxes[source], found = whole_box(context, source.op.output_shape(0)), list(self.nodes[source].shape)
                for at, intervals in enumerate(zip(*touched[source])):
                    low, high = hull(context, intervals)
                    span = low and high and span_of(context, low, high, tasks)
                    if low is not None and span is not None and 0 < (span.value or 0) < found[at]:
                        boxes[source][at], found[at] = Extent(low, low + span - 1), span.const
                sizes[source] = found
        return sizes

    def _shared(self, cycles: float, tasks: int) -> tuple[float, bool]:
        """The time that these cycles of work take, and whether on all threads."""
        threads = self.spec.threads
        shared = cycles / tasks * (math.ceil(tasks / threads) + self.costs.group_straggler) + self.costs.fork
        return min((cycles, False), (shared, threads > 1))

    def _alone(self, stage: te.Stage, price: float) -> float:
        node = self.nodes[stage]
        moved = node.bytes() + sum(self.nodes[source].bytes() for source in node.sources)
        return self._shared(node.cycles + moved * price, 16 * self.spec.threads)[0]

    def _together(self, stages: Sequence[te.Stage], sizes: Sizes, tasks: int, far: float) -> tuple[float, bool]:
        nodes, spec = self.nodes, self.spec
        touches = [(stage, other) for stage in stages for other in {stage, *nodes[stage].sources}]
        used = {other for _, other in touches}
        near = byte_cycles(sum(nodes[stage].bytes(sizes[stage]) for stage in used), spec)
        cycles = (
            sum(nodes[s].cycles * nodes[s].bytes(sizes[s]) / nodes[s].bytes() + self.costs.stage_entry for s in stages)
            * tasks
        )
        cycles += sum(nodes[other].bytes(sizes[other]) for _, other in touches) * tasks * near
        for stage in used.difference(stages[1:]):
            node, box = nodes[stage], nodes[stage].bytes(sizes[stage])
            cut = max((at for at, n in enumerate(sizes[stage]) if n < node.shape[at]), default=0)
            cycles += (
                min(box * tasks, node.bytes()) * max(far - near, 0)
                + math.prod(sizes[stage][:cut]) * tasks * self.costs.group_run_start
            )
            is_reduced = any(
                other is stage and reader is not stage and nodes[reader].reduces for reader, other in touches
            )
            again = max(byte_cycles(node.bytes(), spec) - near, 0) + self.costs.reread_byte * (
                is_reduced and stage not in self.fixed
            )
            cycles += max(box * tasks - node.bytes(), 0) * again
        return self._shared(cycles, tasks)

    def _degree(self, stage: te.Stage) -> int:
        """How many of its extents are open, and typically more than 1."""
        pairs = zip(stage.op.output_shape(0), self.nodes[stage].shape)
        return sum(n > 1 and not isinstance(extent, ir.IntImm) for extent, n in pairs)

    def _divisors(self, host: te.Stage, axis: int) -> set[int]:
        """How many steps in a row of an axis read the same part of a source, as a group's channels do."""
        op: Any = host.op
        atoms = (atom for _, indices in self.nodes[host].reads for index in indices for atom in index.terms)
        return {atom.lower for atom in atoms if atom.variables == {op.axis[axis].var}}

    def _tilings(self, host: te.Stage) -> Iterator[dict[int, int]]:
        """One axis in tiles, and any others but the last a step at a time, as an open one that is typically 1 is."""
        shape, extents = self.nodes[host].shape, host.op.output_shape(0)
        idle = [at for at, n in enumerate(shape[:-1]) if n == 1 and not isinstance(extents[at], ir.IntImm)]
        axes = [at for at, extent in enumerate(shape) if extent > 1][:MAX_TILED_AXES]
        lanes = self.spec.machine.vector.lanes(self.nodes[host].item_bytes)
        for axis in axes:
            others = [at for at in axes if at < axis or axis < at < len(shape) - 1]
            wishes = sorted({*_tile_sizes(shape[axis]), *(n for n in self._divisors(host, axis) if n < shape[axis])})
            sizes = [size for size in wishes if axis < len(shape) - 1 or size % (2 * lanes) == 0]
            for outer in (own for n in range(len(others) + 1) for own in itertools.combinations(others, n)):
                yield from (dict(sorted({**dict.fromkeys((*idle, *outer), 1), axis: size}.items())) for size in sizes)

    def groups(self, host: te.Stage) -> list[Group]:
        """The ways to group the host that are worth trying, best first. One of them may be no group."""
        stages, nodes, spec = self._upstream(host), self.nodes, self.spec
        everything = sum(nodes[s].bytes() for s in {*stages, *(source for s in stages for source in nodes[s].sources)})
        far = byte_cycles(everything / spec.threads, spec, everything)
        alone = {stage: self._alone(stage, far) for stage in stages}
        for stage in (own for own in stages if self._degree(own) > self._degree(host)):
            alone[stage] += nodes[stage].bytes() * self.costs.outgrowing_byte
        found, boxes = [Group(sum(alone.values()))], dict[tuple[int, int], Sizes]()
        if len(stages) == 1:
            return found
        for tiles in self._tilings(host):
            boxes.update({cut: self._boxes(stages, *cut) for cut in tiles.items() if cut not in boxes})
            each = [boxes[cut] for cut in tiles.items()]
            sizes: Sizes = {stage: [min(ns) for ns in zip(*(own[stage] for own in each))] for stage in each[0]}
            tasks = math.prod(-(-nodes[host].shape[axis] // size) for axis, size in tiles.items())
            members, options = [host], []
            for stage in stages[1:]:
                overlap = nodes[stage].bytes(sizes[stage]) * tasks / nodes[stage].bytes()
                if self.readers[stage].issubset(members) and overlap <= min(MAX_OVERLAP, tasks - 0.25):
                    members.append(stage)
                    cycles, is_parallel = self._together(members, sizes, tasks, far)
                    cycles += sum(own for other, own in alone.items() if other not in members)
                    options.append(Group(cycles, tuple(members[1:]), tiles, tasks, is_parallel))
            found += sorted(options, key=lambda group: group.cycles)[:1]
        found.sort(key=lambda group: group.cycles)
        return [group for group in found if group.cycles <= REACH * found[0].cycles or not group.members]
