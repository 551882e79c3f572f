"""A plan's instructions as the body of a C function."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence

from treadle.codegen.printer.names import comment
from treadle.runtime.plan import Op, Plan

#: What `$stem` stands for is the start of the export's own names.
HELPERS = {
    "add": """static int64_t ${stem}add(int64_t a, int64_t b) {
  return b > 0 && a > INT64_MAX - b ? INT64_MAX : b < 0 && a < INT64_MIN - b ? INT64_MIN : a + b;
}""",
    "subtract": """static int64_t ${stem}subtract(int64_t a, int64_t b) {
  return b < 0 && a > INT64_MAX + b ? INT64_MAX : b > 0 && a < INT64_MIN + b ? INT64_MIN : a - b;
}""",
    "multiply": """static int64_t ${stem}multiply(int64_t a, int64_t b) {
  const double rough = (double)a * (double)b;
  return rough > 9.2e18 ? INT64_MAX : rough < -9.2e18 ? INT64_MIN : a * b;
}""",
    "divide": """static int64_t ${stem}divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return a == INT64_MIN && b ? INT64_MAX : a * b;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "modulo": """static int64_t ${stem}modulo(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0)) * b;
}""",
    "copy": """static void ${stem}copy(char *to, const char *from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; ++at) to[at] = from[at];
}""",
}
_FORMULAS = {
    **{op: f"${{{{stem}}}}{name}({{0}}, {{1}})" for op, name in zip(Op, HELPERS) if op <= Op.MOD},
    Op.MIN: "{0} < {1} ? {0} : {1}",
    Op.MAX: "{0} < {1} ? {1} : {0}",
    Op.LESS: "{0} < {1}",
    Op.EQUAL: "{0} == {1}",
    Op.PICK: "{0} ? {1} : {2}",
    Op.READ: "*(const int64_t *){0}",
}


class PlanText:
    """It takes `constants`, `memory`, `arrays`, `sizes` and `shapes`, which `export.py` declares."""

    def __init__(self, plan: Plan, given: Sequence[int]) -> None:
        """`given` has the register of each of `sizes`."""
        self.plan, self.slots = plan, {register: at for at, register in enumerate(plan.slots, 1)}
        written = {d for op, d, *_ in plan.code if op <= Op.READ}
        self.pointers = {d for op, d, *_ in plan.code if op in (Op.OFFSET, Op.ARGUMENT)}
        self.given: Mapping[int, int] = {register: at for at, register in enumerate(given)}
        self.variables = sorted(written)

    def __getitem__(self, register: int) -> str:
        if register in self.slots:
            return f"memory->slots[{self.slots[register]}].start"
        if register in self.given:
            return f"sizes[{self.given[register]}]"
        if register in self.pointers or register in self.variables:
            return f"{'p' if register in self.pointers else 'n'}{register}"
        value = self.plan.registers[register]
        return "INT64_MIN" if value == -(2**63) else str(value) if 0 <= value < 2**31 else f"INT64_C({value})"

    def _shapes(self, is_last: bool) -> list[str]:
        """Reports the extents of the outputs that the caller provides, or at the end those of the others."""
        plan, lines = self.plan, list[str]()
        for at, (extents, slot) in enumerate(zip(plan.extents[len(plan.inputs) :], plan.held)):
            if (slot is not None) == is_last:
                lines += [
                    f"if (shapes && shapes[{at}]) shapes[{at}][{axis}] = {self[own]};"
                    for axis, own in enumerate(extents)
                ]
        return lines

    def _statements(self, op: int, d: int, a: int, b: int, c: int, call: Callable[[int], list[str]]) -> list[str]:
        if op == Op.PICK and a == b == c:
            return [f"{self[d]} = {self[a]};"]
        if op in _FORMULAS:
            return [f"{self[d]} = {_FORMULAS[Op(op)].format(self[a], self[b], self[c])};"]
        if op == Op.OFFSET:
            return [f"if (!memory->is_dry) {self[d]} = {self[a]} + {self[b]};"]
        if op == Op.ARGUMENT:
            return [f"if (!memory->is_dry) {self[d]} = (char *)arrays[{a}];"]
        if op == Op.CHECK:
            return [
                f"/* {comment(self.plan.checks[d].problem).replace('$', '$$')} */",
                f"if (!{self[a]}) return $bad_argument;",
            ]
        if op == Op.RESERVE:
            return [f"if (!${{stem}}reserve(memory, {self.slots[d]}, {self[a]}, {self[b]})) return $no_memory;"]
        if op == Op.SWAP:
            one, other = (f"memory->slots[{self.slots[own]}]" for own in (d, a))
            return [f"{{ const ${{stem}}slot held = {one}; {one} = {other}; {other} = held; }}"]
        if op == Op.COPY:
            return [f"if (!memory->is_dry) ${{stem}}copy({self[d]}, {self[a]}, {self[b]});"]
        if op == Op.JUMP:
            return [f"if (!{self[a]}) goto step{d};"]
        if op == Op.SIZED:
            return [*self._shapes(False), "if (!memory) return 0;"]
        return call(d) if op == Op.CALL else [*self._shapes(True), "return status;"]

    def lines(self, call: Callable[[int], list[str]]) -> list[str]:
        """`call` gives the statements of a call by its number."""
        targets, lines = {d for op, d, *_ in self.plan.code if op == Op.JUMP}, ["int status = 0;"]
        numbers = [self[own] for own in self.variables if own not in self.pointers]
        lines += [f"int64_t {name} = 0;" for name in numbers] + [
            f"char *{self[own]} = NULL;" for own in sorted(self.pointers)
        ]
        for at, instruction in enumerate(self.plan.code):
            if instruction[0] == Op.END:
                unused = ("constants", "arrays", "sizes", "shapes", *map(self.__getitem__, self.variables))
                lines += [f"step{at}:;"] * (at in targets) + [" ".join(f"(void){name};" for name in unused)]
            elif at in targets:
                lines.append(f"step{at}:;")
            lines += self._statements(*instruction, call)  # type: ignore[call-arg, arg-type]
        return [
            part
            for line in lines
            for part in textwrap.wrap(line, 116, subsequent_indent="    ", break_long_words=False)
        ]
