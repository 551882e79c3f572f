"""A model's run as a short program over int64 registers: it works out sizes, finds memory, and calls kernels.

`runner.ll` interprets it, and `model/export.py` prints it as C.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

#: The problem of the check that a cache is long enough.
NO_ROOM = "a cache has no room for this step"
_ONNX_NAMES = {"float32": "float", "float64": "double"}


class Op(enum.IntEnum):
    """An instruction is one of these and four numbers: `d`, `a`, `b`, `c`. Saved models hold these values."""

    #: d = a op b. Sums and products saturate, a quotient is rounded down, and a division by zero gives 0.
    ADD, SUB, MUL, DIV, MOD, MIN, MAX, LESS, EQUAL = range(9)
    #: d = b if a, else c.
    PICK = 9
    #: d = the address a, b bytes on.
    OFFSET = 10
    #: d = the address of the caller's array number `a`, counting the inputs and then the outputs.
    ARGUMENT = 11
    #: d = the int64 at the address a.
    READ = 12
    #: Unless a, stop with the check number `d`.
    CHECK = 13
    #: Let the slot d hold a bytes, keeping its first b.
    RESERVE = 14
    #: The slots d and a change places.
    SWAP = 15
    #: Copy b bytes from the address a to the address d.
    COPY = 16
    #: Unless a, go on at the instruction number `d`.
    JUMP = 17
    #: Make the call number `d`.
    CALL = 18
    #: All sizes that depend on no data are known and checked. A run that only asks for those ends here.
    SIZED = 19
    END = 20


#: The registers before this one are the runner's. A slot is a block of memory, and takes this many from its address on.
FIRST_REGISTER, SLOT_REGISTERS = 12, 4


class Port(NamedTuple):
    """An input or an output. An open extent is its name, or None if it has none."""

    name: str
    dtype: str
    shape: tuple[Any, ...]

    @property
    def type(self) -> str:
        """As ONNX Runtime spells it."""
        return f"tensor({_ONNX_NAMES.get(self.dtype, self.dtype.replace('_', ''))})"

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


class Call(NamedTuple):
    """A kernel takes its constants, and then these registers."""

    kernel: int
    arrays: Sequence[int]
    #: Its scalar arguments, and then its extents.
    sizes: Sequence[int]
    label: str
    #: By the name of each stage that indexes by data, how to speak of such an index.
    lookups: Mapping[str, str]


class Check(NamedTuple):
    problem: str
    #: Whether a valid call may fail it, so that the model should be compiled for that call.
    is_guess: bool
    #: The registers of the sizes that it depends on, by their names.
    sizes: Mapping[str, int]


class Plan(NamedTuple):
    #: What each starts as.
    registers: Sequence[int]
    code: Sequence[Sequence[int]]
    calls: Sequence[Call]
    checks: Sequence[Check]
    slots: Sequence[int]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    #: The registers of the extents of each input, and then of each output.
    extents: Sequence[Sequence[int]]
    #: For each output whose shape depends on data, the slot that it is left in. The caller provides the others.
    held: Sequence[int | None]
    #: The registers that random numbers are drawn from, and the typical value of each open extent's.
    entropy: Mapping[str, int]
    typical: Sequence[Sequence[int]]

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> Plan:
        """From one that has been through JSON."""
        ports = {side: [Port(n, dtype, tuple(s)) for n, dtype, s in data[side]] for side in ("inputs", "outputs")}
        calls, checks = [Call(*own) for own in data["calls"]], [Check(*own) for own in data["checks"]]
        return Plan(**{**data, **ports, "calls": calls, "checks": checks})
