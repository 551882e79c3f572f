"""The accesses that a statement makes, and from them the regions that a block reads and writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.region import guarded_loads, interval_of, narrowed, sweep
from treadle.arith.interval import OPEN, Interval, hull
from treadle.arith.simplify import Simplifier
from treadle.ir.dtype import INDEX_TYPES, info
from treadle.ir.op import conjunction, maximum, minimum
from treadle.ir.structural import expr_deep_equal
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
            below = [*([(stmt.init, place._replace(in_init=True))] if stmt.init else ()), (stmt.body, place)]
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


def _hull_region(context: Simplifier, buffer: ir.Buffer, found: Sequence[Access]) -> ir.BufferRegion:
    ranges: list[ir.Range] = []
    moving = {loop.loop_var for access in found for loop in access.place.loops}
    touched = None
    for at, extent in enumerate(buffer.shape):
        first, *others = (access.region[at] for access in found if access.region is not None)
        if (
            is_pure(first)
            and moving.isdisjoint(variables(first))
            and all(expr_deep_equal(first, other) for other in others)
        ):
            ranges.append(first)
            continue
        touched = touched or [access.touched(context) for access in found]
        low, high = hull(context, (intervals[at] for intervals in touched))
        if low is None or high is None:
            ranges.append(ir.Range(extent))
        else:
            ranges.append(ir.Range.from_min_extent(low.to_expr(extent.dtype), (high - low + 1).to_expr(extent.dtype)))
    return ir.BufferRegion(buffer, ranges)


def get_block_access_region(block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer]) -> list[list[ir.BufferRegion]]:
    """The block's reads, writes and opaque accesses: one box for each buffer, in order of first access.

    Only the buffers of `buffer_var_map`, which is keyed by their data pointers, count.
    """
    context, groups = Simplifier(expand=False), list[dict[ir.Buffer, list[Access]]](({}, {}, {}))
    for access in accesses(block, into_blocks=False):
        buffer = buffer_var_map.get(access.buffer if isinstance(access.buffer, ir.Var) else access.buffer.data)
        if buffer is not None and buffer not in block.alloc_buffers:
            groups[2 if access.region is None else access.is_write].setdefault(buffer, []).append(access)
    reads, writes = ([_hull_region(context, *entry) for entry in group.items()] for group in groups[:2])
    return [reads, writes, list(map(ir.BufferRegion.whole, groups[2]))]


def get_block_read_write_region(
    block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer]
) -> list[list[ir.BufferRegion]]:
    """The block's reads and writes. A buffer with an opaque access comes last, whole, in both."""
    reads, writes, opaque = get_block_access_region(block, buffer_var_map)
    hidden = {region.buffer for region in opaque}
    return [[*(region for region in regions if region.buffer not in hidden), *opaque] for regions in (reads, writes)]


def visible_buffers(root: ir.Node) -> dict[ir.Var, ir.Buffer]:
    """Every buffer that `root` names, by its data pointer."""
    named = (getattr(item, "buffer", None) for item in pre_order(root))
    return {buffer.data: buffer for buffer in named if buffer is not None}


def declares_its_points(block: ir.Block) -> bool:
    """A quick way to see that inference would change nothing: one store, and each buffer read at one point."""
    if type(block.body) is not ir.BufferStore or block.init is not None or block.match_buffers:
        return False
    parts = list(pre_order(block.body))
    touched: list[Any] = [*(part for part in parts if type(part) is ir.BufferLoad), block.body]
    declared = [*block.reads, *block.writes]
    if not len({region.buffer for region in block.reads}) + 1 == len(block.reads) + 1 == len(declared) == len(touched):
        return False
    if any(type(part) is ir.Load or getattr(part, "dtype", "") == "handle" for part in parts):
        return False
    return all(
        region.buffer is access.buffer
        and all(
            dom.min is at and type(at) is ir.Var and ir.is_const(dom.extent, 1)
            for dom, at in zip(region.region, access.indices)
        )
        for region, access in zip(declared, touched)
    )


def with_inferred_regions(block: ir.Block, buffer_var_map: Mapping[ir.Var, ir.Buffer] | None = None) -> ir.Block:
    reads, writes = get_block_read_write_region(
        block, visible_buffers(block) if buffer_var_map is None else buffer_var_map
    )
    return block.replace(reads=reads, writes=writes)


def block_realizes(root: ir.Stmt) -> list[ir.BlockRealize]:
    return [stmt for stmt in statements(root) if type(stmt) is ir.BlockRealize]
