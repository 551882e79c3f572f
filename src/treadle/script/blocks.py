"""What the statements inside `with T.block():` declare, gathered until the block is complete."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.block_regions import get_block_access_region
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError
from treadle.ir.dtype import info
from treadle.ir.printer import brief


class Incomplete(Exception):
    """A mistake that only shows once a block is whole. It is reported at the function's `def`."""


def as_region(value: Any) -> ir.BufferRegion:
    if isinstance(value, ir.BufferLoad):
        return ir.BufferRegion.point(value.buffer, value.indices)
    if not isinstance(value, ir.BufferRegion):
        raise ArgumentError(f"expected a region such as A[i, 0:4], got {value!r}")
    return value


def _with_string_nodes(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_string_nodes, value))
    return ir.StringImm(value) if isinstance(value, str) else value


def check_match(buffer: ir.Buffer, source: ir.BufferRegion) -> None:
    """Raise unless `buffer` can be another name for `source`."""
    context, spare = Simplifier(), len(source.region) - len(buffer.shape)
    if (buffer.dtype, buffer.scope()) != (source.buffer.dtype, source.buffer.scope()):
        raise ArgumentError(
            f"{buffer.name} is {buffer.dtype} in {buffer.scope()} memory, "
            f"but its source is {source.buffer.dtype} in {source.buffer.scope()} memory"
        )
    shape = [*[ir.ONE] * spare, *buffer.shape]
    if spare < 0 or not all(
        isinstance(e, ir.Var) or context.equal(e, dom.extent) for e, dom in zip(shape, source.region)
    ):
        extents = ", ".join(brief(dom.extent) for dom in source.region)
        raise ArgumentError(
            f"{buffer.name} has the shape [{', '.join(map(brief, buffer.shape))}], but its source [{extents}]"
        )


class BlockFrame:
    def __init__(self, name: str) -> None:
        self.name = name
        self.axes: list[ir.IterVar] = []
        self.values: list[ir.Expr] = []
        self.allocated: list[ir.Buffer] = []
        self.matched: list[ir.MatchBufferRegion] = []
        #: What may be said once: "reads", "writes", "where", "block_attr" and "init".
        self.said: dict[str, Any] = {}

    def say(self, what: str, value: Any) -> None:
        if what in self.said:
            raise ArgumentError(f"block {self.name!r} has a T.{what} already")
        self.said[what] = value

    def regions(self, what: str, *args: Any) -> None:
        self.say(what, [as_region(item) for arg in args for item in (arg if isinstance(arg, tuple | list) else [arg])])

    def where(self, predicate: Any) -> None:
        self.say("where", ir.as_expr(predicate))
        if self.said["where"].dtype != "bool":
            raise ArgumentError(f"T.where needs a bool, got {self.said['where'].dtype}")

    def attributes(self, attrs: Mapping[str, Any]) -> None:
        self.say("block_attr", {key: _with_string_nodes(value) for key, value in attrs.items()})

    def add_axis(self, name: str, kind: int, dom: ir.Range, value: ir.Expr) -> ir.Var:
        if any(axis.var.name == name for axis in self.axes):
            raise ArgumentError(f"block {self.name!r} has an iterator {name} already")
        self.axes.append(ir.IterVar(dom, ir.Var(name, dom.extent.dtype), kind))
        self.values.append(value)
        return self.axes[-1].var

    def finish(self, body: ir.Stmt, buffers: Sequence[ir.Buffer]) -> ir.BlockRealize:
        """The block, with the regions that it left out inferred."""
        said = self.said
        for axis, value in zip(self.axes, self.values):
            if not info(value.dtype).is_integer:
                raise Incomplete(f"in block {self.name!r}, {axis.var.name} is bound to a {value.dtype}, not an integer")
        block = ir.Block(
            self.axes,
            (),
            (),
            self.name,
            body,
            said.get("init"),
            self.allocated,
            self.matched,
            said.get("block_attr", {}),
        )
        if "reads" not in said or "writes" not in said:
            reads, writes, opaque = get_block_access_region(block, {buffer.data: buffer for buffer in buffers})
            if opaque:
                raise Incomplete(
                    f"block {self.name!r} uses the pointer of {opaque[0].buffer.name}, so its regions cannot be "
                    "inferred; declare them with T.reads and T.writes"
                )
            said = {"reads": reads, "writes": writes, **said}
        return ir.BlockRealize(
            self.values, said.get("where", ir.TRUE), block.replace(reads=said["reads"], writes=said["writes"])
        )
