"""The C that lets this process call an export, through the same two symbols as an LLVM function has."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.codegen.c.entry import Entry, declaration
from treadle.codegen.c.module import Functions
from treadle.codegen.c.unit import Unit
from treadle.codegen.printer.text import Text, block, element_type, scalar_type

_UNUSED = '#pragma GCC diagnostic ignored "-Wunused-variable"\n#pragma GCC diagnostic ignored "-Wunused-parameter"'


def _arguments(entry: Entry) -> Iterator[str]:
    for at, p in enumerate(entry.parameters):
        value = (
            f"*({scalar_type(p.dtype)} *)values[{at}]"
            if p.shape is None
            else f"({element_type(p.dtype)} *)values[{at}]"
        )
        yield f"{declaration(p, entry.values[p.var].code)} = {value};"
    for at, var in enumerate(entry.sizes, len(entry.parameters)):
        yield f"int64_t {entry.values[var]} = (int64_t)values[{at}];"


def bridge_text(unit: Unit, functions: Functions) -> str:
    """Text to follow the export's source. Function n gets `treadle_packed_n` and `treadle_workspace_n`.

    `memory` is the runtime's call record, whose second word points at the thread count. OpenMP's threads do
    not survive a fork, so the runtime points `treadle_forked` at a flag that a child process sets.
    """
    lines, known = [_UNUSED, "const int *treadle_forked;"], set(unit.helpers.functions)
    for number, (name, (func, _)) in enumerate(functions.items()):
        entry = Entry(unit, unit.functions[name], func.attr("treadle.workspace"), {})
        size = entry.scratch_bytes("threads") if "workspace" in entry.function.needs else Text("0")
        lines += block(
            f"int64_t treadle_workspace_{number}(void **values, int64_t threads)",
            [*_arguments(entry), f"return {size};"],
        )
        steps = [
            "const int threads = *treadle_forked ? 1 : (int)*(int64_t *)memory[1];",
            "fault_t fault = {0, 0, 0, 0};",
            f"const int status = {entry.function.call(entry.arguments(), 'workspace', '&fault')};",
            "memory[2] = fault.number, memory[3] = fault.index, memory[4] = fault.extent;",
        ]
        steps = steps if unit.faults else steps[::2]
        head = f"int treadle_packed_{number}(void **values, char *workspace, int64_t *memory)"
        lines += block(head, [*_arguments(entry), *steps, "return status != 0;"])
    return "\n".join([*(text for name, text in unit.helpers.functions.items() if name not in known), *lines]) + "\n"
