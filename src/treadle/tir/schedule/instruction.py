"""Handles, and the record of one call on a schedule."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir.expr_text import PythonText
from treadle.ir.node import Object


class BlockRV(Object):
    """A handle on a block, which follows it through the schedule's steps."""


class LoopRV(Object):
    """A handle on a loop, which follows it through the schedule's steps."""


ExprRV = ir.Expr


class Source(str):
    """An attribute that prints as the Python that it is, and is stored as text."""


@dataclass(frozen=True, eq=False)
class InstructionKind(Object):
    """A method of `Schedule`.

    `inputs` and `attrs` name its parameters. A last input that ends in `[]` is a list spread over the
    remaining inputs; one that begins with `*` is passed by position, as many times as it takes. `options`
    name further attributes, which are recorded only where they are not the default.
    """

    name: str
    method: str
    inputs: tuple[str, ...]
    attrs: tuple[str, ...]
    gives_list: bool
    options: tuple[str, ...] = ()

    @property
    def is_pure(self) -> bool:
        return self.name.startswith(("Sample", "Get"))

    @staticmethod
    def get(name: str) -> InstructionKind:
        if not isinstance(name, str) or name not in _KINDS:
            raise ArgumentError(f"unknown instruction {name!r}; the instructions are {', '.join(_KINDS)}")
        return _KINDS[name]

    def stored(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs as plain values. Only an annotation's type is part of its meaning."""
        return typed(inputs) if "ann_val" in self.inputs else plain(inputs)

    def arguments(self, inputs: Sequence[Any], attrs: Sequence[Any], decision: Any) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of the call."""
        last = self.inputs[-1] if self.inputs else ""
        fixed = len(self.inputs) - (last.startswith("*") or last.endswith("[]"))
        spare = len(attrs) - len(self.attrs)
        if not 0 <= spare <= len(self.options) or len(inputs) < fixed or (len(inputs) > fixed == len(self.inputs)):
            raise ArgumentError(f"{self.name} takes the inputs {self.inputs} and the attributes {self.attrs}")
        keywords = dict(zip(self.inputs[:fixed], inputs))
        if last.endswith("[]") and len(inputs) > fixed:
            keywords[last[:-2]] = list(inputs[fixed:])
        keywords.update(zip((*self.attrs, *self.options), attrs))
        return list(inputs[fixed:]) * last.startswith("*"), keywords | (
            {} if decision is None else {"decision": decision}
        )


def _kind(
    method: str, inputs: str = "", attrs: str = "", gives_list: bool = False, options: str = ""
) -> tuple[str, InstructionKind]:
    name = {"rfactor": "RFactor", "reindex": "ReIndex"}.get(method, method.title().replace("_", ""))
    return name, InstructionKind(
        name, method, tuple(inputs.split()), tuple(attrs.split()), gives_list, tuple(options.split())
    )


_KINDS = dict(
    [
        _kind("sample_categorical", "", "candidates probs"),
        _kind("sample_perfect_tile", "loop", "n max_innermost_factor", gives_list=True),
        _kind("sample_compute_location", "block"),
        _kind("get_block", "", "name func_name"),
        *(_kind(method, "block", gives_list=True) for method in ("get_loops", "get_producers", "get_consumers")),
        _kind("get_child_blocks", "*block_or_loop", gives_list=True),
        _kind("split", "loop factors[]", gives_list=True, options="preserve_unit_iters"),
        _kind("fuse", "*loops", options="preserve_unit_iters"),
        _kind("reorder", "*loops"),
        _kind("add_unit_loop", "block_or_loop"),
        *(_kind(method, "loop") for method in ("parallel", "vectorize", "unroll")),
        _kind("bind", "loop", "thread_axis"),
        *(
            _kind(f"cache_{side}", "block consumer_blocks[]", f"{side}_buffer_index storage_scope")
            for side in ("read", "write")
        ),
        *(
            _kind(method, "block loop", "preserve_unit_loops", options="index")
            for method in ("compute_at", "reverse_compute_at")
        ),
        *(_kind(method, "block") for method in ("compute_inline", "reverse_compute_inline")),
        _kind("decompose_reduction", "block loop"),
        _kind("rfactor", "loop", "factor_axis"),
        _kind("storage_align", "block", "buffer_index axis factor offset"),
        _kind("set_scope", "block", "buffer_index storage_scope"),
        _kind("annotate", "block_or_loop ann_val", "ann_key"),
        _kind("unannotate", "block_or_loop", "ann_key"),
        _kind("blockize", "target", "preserve_unit_iters"),
        _kind("tensorize", "block_or_loop", "tensor_intrin preserve_unit_iters"),
        _kind("transform_layout", "block", "buffer index_map pad_value"),
        _kind("reindex", "block", "buffer"),
        _kind("pad_einsum", "block", "padding"),
        _kind("enter_postproc"),
    ]
)

Namer = Callable[[Any], str]


class _Arithmetic(PythonText):
    def __init__(self, name_of: Namer) -> None:
        super().__init__()
        self.name_of = name_of

    def var_name(self, var: ir.Var) -> str:
        return self.name_of(var)


def plain(value: Any) -> Any:
    """A value with constants as Python numbers, flags as 0 or 1, and sequences as lists."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    value = value.value if isinstance(value, ir.IntImm | ir.FloatImm | ir.StringImm) else value
    return int(value) if isinstance(value, bool) else str(value) if isinstance(value, Source) else value


def typed(value: Any) -> Any:
    """An input with each constant as the Python value that stands for it, or else as text that keeps its type."""
    if isinstance(value, list | tuple):
        return list(map(typed, value))
    value = ir.const(value) if isinstance(value, np.generic) else value
    if not isinstance(value, ir.IntImm | ir.FloatImm):
        return value.value if isinstance(value, ir.StringImm) else value
    number = bool(value.value) if value.dtype == "bool" else value.value
    if ir.const(number).dtype == value.dtype:
        return number
    return Source(f"tir.const({spell_input(number, str)}, {json.dumps(value.dtype)})")


def spell_input(value: Any, name_of: Namer) -> str:
    if isinstance(value, list):
        return f"[{', '.join(spell_input(item, name_of) for item in value)}]"
    return repr(value) if isinstance(value, bool | float) and math.isfinite(value) else spell(value, name_of)


def spell(value: Any, name_of: Namer) -> str:
    """An argument as Python source."""
    if isinstance(value, Source):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(spell(item, name_of) for item in value)}]"
    value = plain(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, BlockRV | LoopRV | ir.Expr):
        return _Arithmetic(name_of).text(value) if isinstance(value, ir.Expr) else name_of(value)
    return json.dumps(value) if isinstance(value, str) else f"{value:.17g}" if isinstance(value, float) else repr(value)


@dataclass(eq=False, repr=False)
class Instruction(Object):
    kind: InstructionKind
    inputs: Sequence[Any]
    attrs: Sequence[Any]
    outputs: Sequence[Any]

    def as_python(self, name_of: Namer, decision: Any = None) -> str:
        inputs = [Source(spell_input(x, name_of)) for x in self.kind.stored(self.inputs)]
        positional, keywords = self.kind.arguments(inputs, self.attrs, decision)
        listed = [
            *(spell(x, name_of) for x in positional),
            *(f"{key}={spell(x, name_of)}" for key, x in keywords.items()),
        ]
        names = ", ".join(map(name_of, self.outputs)) + "," * (self.kind.gives_list and len(self.outputs) == 1)
        return f"{names}{' = ' * bool(names)}sch.{self.kind.method}({', '.join(listed)})"

    def __repr__(self) -> str:
        return self.as_python(lambda _: "_")
