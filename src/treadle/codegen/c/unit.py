"""What the functions of one export share: its style, its names, its helpers and its ways to fail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.analysis.interface import Interface
from treadle.codegen.c.helpers import CpuHelpers
from treadle.codegen.common import Faults, fault_number
from treadle.codegen.printer.names import Names, identifier, is_identifier, is_in_library, is_reserved
from treadle.codegen.printer.text import Text, call
from treadle.errors import ArgumentError
from treadle.target.cpus import architecture
from treadle.target.machine import Machine

STATUSES = ("OK", "BAD_ARGUMENT", "NO_MEMORY", "OUT_OF_RANGE", "ASSERTION_FAILED")
#: A header of ours with one of these names would hide the system's.
_SYSTEM_HEADERS = (
    "assert complex endian features float limits math omp stdbool stddef stdint stdio stdlib string strings time"
)


@dataclass(frozen=True)
class Style:
    """The choices of `treadle.export_c`, which documents them."""

    name: str = "kernel"
    convention: str = "plain"
    runtime: str = "inline"
    prefix: str = ""
    scalar: bool = False

    def __post_init__(self) -> None:
        for option, allowed in (("convention", ("plain", "packed")), ("runtime", ("inline", "header"))):
            if getattr(self, option) not in allowed:
                raise ArgumentError(f"{option} is {' or '.join(map(repr, allowed))}, got {getattr(self, option)!r}")
        if not isinstance(self.name, str) or not self.name or identifier(self.name) in _SYSTEM_HEADERS.split():
            raise ArgumentError(f"an export needs a name that no header of the C library has, got {self.name!r}")
        if not isinstance(self.prefix, str) or not is_identifier(f"{self.prefix}x0") or self.prefix.startswith("_"):
            raise ArgumentError(
                f"a prefix is letters, digits and underscores, and starts with a letter; got {self.prefix!r}"
            )


@dataclass(frozen=True)
class CExport:
    """The files of an export, by name. `symbols` gives the C name of each function."""

    name: str
    files: Mapping[str, str]
    symbols: Mapping[str, str]

    @property
    def source(self) -> str:
        return self.files.get(f"{self.name}.cu") or self.files[f"{self.name}.c"]

    @property
    def header(self) -> str:
        return self.files[f"{self.name}.h"]

    def write(self, folder: Any) -> list[Path]:
        """Write the files into `folder`, which is made if need be, and give their paths."""
        paths = [Path(folder) / name for name in self.files]
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for path in paths:
                path.write_text(self.files[path.name])
        except OSError as error:
            raise ArgumentError(
                f"cannot write the export to {folder}: {error.strerror}; choose another folder"
            ) from None
        return paths


@dataclass
class Function:
    """A function of the module. `inner` names the static C function that holds its loops."""

    symbol: str
    inner: str
    interface: Interface
    needs: set[str] = field(default_factory=set)

    def call(self, args: Sequence[object], workspace: object = "workspace", fault: str = "fault") -> Text:
        extras = {"workspace": workspace, "threads": "threads", "fault": fault}
        return call(self.inner, *args, *(value for need, value in extras.items() if need in self.needs))


class Unit:
    def __init__(self, style: Style, machine: Machine) -> None:
        self.style, self.machine, self.name = style, machine, identifier(style.name)
        self.helpers = CpuHelpers(architecture(machine.triple) == "x86_64", not style.scalar)
        #: What the names of the module's own symbols, and those of the packed runtime, start with.
        self.stem, self.runtime = f"{style.prefix}{self.name}_", style.prefix or "treadle_"
        self.names = Names(map(self.status, STATUSES))
        self.functions: dict[str, Function] = {}
        self.buffers: dict[str, str] = {}
        self.externs: dict[str, str] = {}
        #: The code of `import_c` pragmas.
        self.imports: list[str] = []
        self.faults: Faults = []
        self.has_local_arrays = False
        #: The text of each function's loops.
        self.loops: list[str] = []

    def symbol(self, name: str, *endings: str) -> str:
        """A name for the linker, along with those that add `endings` to it."""
        own = self.style.prefix + identifier(name)
        base = self.stem + identifier(name) if is_reserved(own) or is_in_library(own) else own
        while True:
            made = self.names.new(base) if len(base) < 60 else base + self.names.new("v")
            if self.names.taken.keys().isdisjoint(made + ending for ending in endings):
                self.names.taken.update(dict.fromkeys(made + ending for ending in endings))
                return made

    def status(self, word: str) -> str:
        return f"{self.stem.upper()}{word}"

    def _by_openmp(self, name: str, function: str, otherwise: int) -> Text:
        lines = ["#ifdef _OPENMP", f"return {function}();", "#else", f"return {otherwise};", "#endif"]
        return call(self.helpers.define(name, "int", "void", lambda: lines))

    def thread_number(self) -> Text:
        return self._by_openmp("thread_number", "omp_get_thread_num", 0)

    def max_threads(self) -> Text:
        return self._by_openmp("max_threads", "omp_get_max_threads", 1)

    def report(self, kind: str, message: str, index: object, extent: object) -> Text:
        """The call that records a failure, unless another thread has, and gives its status."""
        lines = [
            *("#ifdef _OPENMP", "#pragma omp critical", "#endif"),
            "if (!fault->status) {",
            "  const fault_t first = {status, number, index, extent};",
            "  *fault = first;",
            "}",
            "return status;",
        ]
        self.helpers.define(
            "fail", "int", "fault_t *fault, int status, int number, int64_t index, int64_t extent", lambda: lines
        )
        status = self.status("OUT_OF_RANGE" if kind == "index" else "ASSERTION_FAILED")
        return call("fail", "fault", status, fault_number(self.faults, kind, message), index, extent)
