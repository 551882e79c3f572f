"""Questions about a function's blocks, for users."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle import ir
from treadle.analysis.access import block_realizes
from treadle.analysis.block_regions import with_inferred_regions
from treadle.arith.simplify import Simplifier
from treadle.ir.expr_text import PythonText
from treadle.ir.traverse import contains as contains_node


class _WithRanges(PythonText):
    def __init__(self, block: ir.Block) -> None:
        super().__init__()
        self.domains = {axis.var: axis.range for axis in block.iter_vars}

    def var_name(self, var: ir.Var) -> str:
        if (dom := self.domains.get(var)) is None:
            return var.name
        begin, end = map(PythonText().text, (dom.min, Simplifier().simplify(dom.min + dom.extent)))
        return f"{var.name}({begin}:{end})"


class BlockAccess(NamedTuple):
    """A region that a block touches. It prints with each iterator's range, as in `A[i(0:32)]`."""

    buffer: ir.Buffer
    region: tuple[ir.Range, ...]
    block: ir.Block

    def __repr__(self) -> str:
        return _WithRanges(self.block).text(ir.BufferRegion(self.buffer, self.region))


class BlockAccesses(NamedTuple):
    reads: list[BlockAccess]
    writes: list[BlockAccess]


def _roots(root: Any) -> list[Any]:
    return list(root.by_name.values()) if isinstance(root, ir.IRModule) else [root]


def blocks(root: ir.IRModule | ir.PrimFunc | ir.Stmt) -> list[ir.Block]:
    """All blocks in program order, apart from a function's root block."""
    found = []
    for part in _roots(root):
        body = part.body if isinstance(part, ir.PrimFunc) else part
        is_rooted = body is not part and type(body) is ir.BlockRealize and body.block.name_hint == "root"
        found += [realize.block for realize in block_realizes(body)[is_rooted:]]
    return found


def block_accesses(block: ir.Block | ir.BlockRealize) -> BlockAccesses:
    """What the block's body reads and writes, whatever it declares, each in order of first use."""
    own = with_inferred_regions(block.block if isinstance(block, ir.BlockRealize) else block)
    return BlockAccesses(
        *([BlockAccess(r.buffer, tuple(r.region), own) for r in side] for side in (own.reads, own.writes))
    )


def contains(root: ir.Node, *kinds: type) -> bool:
    """Whether a node of any one of these kinds occurs in a module, function, statement or expression."""
    return any(contains_node(part, *kinds) for part in _roots(root))
