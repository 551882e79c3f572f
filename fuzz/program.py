"""A computation as plain data, which prints as a Python function of the modules `te` and `tir`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

#: A number, or the text of an expression of size variables.
Extent = int | str


class Term(NamedTuple):
    """An expression: text with a `{}` for each part."""

    text: str
    dtype: str
    parts: tuple[Term, ...] = ()

    def __str__(self) -> str:
        return self.text.format(*self.parts)


class Axis(NamedTuple):
    name: str
    extent: Extent
    start: int = 0


def _tuple(items: list[Any]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


@dataclass(frozen=True)
class Definition:
    """A placeholder if it has no body, and else a `te.compute` with one tensor for each name."""

    names: tuple[str, ...]
    dtypes: tuple[str, ...]
    axes: tuple[Axis, ...]
    body: tuple[Term, ...] = ()
    reducer: str = ""
    reduce_axes: tuple[Axis, ...] = ()
    where: Term | None = None
    #: If there is one, this is a scan: it gives the first `lag` steps, and `body` the rest, from `NAME_state`.
    start: Term | None = None
    lag: int = 0

    def lines(self) -> list[str]:
        name, shape = self.names[0], _tuple([axis.extent for axis in self.axes])
        if not self.body:
            return [f'{name} = te.placeholder({shape}, "{self.dtypes[0]}", "{name}")']
        lines = [
            f'{k} = te.reduce_axis(({start}, {f"{extent} + {start}" if start else extent}), "{k}")'
            for k, extent, start in self.reduce_axes
        ]
        body = str(self.body[0]) if len(self.body) == 1 else _tuple(list(self.body))
        if self.reducer:
            where = f", where={self.where}" if self.where else ""
            body = f"{self.reducer}({body}, axis=[{', '.join(axis.name for axis in self.reduce_axes)}]{where})"
        head = f"lambda {', '.join(axis.name for axis in self.axes)}".strip()
        if self.start:
            first = _tuple([self.lag, *(axis.extent for axis in self.axes[1:])])
            return [
                f'{name}_state = te.placeholder({shape}, "{self.dtypes[0]}", "{name}_state")',
                f'{name}_init = te.compute({first}, {head}: {self.start}, "{name}_init")',
                f'{name}_update = te.compute({shape}, {head}: {body}, "{name}_update")',
                f'{name} = te.scan({name}_init, {name}_update, {name}_state, name="{name}")',
            ]
        return [*lines, f'{", ".join(self.names)} = te.compute({shape}, {head}: {body}, "{name}")']


@dataclass(frozen=True)
class Program:
    inputs: tuple[Definition, ...] = ()
    stages: tuple[Definition, ...] = ()
    outputs: tuple[str, ...] = ()
    #: The value that each size variable has in the call.
    sizes: dict[str, int] = field(default_factory=dict)

    def source(self) -> str:
        lines = [f'{name} = te.{"size_var" if name == "m" else "var"}("{name}")' for name in self.sizes]
        lines += [line for definition in (*self.inputs, *self.stages) for line in definition.lines()]
        lines.append(f"outputs = [{', '.join(self.outputs)}]")
        lines.append(f"args = [{', '.join([*(given.names[0] for given in self.inputs), '*outputs'])}]")
        return "\n    ".join(["def define(te, tir):", *lines, "return locals()"])

    def function(self) -> Callable[[Any, Any], dict[str, Any]]:
        names: dict[str, Any] = {}
        exec(self.source(), names)
        return names["define"]

    def pruned(self) -> Program:
        """Without what no output needs. Each size variable that is left is a dimension of some input."""
        needed, stages = set(self.outputs), []
        for stage in reversed(self.stages):
            if needed.intersection(stage.names):
                stages.append(stage)
                needed.update(re.findall(r"\w+", " ".join(stage.lines())))
        inputs = [given for given in self.inputs if given.names[0] in needed]
        needed.update(word for given in inputs for word in re.findall(r"\w+", given.lines()[0]))
        sizes = {name: value for name, value in self.sizes.items() if name in needed}
        bound = {axis.extent for given in inputs for axis in given.axes}
        inputs += [Definition((f"Size_{name}",), ("int8",), (Axis("", name),)) for name in sizes if name not in bound]
        return Program(tuple(inputs), tuple(reversed(stages)), self.outputs, sizes)
