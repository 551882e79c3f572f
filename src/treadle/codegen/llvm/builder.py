"""The text of one LLVM function, built from nested regions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from treadle.ir.dtype import info, round_float

_FLOATS = {16: "half", 32: "float", 64: "double"}


@functools.cache
def type_of(dtype: str) -> str:
    kind = info(dtype)
    scalar = "ptr" if kind.kind == "handle" else _FLOATS[kind.bits] if kind.kind == "float" else f"i{kind.bits}"
    return scalar if kind.lanes == 1 else f"<{kind.lanes} x {scalar}>"


def suffix_of(dtype: str) -> str:
    """A type as it appears in the name of an overloaded intrinsic."""
    kind = info(dtype)
    return f"v{kind.lanes}" * (kind.lanes > 1) + f"{'f' if kind.kind == 'float' else 'i'}{kind.bits}"


def literal(value: float, dtype: str) -> str:
    kind = info(dtype)
    if kind.lanes > 1:
        return f"splat ({type_of(kind.scalar)} {literal(value, kind.scalar)})"
    if not kind.is_float:
        return str(int(value))
    rounded = round_float(value, dtype)
    if kind.kind == "bfloat":  # which is held as its bits
        return str(int.from_bytes(struct.pack(">f", rounded)[:2]))
    return "0xH" + struct.pack(">e", rounded).hex() if kind.bits == 16 else "0x" + struct.pack(">d", rounded).hex()


def quoted(text: str) -> str:
    """A string, with every unusual byte escaped."""
    return '"' + "".join(chr(b) if re.match(r"[\w.]", chr(b), re.ASCII) else f"\\{b:02X}" for b in text.encode()) + '"'


def symbol(name: str) -> str:
    """A global's name."""
    return "@" + quoted(name)


@dataclass
class _Region:
    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)


class Builder:
    """Pure instructions are made once and placed as far out as their operands allow."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self._regions = [_Region()]
        self._depth_of: dict[str, int] = {}
        self._numbers = itertools.count()
        self.allocas: list[str] = []

    def name(self, hint: str = "t") -> str:
        """A new value, defined in the current region."""
        made = f"%{re.sub(r'[^A-Za-z_]', '_', hint[:24])}.{next(self._numbers)}"
        self._depth_of[made] = len(self._regions) - 1
        return made

    def label(self, hint: str) -> str:
        return f"{hint}.{next(self._numbers)}"

    @property
    def lines(self) -> list[str]:
        """The current region, so far."""
        return self._regions[-1].lines

    def do(self, *lines: str) -> None:
        self._regions[-1].lines.extend(lines)

    def value(self, text: str) -> str:
        """An instruction that must stay where it is."""
        made = self.name()
        self.do(f"{made} = {text}")
        return made

    def pure(self, text: str, *operands: str) -> str:
        """An instruction with no effect, which cannot trap. With no operands listed, it is not moved."""
        depth = max((self._depth_of.get(x, 0) for x in operands), default=len(self._regions) - 1)
        region = self._regions[depth]
        if text not in region.known:
            made = region.known[text] = f"%t.{next(self._numbers)}"
            self._depth_of[made] = depth
            region.lines.append(f"{made} = {text}")
        return region.known[text]

    def alloca(self, kind: str, hint: str) -> str:
        made = self.name(hint)
        self._depth_of[made] = 0
        # The marker keeps LLVM 22's SROA from merging vector stores as a tree, which may use a value before it is made.
        marker = self.declared("void", "llvm.lifetime.start.p0", ("ptr", made))
        self.allocas += (f"{made} = alloca {kind}, align 64", marker)
        return made

    def declared(self, result: str, name: str, *args: tuple[str, str]) -> str:
        """The text of a call to a function outside the module. `args` are (type, value) pairs."""
        types = ", ".join(kind.split(" align")[0] for kind, _ in args)
        self.declarations.setdefault(name, f"declare {result} {symbol(name)}({types})")
        return f"call {result} {symbol(name)}({', '.join(f'{kind} {value}' for kind, value in args)})"

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        """Code that may not run, or may run often. It must open with the branch into it."""
        self._regions.append(_Region())
        yield
        lines = self._regions.pop().lines
        self.lines.extend(lines)

    def finish(self, header: str) -> str:
        lines = (*self.allocas, *self._regions[0].lines)
        return "\n".join((f"{header} {{", *(line if line.endswith(":") else f"  {line}" for line in lines), "}"))
