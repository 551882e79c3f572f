"""Puts a barrier between two accesses by which one thread of a block could see, or undo, what another does.

    for k:                               for k:
      S[t] = A[k, t]               ->      barrier; S[t] = A[k, t]
      B[k, t] = S[63 - t]                  barrier; B[k, t] = S[63 - t]

Expects launches in their final order. Two accesses need one if either writes and different threads may touch the same
element. Each barrier stands as late as it can, so that it serves as many pairs as it can, and those that the function
has already are counted. Device memory is looked at only in a launch that had several loops over its threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from treadle import ir
from treadle.lowering.gpu import forms
from treadle.lowering.gpu.fetching import RINGS
from treadle.lowering.gpu.footprints import Access, Place, own_accesses
from treadle.lowering.gpu.launches import EXCHANGES
from treadle.lowering.options import Options


class _Run(NamedTuple):
    """Statements, with the accesses that may come before their first barrier and after their last."""

    stmt: ir.Stmt
    head: list[Access]
    tail: list[Access]
    #: Whether every way through has a barrier.
    is_closed: bool


_BARRIER = _Run(forms.BARRIER, [], [], True)


class _Placer:
    def __init__(self, watched: set[ir.Var]) -> None:
        self.watched = watched
        self.ordered: set[ir.Var] = set()

    def _clash(self, earlier: list[Access], later: list[Access]) -> bool:
        for writes, others in ((earlier, later), (later, earlier)):
            for write in (access for access in writes if access.is_write and access.pointer not in self.ordered):
                for other in (access for access in others if access.pointer is write.pointer):
                    meets = write.meets(other)
                    if meets or (meets is None and other is not write):  # a scatter does not order its own threads
                        return True
        return False

    def _joined(self, runs: Iterable[_Run]) -> _Run:
        stmts, head, tail, is_closed = [], list[Access](), list[Access](), False
        for run in runs:
            for part in (_BARRIER, run) if self._clash(tail, run.head) else (run,):
                stmts.append(part.stmt)
                head += [] if is_closed else part.head
                tail = [*([] if part.is_closed else tail), *part.tail]
                is_closed |= part.is_closed
        return _Run(ir.sequence(stmts), head, tail, is_closed)

    def _loop(self, loop: Any, test: _Run, place: Place) -> _Run:
        outer = self.ordered
        self.ordered = outer | set(getattr(loop, "annotations", {}).get(RINGS, ()))
        body = self._joined([test, *(self(*inner) for inner in place.inside(loop))])
        if self._clash(body.tail, body.head):
            body = self._joined([body, _BARRIER] if type(loop) is ir.While else [test, _BARRIER, body])
        self.ordered = outer
        runs = type(loop) is ir.For and isinstance(loop.extent, ir.IntImm) and loop.extent.value > 0
        return _Run(loop.replace(body=body.stmt), body.head, [*test.tail, *body.tail], body.is_closed and runs)

    def __call__(self, stmt: Any, place: Place) -> _Run:
        if forms.is_barrier(stmt):
            return _BARRIER
        own = [access for access in own_accesses(stmt, place) if access.pointer in self.watched]
        if not stmt.statements():
            return _Run(stmt, own, own, False)
        test = _Run(ir.NO_OP, own, own, False)
        if type(stmt) in (ir.For, ir.While):
            return self._loop(stmt, test, place)
        if type(stmt) is ir.SeqStmt:
            return self._joined(self(*inner) for inner in place.inside(stmt))
        cases = [self._joined([test, self(*inner)]) for inner in place.inside(stmt)]
        new = stmt.with_children([*forms.own_expressions(stmt), *(case.stmt for case in cases)])
        if type(stmt) is ir.IfThenElse and stmt.else_case is None:
            cases.append(test)
        head, tail = [x for case in cases for x in case.head], [x for case in cases for x in case.tail]
        return _Run(new, head, tail, all(case.is_closed for case in cases))


def _with_barriers(loops: list[ir.For], body: ir.Stmt) -> ir.Stmt:
    place, written = Place.of_launch(loops), forms.stored(body) | forms.handed_on(body)
    exchanges = EXCHANGES in loops[0].annotations
    watched = {var for var in written if forms.is_shared(var) or (exchanges and forms.is_global(var))}
    return _Placer(watched)(body, place).stmt if watched and math.prod(place.threads.values()) > 1 else body


def place_barriers(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    return forms.map_kernels(func, _with_barriers)
