"""Lowered functions as a C source file and its header."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from treadle import ir
from treadle.analysis.interface import Interface, aliased_pointers, module_buffers
from treadle.codegen.c import packed, plain
from treadle.codegen.c.entry import Constants, Entry, declaration
from treadle.codegen.c.naming import name_repeats
from treadle.codegen.c.statements import CpuStatements
from treadle.codegen.c.unit import STATUSES, CExport, Function, Style, Unit
from treadle.codegen.imports import external_names, imported
from treadle.codegen.printer.names import Names, comment
from treadle.codegen.printer.text import Text, block, element_type, literal, signature
from treadle.ir.dtype import info
from treadle.ir.traverse import find
from treadle.target.machine import Machine

Functions = Mapping[str, tuple[ir.PrimFunc, Interface]]

_EXTRAS = {"workspace": "char *workspace", "threads": "int threads", "fault": "fault_t *fault"}
_RESTRICT = "#ifdef __cplusplus\n#define restrict __restrict\n#endif"
_INLINE = "#define INLINE static inline __attribute__((always_inline))"
_PARALLEL = """#ifdef _OPENMP
#include <fenv.h>
#include <omp.h>
/* Each thread takes on the caller's floating-point mode for the length of a loop. */
#define PARALLEL_FOR { \\
  fenv_t fenv_of_caller; \\
  fegetenv(&fenv_of_caller); \\
  _Pragma("omp parallel num_threads(threads)") { \\
    fenv_t fenv_of_thread; \\
    fegetenv(&fenv_of_thread); \\
    fesetenv(&fenv_of_caller); \\
    _Pragma("omp for schedule(guided) nowait")
#define PARALLEL_END fesetenv(&fenv_of_thread); } }
#else
#define PARALLEL_FOR (void)threads;
#define PARALLEL_END
#endif"""
_EXACT_MATHS = """#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math and -Ofast change this code's results; compile it with -O2"
#endif"""
_VECTOR_ABI = """/* Vectors pass only between inlined helpers, so their calling convention does not matter. */
#if !defined(__clang__) || __clang_major__ >= 11
#pragma GCC diagnostic ignored "-Wpsabi"
#endif"""
_PARTIAL_TILES = """/* A partial tile fills a part of a local array, and GCC cannot tell that the rest is unused. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif"""
_GUARDED_LOADS = """/* For AVX-512, GCC may vectorise a guarded load into one that reads past the end of its array. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__AVX512F__)
#pragma GCC optimize("no-tree-loop-if-convert")
#endif"""
_FAULT = "typedef struct {\n  int status, number;\n  int64_t index, extent;\n} fault_t;"
_FLAGS = {"AVX": "-mavx", "AVX2": "-mavx2 -mfma", "AVX-512": "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma"}


def _loops(unit: Unit, function: Function, func: ir.PrimFunc) -> str:
    """The static function that does the work."""
    parameters, sizes, _ = function.interface
    aliased, writer = (
        aliased_pointers(func, function.interface),
        CpuStatements(unit, Names(unit.names.taken), func.attr("treadle.workspace")),
    )
    writer.values.update((p.var, Text(writer.names.new(p.name))) for p in parameters)
    writer.values.update((var, Text(writer.names.new(var.name))) for var in sizes)
    writer.elements.update((p.var, element_type(p.dtype)) for p in parameters if p.shape is not None)
    writer.wide.update(sizes)
    writer(func.body if aliased is None else name_repeats(func.body, aliased))
    function.needs, stored = writer.needs, {store.buffer_var for store in find(func.body, ir.Store)}
    listed = [
        *(
            declaration(p, writer.values[p.var].code, "restrict " * (aliased is not None and p.var not in aliased))
            for p in parameters
        ),
        *(f"int64_t {writer.values[var]}" for var in sizes),
        *(text for need, text in _EXTRAS.items() if need in function.needs),
    ]
    unused = [var for var in (*(p.var for p in parameters), *sizes) if var not in writer.used and var not in stored]
    lines = [*(f"(void){writer.values[var]};" for var in unused), *writer.lines, "return 0;"]
    return "\n".join(block(signature(f"static int {function.inner}", listed), lines))


def _constant(name: str, array: np.ndarray) -> str:
    dtype = "int8" if array.dtype == bool else array.dtype.name
    values = ", ".join(literal(value, dtype).code for value in array.astype(dtype).ravel().tolist()) or "0"
    rows = textwrap.fill(values, 118, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"static const {element_type(dtype)} {name}[{max(array.size, 1)}] = {{\n{rows}\n}};"


def description(entry: Entry) -> Iterator[str]:
    """The comment on a function, in the names that its prototype uses."""
    parameters = entry.function.interface.parameters
    yield f"/* {entry.function.symbol}"
    for p in entry.parameters:
        shape = "" if p.shape is None else f"[{', '.join(entry.text(extent) for extent in p.shape)}]"
        yield f" *   {'out' if p.is_written else 'in '} {entry.values[p.var]}: {p.dtype}{comment(shape)}"
    for first, second, may_be_same in entry.function.interface.exclusive_pairs():
        if may_be_same and any(parameters[second] is p for p in entry.parameters):
            output, other = (entry.values[parameters[at].var] for at in (first, second))
            yield f" *   {output} may be the very same array as {other}."
    yield " */"


def _banner(unit: Unit, machine: Machine) -> str:
    lines = [
        f"{unit.name}: generated by Treadle.",
        "",
        "Arrays are compact and row-major, and an output must not overlap another argument.",
    ]
    if any(
        p.dtype == "bool" or (info(p.dtype).is_float and info(p.dtype).bits == 16)
        for f in unit.functions.values()
        for p in f.interface.parameters
    ):
        lines.append("A bool in an array is a byte that holds 0 or 1. A 16-bit float is passed as its bits.")
    if unit.style.convention == "plain":
        lines += [
            "Each function f returns 0 or a status from below. It allocates what scratch memory it needs.",
            "f_with_workspace never allocates: give it f_workspace_size bytes, at any alignment.",
            f"Define {unit.status('NO_MALLOC')} to leave out the functions that allocate.",
        ]
    else:
        lines.append(
            f"Each function takes an array of {unit.runtime}value_t. The caller frees the outputs that it allocates."
        )
    if unit.style.scalar:
        lines.append("This is ISO C99. Link with -lm.")
    else:
        flags = " ".join(filter(None, ("-O2", _FLAGS.get(machine.vector.name), "-fopenmp")))
        lines.append(f"Tiled for {comment(machine.cpu)}. For GCC or Clang: compile with {flags}, link with -lm.")
    return "\n".join(["/* " + lines[0], *(f" * {line}".rstrip() for line in lines[1:]), " */"])


def _for_cplusplus(parts: Sequence[str]) -> list[str]:
    return ['#ifdef __cplusplus\nextern "C" {\n#endif', *parts, "#ifdef __cplusplus\n}\n#endif"]


def header_text(unit: Unit, banner: str, declarations: Sequence[str], words: Sequence[str] = STATUSES) -> str:
    guard = unit.status("H")
    statuses = "\n".join(block("enum", [f"{unit.status(word)} = {code}," for code, word in enumerate(words)])) + ";"
    parts = [
        banner,
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>",
    ]
    if unit.style.convention == "packed":
        is_inline = unit.style.runtime == "inline"
        parts.append(packed.runtime_text(unit).rstrip() if is_inline else f'#include "{unit.runtime}runtime.h"')
    return "\n\n".join([*parts, *_for_cplusplus([statuses, *declarations]), f"#endif /* {guard} */"]) + "\n"


def _as_c(code: str) -> str:
    """Imported code without the linkage that C++ needs and C does not know."""
    return code if "__cplusplus" in code else re.sub(r'extern\s+"C"\s+(?=\w)', "", code).strip()


def _source(unit: Unit, definitions: Sequence[str]) -> str:
    helpers, is_parallel = unit.helpers, any("threads" in function.needs for function in unit.functions.values())
    known = set(re.findall(r"(\w+)\s*\(", "\n".join(unit.imports)))
    externs = [prototype for name, prototype in unit.externs.items() if name not in known]
    parts = [
        f"/* {unit.name}: generated by Treadle. {unit.name}.h describes the functions. */\n"
        + f'#include "{unit.name}.h"',
        _GUARDED_LOADS * bool(re.search(r"\bif \(| \? ", "".join(unit.loops))),
        "\n".join(["#include <math.h>", "#include <stdlib.h>", "#include <string.h>", *helpers.includes()]),
        _EXACT_MATHS,
        _PARALLEL * is_parallel,
        _RESTRICT,
        _INLINE * bool(helpers.has_vectors and helpers.functions),
        _VECTOR_ABI * bool(helpers.typedefs),
        _PARTIAL_TILES * unit.has_local_arrays,
        *map(_as_c, unit.imports),
        "\n".join(_for_cplusplus(externs)) * bool(externs),
        "\n".join(helpers.typedefs.values()),
        _FAULT * bool(unit.faults),
        *helpers.functions.values(),
        *definitions,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def emit_module(
    functions: Functions, machine: Machine, style: Style, constants: Mapping[ir.Var, np.ndarray] | None = None
) -> tuple[CExport, Unit]:
    """Print functions that have been lowered for `machine`, callees first. `constants` become static arrays."""
    unit, is_packed = Unit(style, machine), style.convention == "packed"
    unit.imports = imported((func for func, _ in functions.values()), "import_c")
    called = external_names(func for func, _ in functions.values())
    unit.names.taken.update(dict.fromkeys([unit.status("H"), unit.status("NO_MALLOC"), *called]))
    declarations, definitions = list[str](), list[str]()
    if is_packed:
        packed.reserve_names(unit)
        prototypes, state = packed.status_functions(unit)
        declarations, definitions = ["\n".join(prototypes)], [state]
    for name, (_, interface) in functions.items():
        symbol = unit.symbol(name, "_loops", *(["_checked"] if is_packed else plain.ENDINGS))
        unit.functions[name] = Function(symbol, f"{symbol}_loops", interface)
    for name, (dtype, shape) in module_buffers(func for func, _ in functions.values()).items():
        unit.buffers[name] = unit.symbol(f"{unit.name}_{name}")
        array = f"{element_type(dtype)} {unit.buffers[name]}[{max(1, math.prod(shape)) * info(dtype).lanes}];"
        declarations.append(f"/* {dtype}{list(shape)}, zero at first, and shared by all calls. */\nextern {array}")
        definitions.append(array)
    fixed: Constants = {
        var: (unit.names.new(f"{unit.name}_{var.name}"), array) for var, array in (constants or {}).items()
    }
    definitions += [_constant(*constant) for constant in fixed.values()]
    for name, (func, _) in functions.items():
        unit.loops.append(_loops(unit, unit.functions[name], func))
        definitions.append(unit.loops[-1])
        entry = Entry(unit, unit.functions[name], func.attr("treadle.workspace"), fixed)
        prototypes, public = (packed.packed_functions if is_packed else plain.plain_functions)(entry)
        declarations.append("\n".join((*description(entry), *prototypes)))
        definitions += public
    header = header_text(unit, _banner(unit, machine), declarations)
    files = {f"{unit.name}.c": _source(unit, definitions), f"{unit.name}.h": header}
    if is_packed and style.runtime == "header":
        files[f"{unit.runtime}runtime.h"] = packed.runtime_text(unit)
    return CExport(unit.name, files, {name: function.symbol for name, function in unit.functions.items()}), unit
