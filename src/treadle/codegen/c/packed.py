"""The packed calling convention: an array of tagged values, each checked before anything is written."""

from __future__ import annotations

import string as templates
from collections.abc import Iterator
from pathlib import Path

from treadle.analysis.interface import Parameter
from treadle.codegen.c.entry import Entry, declaration
from treadle.codegen.c.unit import Unit
from treadle.codegen.printer.names import string
from treadle.codegen.printer.text import SUM, Text, block, element_type, literal, scalar_type
from treadle.errors import ArgumentError
from treadle.ir.dtype import info, integer_limits

MAX_RANK = 16
#: In the order of their codes, which callers compile in: add new ones at the end.
DTYPES = (
    "bool",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
    "bfloat16",
)
_RUNTIME_NAMES = (
    "integer real buffer describe buffer_free buffer_bytes RUNTIME_H MAX_RANK UNSET TAG_INTEGER TAG_REAL TAG_BUFFER"
)
_STATE = """#if defined(__cplusplus)
#define THREAD_LOCAL thread_local
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#define THREAD_LOCAL _Thread_local
#elif defined(__GNUC__)
#define THREAD_LOCAL __thread
#else
#define THREAD_LOCAL
#endif
static THREAD_LOCAL int {stem}last_status;
static THREAD_LOCAL const char *{stem}last_message = "";

int {stem}status(void) {{ return {stem}last_status; }}
const char *{stem}message(void) {{ return {stem}last_message; }}

static int refuse(int status, const char *message) {{
  {stem}last_message = message;
  return status;
}}"""


def reserve_names(unit: Unit) -> None:
    words = (*_RUNTIME_NAMES.split(), *map(str.upper, DTYPES))
    own = (unit.stem + word for word in ("status", "message", "last_status", "last_message"))
    unit.names.taken.update(
        dict.fromkeys([*own, *((unit.runtime.upper() if w.isupper() else unit.runtime) + w for w in words)])
    )


def runtime_text(unit: Unit) -> str:
    prefix = unit.runtime.upper()
    return templates.Template(Path(__file__).with_name("runtime.h").read_text()).substitute(
        p=unit.runtime,
        P=prefix,
        MAX_RANK=MAX_RANK,
        DTYPES=",\n  ".join(prefix + dtype.upper() for dtype in DTYPES),
        ITEM_BYTES=", ".join(str(info(dtype).bytes) for dtype in DTYPES),
    )


def status_functions(unit: Unit) -> tuple[list[str], str]:
    note = "/* How this thread's last call ended. The message is empty after a success. */"
    return [note, f"int {unit.stem}status(void);", f"const char *{unit.stem}message(void);"], _STATE.format(
        stem=unit.stem
    )


class _Packed:
    def __init__(self, entry: Entry) -> None:
        self.entry, self.unit, self.name = entry, entry.unit, entry.function.symbol
        self.p, self.P = self.unit.runtime, self.unit.runtime.upper()
        self.arrays = {p.var: p for p in entry.parameters if p.shape is not None}
        self.outputs = [p for p in self.arrays.values() if p.is_written]
        #: The name of the working copy of each descriptor. The caller's is written only after a success.
        self.copies = {var: entry.names.new(f"{p.name}.buffer") for var, p in self.arrays.items()}
        self.places = {p.var: f"values[{at}]" for at, p in enumerate(entry.parameters)}

    def refusal(self, test: str, problem: str, status: str = "BAD_ARGUMENT") -> list[str]:
        return [f"if ({test})", f"  return refuse({self.unit.status(status)}, {string(f'{self.name}: {problem}')});"]

    def _scalar(self, p: Parameter) -> Iterator[str]:
        place, kind = self.places[p.var], info(p.dtype)
        field, tag = ("real", "TAG_REAL") if kind.is_float else ("integer", "TAG_INTEGER")
        test, value = f"{place}.tag != {self.P}{tag}", Text(f"{place}.as.{field}")
        if not kind.is_float and kind.bits < 64:
            low, high = (literal(end, "int64") for end in integer_limits(p.dtype))
            test += f" || {value} < {low} || {value} > {high}"
        yield from self.refusal(test, f"{p.name} must be a number that fits {p.dtype}")
        if kind.is_float and kind.bits == 16:
            raise ArgumentError(f"a tagged value holds no {p.dtype}; make {p.name} a float32, or export it plain")
        yield f"const {declaration(p, self.entry.values[p.var].code)} = ({scalar_type(p.dtype)}){value};"

    def _descriptor(self, p: Parameter) -> Iterator[str]:
        place, copy, rank = self.places[p.var], self.copies[p.var], len(p.shape or ())
        if rank > MAX_RANK or info(p.dtype).lanes > 1:
            raise ArgumentError(
                f"a descriptor holds scalars in up to {MAX_RANK} dimensions, not {p.describe()}; export it plain"
            )
        yield from self.refusal(
            f"{place}.tag != {self.P}TAG_BUFFER || !{place}.as.buffer", f"{p.name} must be a buffer"
        )
        yield f"{self.p}buffer_t {copy} = *{place}.as.buffer;"

    def _is_mistyped(self, p: Parameter) -> str:
        copy = self.copies[p.var]
        return f"{copy}.dtype != {self.P}{p.dtype.upper()} || {copy}.rank != {len(p.shape or ())}"

    def _sizes(self) -> Iterator[str]:
        """Each size comes from an input if it can, and else from an output, which must then be described."""
        for var, test in self.entry.size_limits():
            p, axis = next(
                (p, axis)
                for p in sorted(self.arrays.values(), key=lambda p: p.is_written)
                for axis, extent in enumerate(p.shape or ())
                if extent is var
            )
            yield f"const int64_t {self.entry.values[var]} = {self.copies[p.var]}.shape[{axis}];"
            yield from self.refusal(f"{self._is_mistyped(p)} || {test}", f"expected {p.describe()}")

    def _shape(self, p: Parameter) -> Iterator[str]:
        copy, extents = self.copies[p.var], [self.entry.number(extent) for extent in p.shape or ()]
        if p.is_written:
            fields = [f"{copy}.dtype = {self.P}{p.dtype.upper()};", f"{copy}.rank = {len(extents)};"]
            fields += [f"{copy}.shape[{axis}] = {extent};" for axis, extent in enumerate(extents)]
            yield from block(f"if (!{copy}.memory && {copy}.dtype == {self.P}UNSET)", fields)
        tests = [f"{copy}.shape[{axis}] != {extent.within(SUM)}" for axis, extent in enumerate(extents)]
        yield from self.refusal(
            " || ".join([self._is_mistyped(p), *tests, f"{self.p}buffer_bytes(&{copy}) < 0"]),
            f"expected {p.describe()}",
        )
        if not p.is_written:
            yield from self.refusal(
                f"!{copy}.memory && {self.p}buffer_bytes(&{copy})", f"the input {p.name} has no memory"
            )

    def _overlaps(self) -> Iterator[str]:
        interface, buffer = self.entry.function.interface, f"const {self.p}buffer_t *"
        lines = [
            "const uintptr_t x = (uintptr_t)a->memory, y = (uintptr_t)b->memory;",
            f"const uintptr_t m = (uintptr_t){self.p}buffer_bytes(a), n = (uintptr_t){self.p}buffer_bytes(b);",
            "return x && y && m && n && (y - x < m || x - y < n) && !(may_be_same && x == y && m == n);",
        ]
        for first, second, may_be_same in interface.exclusive_pairs():
            a, b = interface.parameters[first], interface.parameters[second]
            if b.var in self.arrays:
                self.unit.helpers.define("overlap", "bool", f"{buffer}a, {buffer}b, bool may_be_same", lambda: lines)
                test = f"overlap(&{self.copies[a.var]}, &{self.copies[b.var]}, {literal(may_be_same, 'bool')})"
                yield from self.refusal(test, f"the output {a.name} overlaps {b.name}")

    def _run(self) -> Iterator[str]:
        entry, unit, needs = self.entry, self.unit, self.entry.function.needs
        if "threads" in needs:
            yield f"const int threads = {unit.max_threads()};"
        memories = [f"{self.copies[p.var]}.memory" for p in self.outputs]
        for p, memory in zip(self.outputs, memories):
            yield f"if (!{memory}) {memory} = calloc((size_t){self.p}buffer_bytes(&{self.copies[p.var]}) + 1, 1);"
        if "workspace" in needs:
            yield f"void *const workspace = malloc((size_t)({entry.scratch_bytes('threads')}));"
        for p in self.arrays.values():
            pointer = f"({element_type(p.dtype)} *){self.copies[p.var]}.memory"
            yield f"{declaration(p, entry.values[p.var].code, 'const ')} = {pointer};"
        workspace = entry.aligned("workspace") if "workspace" in needs else None
        steps = [f"status = {entry.function.call(entry.arguments(), workspace, '&fault')};"]
        if "fault" in needs:
            messages = (m + " is out of range" * (kind == "index") for kind, m in unit.faults)
            table = [f"{string(f'{self.name}: {message}')}," for message in messages]
            steps = [
                *block("static const char *const messages[] =", table)[:-1],
                "};",
                "fault_t fault = {0, 0, 0, 0};",
                *steps,
            ]
            steps.append("if (status) refuse(status, messages[fault.number - 1]);")
        yield "int status;"
        yield from block(f"if ({' && '.join([*memories, *['workspace'] * ('workspace' in needs)]) or 'true'})", steps)[
            :-1
        ]
        yield from block(
            "} else", [f"status = refuse({unit.status('NO_MEMORY')}, {string(f'{self.name}: out of memory')});"]
        )
        yield from ["free(workspace);"] * ("workspace" in needs)
        for p, memory in zip(self.outputs, memories):
            yield f"if (!status) *{self.places[p.var]}.as.buffer = {self.copies[p.var]};"
            yield f"else if (!{self.places[p.var]}.as.buffer->memory) free({memory});"
        yield "return status;"

    def body(self) -> Iterator[str]:
        parameters = self.entry.parameters
        listed = ", ".join(p.describe() for p in parameters)
        yield from self.refusal(
            f"num_args != {len(parameters)} || (num_args && !values)", f"takes {len(parameters)} arguments ({listed})"
        )
        for p in parameters:
            yield from self._scalar(p) if p.shape is None else self._descriptor(p)
        yield from self._sizes()
        for p in self.arrays.values():
            yield from self._shape(p)
        yield from self._overlaps()
        yield from self._run()


def packed_functions(entry: Entry) -> tuple[list[str], list[str]]:
    """The prototype and the definitions."""
    unit, name = entry.unit, entry.function.symbol
    head, values = f"void {name}(void *args, int32_t num_args)", f"const {unit.runtime}value_t *"
    checked = block(f"static int {name}_checked({values}values, int32_t num_args)", _Packed(entry).body())
    public = [f'{unit.stem}last_message = "";', f"{unit.stem}last_status = {name}_checked(({values})args, num_args);"]
    return [f"{head};"], ["\n".join(checked), "\n".join(block(head, public))]
