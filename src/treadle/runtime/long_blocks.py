"""Cuts very long basic blocks of optimised LLVM text, since LLVM's back end is quadratic in a block's length.

    a: 3,000 instructions; br b        ->    a: 1,000; jump    cut.0: 1,000; jump    cut.1: 1,000; br b
    b: phi [ x, %a ]                         b: phi [ x, %cut.1 ]

The jump is an empty `asm goto`: it makes no code, and LLVM does not join the blocks again.
"""

from __future__ import annotations

import itertools
import re

#: Blocks of more instructions than the first are cut into pieces of the second.
LONG_BLOCK, PIECE = 2000, 500

_BODY = re.compile(r"^(define [^\n]*\{\n)(.*?)^\}", re.MULTILINE | re.DOTALL)
_LABEL = re.compile(r"^([-\w.$]+|\"[^\"]*\"):", re.MULTILINE)
_INCOMING = re.compile(r", %([-\w.$]+|\"[^\"]*\") \]")
#: Some instructions must stay at the top of their block, and a sum should stay with its product.
_MAY_START = re.compile(r"  (store |%\S+ = (?!phi |alloca |fadd |fsub ))")


def _cut_function(found: re.Match[str]) -> str:
    head, body = found.groups()
    parts, numbers = ["", *_LABEL.split(body)], itertools.count()
    #: The label of each block's last piece. The entry block may have no label of its own.
    ends: dict[str, str] = {}
    lines: list[str] = []
    for label, block in zip(parts[::2], parts[1::2]):
        own, length, ends[label] = block.split("\n"), 0, label
        own[0] = f"{label}:" if label else own[0]
        for line in own:
            if length >= PIECE and len(own) > LONG_BLOCK and _MAY_START.match(line):
                length, ends[label] = 0, f"long.cut.{next(numbers)}"
                lines += (f'  callbr void asm sideeffect "", ""() to label %{ends[label]} []', f"{ends[label]}:")
            lines.append(line)
            length += 1

    def renamed(incoming: re.Match[str]) -> str:
        return f", %{ends.get(incoming[1]) or ends[''] or incoming[1]} ]"

    return head + "\n".join(_INCOMING.sub(renamed, line) if " = phi " in line else line for line in lines) + "}"


def cut_long_blocks(text: str) -> str:
    return _BODY.sub(_cut_function, text)
