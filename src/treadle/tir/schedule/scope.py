"""The dependences among the blocks of one scope."""

from __future__ import annotations

import enum
from typing import NamedTuple

from treadle import ir
from treadle.ir.node import Object
from treadle.tir.schedule.sref import StmtSRef


class DepKind(enum.IntEnum):
    RAW = 0
    WAW = 1
    WAR = 2
    OPAQUE = 3


class Dependency(NamedTuple):
    src: StmtSRef
    dst: StmtSRef
    kind: DepKind

    def same_as(self, other: object) -> bool:
        return self is other


class BlockScope(Object):
    """Edges from each block to later ones that touch the same buffer, by their declared regions."""

    def __init__(self, root: StmtSRef) -> None:
        self.root, self.blocks = root, root.child_blocks()
        self.writers: dict[ir.Buffer, list[StmtSRef]] = {}
        self._by_src: dict[StmtSRef, list[Dependency]] = {}
        self._by_dst: dict[StmtSRef, list[Dependency]] = {}
        readers: dict[ir.Buffer, list[StmtSRef]] = {}
        for block in self.blocks:
            reads, writes = block.stmt.reads, block.stmt.writes
            for kind, regions, earlier in (
                (DepKind.RAW, reads, self.writers),
                (DepKind.WAW, writes, self.writers),
                (DepKind.WAR, writes, readers),
            ):
                for edge in (
                    Dependency(src, block, kind) for region in regions for src in earlier.get(region.buffer, ())
                ):
                    self._by_src.setdefault(edge.src, []).append(edge)
                    self._by_dst.setdefault(block, []).append(edge)
            for regions, table in ((reads, readers), (writes, self.writers)):
                for region in regions:
                    table.setdefault(region.buffer, []).append(block)

    def get_deps_by_src(self, block: StmtSRef) -> list[Dependency]:
        return list(self._by_src.get(block, ()))

    def get_deps_by_dst(self, block: StmtSRef) -> list[Dependency]:
        return list(self._by_dst.get(block, ()))

    def producers(self, block: StmtSRef) -> list[StmtSRef]:
        return [edge.src for edge in self.get_deps_by_dst(block) if edge.kind != DepKind.WAR]

    def consumers(self, block: StmtSRef) -> list[StmtSRef]:
        return [edge.dst for edge in self.get_deps_by_src(block) if edge.kind != DepKind.WAR]

    def is_sole_writer(self, block: StmtSRef) -> bool:
        return all(set(self.writers[region.buffer]) == {block} for region in block.stmt.writes)
