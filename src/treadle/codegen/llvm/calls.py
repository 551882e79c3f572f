"""The calls that reach outside an expression: to functions, to Python, to the workspace, and to report a fault."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import ir
from treadle.codegen.common import Faults, fault_number, first_lane
from treadle.codegen.llvm.builder import symbol, type_of
from treadle.codegen.llvm.memory import Memory
from treadle.errors import TreadleError
from treadle.ir.dtype import info, with_lanes
from treadle.ir.intrinsics import EXTERNS
from treadle.ir.traverse import Visit
from treadle.target.llvm_backend import UNUSED_RESULT
from treadle.target.machine import Machine

#: Of the description of a call that `runtime/callback.py` reads.
CALLBACK_VERSION = 1

# Of several threads that fail, only the first writes the record.
_RECORD_FAULT = """define internal void @record_fault(ptr %call, i64 %number, i64 %index, i64 %extent) cold {
  %number.at = getelementptr i64, ptr %call, i64 2
  %claim = cmpxchg ptr %number.at, i64 0, i64 %number monotonic monotonic
  %first = extractvalue {i64, i1} %claim, 1
  br i1 %first, label %write, label %done
write:
  %index.at = getelementptr i64, ptr %call, i64 3
  store i64 %index, ptr %index.at
  %extent.at = getelementptr i64, ptr %call, i64 4
  store i64 %extent, ptr %extent.at
  br label %done
done:
  ret void
}"""


@dataclass
class Shared:
    """What the functions of a module share. `name`, `workspace` and `aliased` are of the one being printed."""

    machine: Machine
    faults: Faults = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    name: str = ""
    workspace: Sequence[ir.Expr] = ()
    #: Pointers that may reach the same memory as another.
    aliased: set[ir.Var] | None = None
    #: The C functions whose results are used.
    valued: set[str] = field(default_factory=set)
    names_intrinsics: bool = False


class Calls(Memory):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared.declarations, shared.machine)
        self.shared = shared
        self.is_parallel = False
        #: The expression that is being evaluated only for its effect.
        self.discarded: ir.Expr | None = None

    @contextlib.contextmanager
    def _when(self, test: str) -> Iterator[None]:
        """Code that runs if `test` holds. It must end its last block itself, by `ret`."""
        taken, done = self.b.label("fail"), self.b.label("go")
        with self.b.region():
            self.b.do(f"br i1 {test}, label %{taken}, label %{done}", f"{taken}:")
            yield
        self.b.do(f"{done}:")

    def hidden(self, offset: str, parts: Sequence[ir.Expr]) -> str:
        """An offset that is made from sizes. LLVM's strength reduction would work it out again in the inner loops."""
        if all(isinstance(part, ir.IntImm) for part in parts):
            return offset
        return self.b.pure(f'call i64 asm "", "=r,0"(i64 {offset}) memory(none)', offset)

    def _fail(self, kind: str, message: str, index: str = "0", extent: str = "0") -> None:
        self.shared.declarations["record_fault"] = _RECORD_FAULT
        number = fault_number(self.shared.faults, kind, message)
        self.b.do(f"call void @record_fault(ptr %call, i64 {number}, i64 {index}, i64 {extent})", "ret i32 1")

    def _checked_index(self, x: ir.Call) -> Visit[str]:
        position, extent, what, mask = x.args
        lanes, kind = info(x.dtype).lanes, type_of(x.dtype)
        index, limit = (
            self.cast((yield position), position.dtype, x.dtype),
            self.cast((yield extent), extent.dtype, "int64"),
        )
        mask_type = with_lanes("bool", lanes)
        outside = self.b.pure(f"icmp uge {kind} {index}, {limit if lanes == 1 else self.splat(limit, x.dtype)}")
        wrong = self.b.pure(f"and {type_of(mask_type)} {outside}, {(yield mask.astype(mask_type))}")
        with self._when(wrong if lanes == 1 else str(self._unary("tir.any_lane", "bool", mask_type, wrong))):
            culprit = index
            if lanes > 1:
                culprits = self.select(wrong, mask_type, x.dtype, index, "zeroinitializer")
                culprit = self.b.value(self.b.declared("i64", f"llvm.vector.reduce.umax.v{lanes}i64", (kind, culprits)))
            self._fail("index", getattr(what, "value", ""), culprit, limit)
        return index

    def _call_function(self, x: Any) -> Visit[str]:
        name, offset, _, _, *args = x.args
        values, start = (yield from self.each(args)), (yield offset)
        listed = "".join(f"{type_of(arg.dtype)} {value}, " for arg, value in zip(args, values))
        workspace = self.b.value(f"getelementptr i8, ptr %workspace, i64 {start}")
        status = self.b.value(f"call i32 {symbol('treadle.' + name.value)}({listed}ptr {workspace}, ptr %call)")
        with self._when(self.b.value(f"icmp ne i32 {status}, 0")):
            self.b.do("ret i32 1")
        return status

    def _put(self, slot: str, value: str, dtype: str) -> None:
        """Fill an 8-byte slot, with the value in its low bytes."""
        if dtype == "bool":
            value, dtype = self.cast(value, dtype, "uint8"), "uint8"
        self.b.do(f"store i64 0, ptr {slot}", f"store {type_of(dtype)} {value}, ptr {slot}")

    def _call_python(self, x: Any) -> Visit[str]:
        builder, is_used, rows, words = self.b, x is not self.discarded, list[Any](), [ir.ZERO, ir.ZERO]
        for arg in x.args[1:]:
            if ir.is_call(arg, "tir.array"):
                data, dtype, is_written, rank, *numbers = list[Any](arg.args)
                rows.append(["array", dtype.value, bool(is_written.value), rank.value, len(numbers) > rank.value + 1])
                words += [data, *numbers]
            elif isinstance(arg, ir.StringImm):
                rows.append(["string", arg.value])
            else:
                rows.append(["scalar", arg.dtype])
                words.append(arg)
        values, slots = (yield from self.each(words)), builder.alloca(f"[{len(words)} x i64]", "slots")
        places = [builder.value(f"getelementptr i64, ptr {slots}, i64 {at}") for at in range(len(words))]
        for place, value, word in zip(places, values, words):
            self._put(place, value, word.dtype)
        name = x.args[0].value
        description = yield ir.StringImm(json.dumps([CALLBACK_VERSION, name, x.dtype if is_used else None, rows]))
        callback = builder.value(f"load ptr, ptr {builder.value('getelementptr ptr, ptr %call, i64 5')}")
        builder.do(f"call void {callback}(ptr {description}, ptr {slots}, ptr %call)")
        with self._when(builder.value(f"icmp eq i64 {builder.value(f'load i64, ptr {slots}')}, 0")):
            self._fail("assert", f"the call of {name!r} was interrupted")
        return builder.value(f"load {type_of(x.dtype)}, ptr {places[1]}")

    def _return(self, x: ir.Call) -> Visit[str]:
        if self.is_parallel:
            raise TreadleError("tir.ret cannot leave a parallel loop; make the loop serial")
        if len(x.args) != 1 or (dtype := x.args[0].dtype) == "handle" or info(dtype).lanes > 1:
            raise TreadleError("tir.ret takes one number; return arrays through the function's arguments")
        value, slot = (yield x.args[0]), self.b.alloca("i64", "result")
        self._put(slot, value, dtype)
        with self._when("true"):
            self._fail("return", dtype, self.b.value(f"load i64, ptr {slot}"))
        return "poison"

    def _named_intrinsic(self, x: Any) -> Visit[str]:
        """It is left undeclared, so that LLVM picks the overload and checks the types."""
        if len(x.args) < 2 or not str(name := getattr(x.args[0], "value", "")).startswith("llvm."):
            raise TreadleError("a call of an LLVM intrinsic takes its name, such as 'llvm.ctpop', a count and operands")
        values, self.shared.names_intrinsics = (yield from self.each(x.args[2:])), True
        listed = ", ".join(f"{type_of(arg.dtype)} {value}" for arg, value in zip(x.args[2:], values))
        return self.b.value(f"call {type_of(x.dtype)} {symbol(name)}({listed})" + UNUSED_RESULT * (x is self.discarded))

    def visit_Call(self, x: ir.Call) -> Visit[str]:
        if x.op.name in EXTERNS and x is not self.discarded:
            self.shared.valued.add(getattr(x.args[0], "value", ""))
        if x.op.name == "tir.call_packed":
            return (yield from self._call_python(x))
        if x.op.name == "tir.ret":
            return (yield from self._return(x))
        if x.op.name in ("tir.call_llvm_intrin", "tir.call_llvm_pure_intrin"):
            return (yield from self._named_intrinsic(x))
        if x.op.name == "tir.checked_index":
            return (yield from self._checked_index(x))
        if x.op.name == "tir.call_linked":
            return (yield from self._call_function(x))
        if x.op.name == "tir.prefetch":  # for reading, into every level, as data
            hints = (("i32", hint) for hint in "031")
            self.b.do(self.b.declared("void", "llvm.prefetch.p0", ("ptr", (yield x.args[0])), *hints))
            return "0"
        if x.op.name == "tir.array":
            return (yield x.args[0])
        if x.op.name == "tir.module_buffer":
            return symbol(f"treadle_buffer.{getattr(x.args[0], 'value', '')}")
        if x.op.name == "tir.workspace":
            base = "%own" if ir.is_const(x.args[1], 1) else "%workspace"
            offset = self.hidden((yield x.args[0]), x.args[:1])
            return self.b.pure(f"getelementptr i8, ptr {base}, i64 {offset}", offset)
        if x.op.name == "tir.address_of" and isinstance(load := x.args[0], ir.Load):
            return (yield from self.address(load.buffer_var, info(load.dtype).scalar, first_lane(load.index)))
        return (yield from super().visit_Call(x))
