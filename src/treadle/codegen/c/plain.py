"""The plain calling convention: pointers, scalars, then sizes; the result is a status."""

from __future__ import annotations

from treadle import ir
from treadle.codegen.c.entry import Entry, declaration
from treadle.codegen.printer.text import UNARY, block, call, signature
from treadle.ir.traverse import variables

ENDINGS = ("_workspace_size", "_with_workspace")


def _checks(entry: Entry, result: object) -> list[str]:
    return [f"if ({test}) return {result};" for _, test in entry.size_limits()]


def _with_workspace(entry: Entry) -> list[str]:
    unit, needs = entry.unit, entry.function.needs
    lines = _checks(entry, unit.status("BAD_ARGUMENT"))
    if "threads" in needs:
        lines.append(f"int threads = {unit.max_threads()};")
    if "workspace" not in needs:
        lines += ["(void)workspace;", "(void)workspace_size;"]
    else:
        lines.append(
            f"if (!workspace || workspace_size < (size_t)({entry.scratch_bytes(1)})) return {unit.status('NO_MEMORY')};"
        )
        if not ir.is_const(entry.workspace[1], 0):
            lines.append(f"while (workspace_size < (size_t)({entry.scratch_bytes('threads')})) --threads;")
    lines += ["fault_t fault = {0, 0, 0, 0};"] * ("fault" in needs)
    workspace = entry.aligned("workspace") if "workspace" in needs else None
    return [*lines, f"return {entry.function.call(entry.arguments(), workspace, '&fault')};"]


def plain_functions(entry: Entry) -> tuple[list[str], list[str]]:
    """The prototypes and the definitions."""
    unit, name, values = entry.unit, entry.function.symbol, entry.values
    needs_memory = "workspace" in entry.function.needs
    numbers = [p for p in entry.parameters if p.shape is None and p.var in variables(*entry.workspace)]
    sizes = [f"int64_t {values[var]}" for var in entry.sizes]
    parameters = [*(declaration(p, values[p.var].code) for p in entry.parameters), *sizes]
    passed = [values[var] for var in (*(p.var for p in entry.parameters), *entry.sizes)]
    measured = [values[var] for var in (*(p.var for p in numbers), *entry.sizes)]
    heads = (
        signature(f"int {name}", parameters),
        signature(f"size_t {name}{ENDINGS[0]}", [*(declaration(p, values[p.var].code) for p in numbers), *sizes]),
        signature(f"int {name}{ENDINGS[1]}", [*parameters, "void *workspace", "size_t workspace_size"]),
    )
    if needs_memory:
        threads = unit.max_threads() if not ir.is_const(entry.workspace[1], 0) else 1
        size = f"(size_t){entry.scratch_bytes(threads).within(UNARY)}"
        allocating = [
            *_checks(entry, unit.status("BAD_ARGUMENT")),
            f"const size_t workspace_size = {call(name + ENDINGS[0], *measured)};",
            "void *const workspace = malloc(workspace_size);",
            f"const int status = {call(name + ENDINGS[1], *passed, 'workspace', 'workspace_size')};",
            "free(workspace);",
            "return status;",
        ]
    else:
        size, allocating = "0", [f"return {call(name + ENDINGS[1], *passed, 'NULL', 0)};"]
    public = "\n".join(block(heads[0], allocating))
    definitions = [
        "\n".join(block(heads[1], [*_checks(entry, 0), f"return {size};"])),
        "\n".join(block(heads[2], _with_workspace(entry))),
        f"#ifndef {unit.status('NO_MALLOC')}\n{public}\n#endif" if needs_memory else public,
    ]
    return [f"{head};" for head in heads], definitions
