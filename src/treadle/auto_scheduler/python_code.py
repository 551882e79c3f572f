"""A state as the `te` calls that make it."""

from __future__ import annotations

import keyword
import re
from typing import Any

from treadle import ir, te


class CodeWriter:
    """Listens to a replay. The code needs only `te`, and `s`, a new schedule of the same outputs."""

    def __init__(self, schedule: te.Schedule) -> None:
        self.names: dict[Any, str] = {}
        self.taken = {"s", "te", "stage", "_"}
        tensors = [self._name(stage.origin_op, stage.origin_op.name) for stage in schedule.stages]
        self.lines = [f"{', '.join(tensors)}, = [stage.origin_op.output(0) for stage in s.stages]"]
        for stage in schedule.stages:
            self._name_axes(stage)

    def _name(self, key: Any, wish: str) -> str:
        name = re.sub(r"\W|^(?=\d)|^$", "_", wish.replace("outer", "o").replace("inner", "i"), flags=re.ASCII)
        while name in self.taken or keyword.iskeyword(name):
            name += "_"
        self.taken.add(name)
        self.names[key] = name
        return name

    def _name_axes(self, stage: te.Stage) -> None:
        owner = self.names[stage.origin_op]
        if axes := [
            self._name(axis, f"{owner}_{axis.var.name}") for axis in stage.leaf_iter_vars if axis not in self.names
        ]:
            fresh = [at for at, axis in enumerate(stage.leaf_iter_vars) if self.names[axis] in axes]
            places = f"s[{owner}].leaf_iter_vars" + (
                f"[{fresh[0]}:{fresh[-1] + 1}]" if len(axes) < len(stage.leaf_iter_vars) else ""
            )
            self.lines.append(f"{', '.join(axes)}, = {places}")

    def _spell(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, te.Tensor):
            return self.names[value.op] + (f".op.output({value.value_index})" if value.value_index else "")
        if isinstance(value, ir.IterVar):
            return f"te.thread_axis({value.thread_tag!r})" if value.thread_tag else self.names[value]
        if isinstance(value, te.Stage):
            return f"s[{self.names[value.origin_op]}]"
        return "s" if isinstance(value, te.Schedule) else repr(value)

    def __call__(self, on: Any, method: str, args: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
        listed = ", ".join(
            (*map(self._spell, args), *(f"{key}={self._spell(value)}" for key, value in keywords.items()))
        )
        call, made = f"{self._spell(on)}.{method}({listed})", result if isinstance(result, list | tuple) else [result]
        made = made or [None]
        if isinstance(made[0], ir.IterVar):
            names = [self._name(axis, f"{self.names[on.origin_op]}_{axis.var.name}") for axis in made]
            call = f"{', '.join(names)} = {call}"
        elif isinstance(made[0], te.Tensor) and made[0].op is not made[-1].op:
            names = ["_" if tensor.value_index else self._name(tensor.op, tensor.op.name) for tensor in made]
            call = f"{', '.join(names)} = {call}"
        elif isinstance(made[0], te.Tensor):
            call = f"{self._name(made[0].op, made[0].op.name)} = {call}" + "[0]" * (made is result)
        self.lines.append(call)
        for stage in on.stages if isinstance(on, te.Schedule) else ():
            self._name_axes(stage)
