"""The accesses that a statement makes, each with the loops and conditions around it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.region import guarded_loads, interval_of, narrowed, sweep
from treadle.arith.interval import OPEN, Interval
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import INDEX_TYPES, info
from treadle.ir.op import conjunction, maximum, minimum
from treadle.ir.traverse import is_pure, pre_order, rebuilt, statements, substitute, variables


class Place(NamedTuple):
    """Where a statement stands: inside which loops and conditions, and with what bound to which names."""

    loops: tuple[ir.For, ...] = ()
    conditions: tuple[ir.Expr, ...] = ()
    values: Mapping[ir.Var, ir.Expr] = {}
    aliases: Mapping[ir.Buffer, ir.BufferRegion] = {}
    #: The innermost block, and whether this is its `init`.
    realize: ir.BlockRealize | None = None
    in_init: bool = False
    #: For each `init` around, an outer block's too: the variables in whose first step alone it runs.
    inits: tuple[set[ir.Var], ...] = ()

    def resolved(self, x: Any) -> Any:
        if type(x) is ir.Range:  # by far the most common, and its parts are mostly leaves
            return rebuilt(x, [substitute(part, self.values) for part in x.children()])
        return substitute(x, self.values)

    def under(self, *conditions: ir.Expr) -> Place:
        known = (self.resolved(condition) for condition in conditions if not ir.is_const(condition, 1))
        return self._replace(conditions=(*self.conditions, *known))

    def inside(self, realize: ir.BlockRealize) -> Place:
        values = {**self.values, **{var: self.resolved(v).astype(var.dtype) for var, v in realize.bindings.items()}}
        return self.under(realize.predicate)._replace(values=values, realize=realize, in_init=False)

    def reduction_loops(self) -> set[ir.Var]:
        """The variables that feed the reduce iterators of the block, if it has an init."""
        axes = self.realize.block.iter_vars if self.realize and self.realize.block.init else ()
        return variables(*(self.values[axis.var] for axis in axes if axis.iter_type == axis.CommReduce))

    def initialising(self) -> Place:
        return self._replace(in_init=True, inits=(*self.inits, self.reduction_loops()))

    def aliasing(self, block: ir.Block) -> Place:
        return self._replace(
            aliases={**self.aliases, **{m.buffer: self.resolved(m.source) for m in block.match_buffers}}
        )


class Access(NamedTuple):
    """A region in terms of the loops of its place. It is None where a buffer's pointer is used."""

    buffer: ir.Buffer | ir.Var
    region: Sequence[ir.Range] | None
    is_write: bool
    place: Place
    #: Whether the lanes of a vector may skip elements of the region.
    has_gaps: bool = False

    def ranges(self, context: Simplifier, fixed: int) -> dict[ir.Var, Interval]:
        """The ranges of all but the first `fixed` loops."""
        return {
            loop.loop_var: interval_of(context, self.place.resolved(loop.range)) for loop in self.place.loops[fixed:]
        }

    def touched(self, context: Simplifier, fixed: int = 0) -> list[Interval]:
        """The interval of each dimension, while all but the first `fixed` loops run."""
        facts = context.constraints(conjunction(self.place.conditions))
        ranges = self.ranges(context, fixed)
        # A loop of one step may have left an index and stayed in the condition that bounds it.
        units = {var: low for var, (low, high) in ranges.items() if facts and low and high and low.key == high.key}
        facts += [context.substitute(fact, units) for fact in facts if not fact.variables.isdisjoint(units)]
        narrow, found = narrowed(context, ranges, facts), []
        for dom in self.region or ():
            first = context.linear(dom.min)
            low, high = sweep(context, first, narrow, facts)
            if not ir.is_const(dom.extent, 1):
                high = sweep(context, first + context.linear(dom.extent) - 1, narrow, facts).high
            found.append(Interval(low, high) if is_pure(dom) else OPEN)
        return found


def _access(place: Place, region: ir.BufferRegion, is_write: bool) -> Access:
    """The access, counted against the buffer behind any aliases."""
    buffer, ranges = region.buffer, [place.resolved(dom) for dom in region.region]
    while buffer in place.aliases:
        source = place.aliases[buffer]
        spare = len(source.region) - len(ranges)
        shifted = (dom.replace(min=outer.min + dom.min) for outer, dom in zip(source.region[spare:], ranges))
        buffer, ranges = source.buffer, [*source.region[:spare], *shifted]
    return Access(buffer, ranges, is_write, place)


def _lanes_of(index: ir.Expr) -> ir.Range:
    """The range that holds all lanes of an index. A ramp may run backwards."""
    if type(index) is not ir.Ramp:
        return ir.Range.from_min_extent(index, 1)
    reach = index.stride * (index.lanes - 1)
    below, above = minimum(reach, 0), maximum(reach, 0)
    return ir.Range.from_min_extent(index.base + below, above - below + 1)


def _element(place: Place, item: Any, is_write: bool) -> Access:
    vectors = (index for index in item.indices if info(index.dtype).lanes > 1)
    is_dense = all(type(x) is ir.Ramp and any(ir.is_const(x.stride, step) for step in (1, -1)) for x in vectors)
    region = ir.BufferRegion(item.buffer, list(map(_lanes_of, item.indices)))
    return _access(place, region, is_write)._replace(has_gaps=not is_dense)


def _pointer(place: Place, var: ir.Var) -> Access:
    for alias in place.aliases:
        if alias.data is var:
            return _access(place, ir.BufferRegion.whole(alias), True)._replace(region=None)
    return Access(var, None, True, place)


def _in_expression(x: ir.Expr, place: Place) -> Iterator[Access]:
    for load, conditions in guarded_loads(x):
        if type(load) is ir.BufferLoad:
            yield _element(place.under(*conditions), load, False)
    pointers = (getattr(part, "buffer_var", part) for part in pre_order(x))
    yield from (_pointer(place, var) for var in pointers if isinstance(var, ir.Var) and var.dtype == "handle")


def declared_accesses(realize: ir.BlockRealize, place: Place) -> list[Access]:
    inside, block = place.inside(realize), realize.block
    return [
        _access(inside, region, is_write)
        for is_write in (False, True)
        for region in (block.reads, block.writes)[is_write]
    ]


def places(root: ir.Stmt, start: Place, into_blocks: bool) -> Iterator[tuple[Any, Place]]:
    """Each statement with its place, in the order of execution."""
    todo: list[tuple[Any, Place]] = [(root, start)]
    while todo:
        stmt, place = todo.pop()
        yield stmt, place
        below = [(child, place) for child in stmt.children() if isinstance(child, ir.Stmt)]
        if isinstance(stmt, ir.BlockRealize):
            below = [(stmt.block, place.inside(stmt))] * into_blocks
        elif isinstance(stmt, ir.Block):
            place = place.aliasing(stmt)
            below = [*([(stmt.init, place.initialising())] if stmt.init else ()), (stmt.body, place)]
        elif isinstance(stmt, ir.For):
            below = [(stmt.body, place._replace(loops=(*place.loops, stmt)))]
        elif isinstance(stmt, ir.IfThenElse):
            below = [
                (arm, place.under(test))
                for (arm, _), test in zip(below, (stmt.condition, ir.Not(stmt.condition.astype("bool"))))
            ]
        elif isinstance(stmt, ir.While):
            below = [(stmt.body, place.under(ir.Call("bool", "tir.call_extern", ["repeats"])))]
        elif isinstance(stmt, ir.LetStmt) and stmt.var.dtype in INDEX_TYPES:
            below = [(stmt.body, place._replace(values={**place.values, stmt.var: place.resolved(stmt.value)}))]
        todo.extend(reversed(below))


def accesses(root: ir.Stmt, into_blocks: bool, start: Place = Place()) -> Iterator[Access]:  # noqa: B008
    """What `root` touches, in order. Blocks below it are entered, or else give their declared regions."""
    for stmt, place in places(root, start, into_blocks):
        for child in stmt.children():
            if isinstance(child, ir.Expr):
                yield from _in_expression(child, place)
        if isinstance(stmt, ir.BufferStore):
            yield _element(place, stmt, True)
        elif isinstance(stmt, ir.Store):
            yield _pointer(place, stmt.buffer_var)
        elif isinstance(stmt, ir.BlockRealize) and not into_blocks:
            yield from declared_accesses(stmt, place)


def block_realizes(root: ir.Stmt) -> list[ir.BlockRealize]:
    return [stmt for stmt in statements(root) if type(stmt) is ir.BlockRealize]
