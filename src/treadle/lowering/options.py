"""What a lowering pass may be told."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from treadle import ir
from treadle.ir import transform
from treadle.ir.op_rules import Rule
from treadle.target.gpu import Gpu
from treadle.target.machine import Machine


@dataclass(frozen=True)
class Options:
    #: The CPU to lower for. None gives the classic view, which leaves out the target's passes.
    machine: Machine | None = None
    #: The GPU to lower for. `machine` is then its host.
    gpu: Gpu | None = None
    #: In the classic view, keep each loop whole and its guards marked `likely`.
    simple_mode: bool = False
    #: Check at run time the indices that cannot be proved in range.
    check_bounds: bool = False
    #: Leave vectorised loops serial, for a back end that has no vectors.
    scalar: bool = False
    #: For C: no vector is wider than a register, and the maths functions of scalars stay calls of its library.
    for_c: bool = False
    #: The module's functions that this one may call, lowered already.
    callees: Mapping[str, ir.PrimFunc] = field(default_factory=dict)
    #: If false, vectorised loops are made serial.
    vectorize: bool = True
    #: If false, the function's own assertions are left out for a target.
    asserts: bool = True
    #: Which loops to unroll unasked, and whether the classic view writes unrolled loops out.
    unroll: transform.UnrollLoopConfig = field(default_factory=transform.UnrollLoopConfig)
    #: In the classic view, cut the tail off loops of constant extent too.
    cut_constant_loops: bool = False
    #: Users' passes, each with its phase.
    passes: Sequence[tuple[int, transform.Pass]] = ()
    #: Users' rules for lowering each operator, in the order to try them.
    rules: Mapping[str, Sequence[Rule]] = field(default_factory=dict)


Pass = Callable[[ir.PrimFunc, Options], ir.PrimFunc]
