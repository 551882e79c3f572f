"""The body of a kernel, as CUDA's dialect of the printer.

Every integer has its type in the IR. A thread that fails records the fault and goes on, so that it still
reaches each barrier.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import ir
from treadle.codegen.common import Faults, fault_number, is_contiguous
from treadle.codegen.cuda.helpers import CudaHelpers
from treadle.codegen.cuda.ranges import Ranges
from treadle.codegen.cuda.tensor_cores import TENSOR_CORES
from treadle.codegen.printer.memory import element_count
from treadle.codegen.printer.names import Names, comment
from treadle.codegen.printer.statements import Statements
from treadle.codegen.printer.text import Text, binary, block, call, choice, converted, element_type, indented, unary
from treadle.errors import TreadleError
from treadle.ir import libm
from treadle.ir.buffer import scope_of
from treadle.ir.dtype import info, round_float
from treadle.ir.printer import brief
from treadle.ir.traverse import Visit, pre_order, statements

ALIGNMENT = 16
#: Of shared memory, and so of each buffer of whole swizzled tiles in it.
TILE_ALIGNMENT = 1024
COPY_SIZES = (4, 8, 16)

_PLAIN: dict[type, str] = {
    **{ir.Add: "+", ir.Sub: "-", ir.Mul: "*"},
    **{ir.EQ: "==", ir.NE: "!=", ir.LT: "<", ir.LE: "<=", ir.GT: ">", ir.GE: ">="},
}
_SHUFFLES = {f"tir.tvm_warp_shuffle{way}": f"__shfl{way}_sync" for way in ("", "_up", "_down", "_xor")}


class KernelBody(Statements):
    language = "CUDA"
    helpers: CudaHelpers

    def __init__(self, helpers: CudaHelpers, names: Names, faults: Faults) -> None:
        super().__init__(helpers, names)
        self.faults, self.takes_status = faults, False
        self.ranges = Ranges()
        self.shared_bytes, self._shared_offsets = 0, dict[ir.Var, int]()
        #: The bytes that each pointer must be aligned to.
        self.alignments: dict[ir.Var, int] = collections.defaultdict(int)

    def place_shared(self, body: ir.Stmt) -> None:
        """Lay out shared memory. Buffers of whole tiles go first, so that they are aligned with no padding."""
        sizes: dict[ir.Var, int] = {}
        for x in (x for x in statements(body) if type(x) is ir.Allocate):
            if not all(type(extent) is ir.IntImm for extent in x.extents):
                raise TreadleError(f"{x.buffer_var.name} is allocated inside a kernel, so its size must be a constant")
            if scope_of(x.buffer_var).startswith(("shared", "warp")):
                sizes[x.buffer_var] = max(sizes.get(x.buffer_var, 0), element_count(x) * info(x.dtype).bytes)
        for var in sorted(sizes, key=lambda var: sizes[var] % TILE_ALIGNMENT != 0):
            self._shared_offsets[var] = self.shared_bytes
            self.shared_bytes += -(-sizes[var] // ALIGNMENT) * ALIGNMENT

    def aligned(self, pointer: ir.Var, dtype: str, index: ir.Expr, size: int) -> Visit[Text]:
        """The address of an element at which `size` bytes are accessed at once."""
        self.used.add(pointer)
        self.alignments[pointer] = max(self.alignments[pointer], size)
        return self.address(pointer, dtype, index)

    def failure(self, kind: str, message: str, index: object = 0, extent: object = 0) -> list[str]:
        self.takes_status = True
        report = self.helpers.report(fault_number(self.faults, kind, message), index, extent)
        return [f"/* {comment(message)} */", f"{report};"]

    def spell_BinaryOp(self, x: ir.BinaryOp) -> Visit[Text]:
        if x.dtype == "int32" and type(x) in _PLAIN and self.ranges.fits(x):
            return binary(_PLAIN[type(x)], (yield x.a), (yield x.b))
        return (yield from super().spell_BinaryOp(x))

    def spell_Compare(self, x: ir.Compare) -> Visit[Text]:
        if x.a.dtype == "int32":
            return binary(_PLAIN[type(x)], (yield x.a), (yield x.b))
        return (yield from super().spell_Compare(x))

    def spell_Min(self, x: ir.BinaryOp) -> Visit[Text]:
        if x.dtype == "float32":
            return self.helpers.extreme(type(x).__name__.lower(), (yield x.a), (yield x.b))
        return (yield from super().spell_Min(x))

    spell_Max = spell_Min

    def spell_Let(self, x: ir.Let) -> Visit[Text]:
        self.ranges.bind(x.var, x.value, x.value)
        return super().spell_Let(x)

    def cast(self, source: str, target: str, value: Text) -> Text:
        if (source, target) == ("float64", "float16"):
            return self.helpers.double_to_half(value)
        if "bfloat16" in (source, target):
            return self.helpers.bfloat(value, source == "bfloat16")
        return super().cast(source, target, value)

    def _count_bits(self, verb: str, source: str, result: str, value: Text) -> Text:
        bits = info(source).bits
        count = call(f"__{verb[:4]}{'ll' * (bits == 64)}", converted(f"uint{bits}_t", value))
        count = binary("-", count, Text(str(32 - bits))) if verb == "clz" and bits < 32 else count
        return converted(self.helpers.type(result), count)

    def spell_Call(self, x: ir.Call) -> Visit[Text]:
        return (yield from CALLS[x.op.name](self, x) if x.op.name in CALLS else super().spell_Call(x))

    def visit_Evaluate(self, x: ir.Evaluate) -> Visit[None]:
        if type(x.value) is not ir.Call or x.value.op.name not in EFFECTS:
            return (yield from super().visit_Evaluate(x))
        with self.statement(*x.value.args):
            text = yield from EFFECTS[x.value.op.name](self, x.value)
        self.lines.append(f"{text};")

    def visit_Store(self, x: ir.Store) -> Visit[None]:
        value: Any = x.value
        kind = info(value.dtype)
        if kind.lanes == 1:
            return (yield from super().visit_Store(x))
        size, is_fill = kind.bytes * kind.lanes, isinstance(getattr(value, "value", None), ir.IntImm | ir.FloatImm)
        accesses: list[Any] = [x] if is_fill else [x, value]
        if size not in COPY_SIZES or not all(map(_is_whole_vector, accesses)):
            raise TreadleError(
                f"{x.buffer_var.name} is given the vector {brief(value)}, but a GPU thread only copies whole vectors "
                "of 4, 8 or 16 bytes; use scalars, in a loop that is vectorised"
            )
        with self.statement(*(access.index.base for access in accesses)):
            places = []
            for access in accesses:
                places.append((yield from self.aligned(access.buffer_var, kind.scalar, access.index.base, size)))
        if is_fill:
            number = round_float(value.value.value, kind.scalar) if kind.is_float else value.value.value
            words = np.full(8 // kind.bytes, number, kind.scalar).view("uint32").tolist()
            self.lines.append(f"{self.helpers.fill(size, places[0], words)};")
        else:
            self.lines.append(f"{self.helpers.copy(size, *places)};")

    def visit_AttrStmt(self, x: ir.AttrStmt) -> Visit[None]:
        if x.attr_key in ("thread_extent", "virtual_thread"):
            raise TreadleError(f"{x.node.thread_tag} is launched inside a kernel; launch all threads at its top")
        return super().visit_AttrStmt(x)

    def visit_LetStmt(self, x: ir.LetStmt) -> Visit[None]:
        self.ranges.bind(x.var, x.value, x.value)
        yield from super().visit_LetStmt(x)
        for part in pre_order(x.value) if x.var in self.alignments else ():
            if isinstance(source := getattr(part, "buffer_var", part), ir.Var) and source.dtype == "handle":
                self.alignments[source] = max(self.alignments[source], self.alignments[x.var])

    def visit_Allocate(self, x: ir.Allocate) -> Visit[None]:
        var, element = x.buffer_var, element_type(x.dtype)
        name, count, self.elements[var] = self.names.new(var.name), element_count(x), element
        if var in self._shared_offsets:
            declaration = f"{element} *const {name} = ({element} *)(shared_memory + {self._shared_offsets[var]});"
        else:
            declaration = f"__align__({ALIGNMENT}) {element} {name}[{count}];"
        yield from self.in_scope(var, name, declaration, x.body)

    def visit_AssertStmt(self, x: ir.AssertStmt) -> Visit[None]:
        """A thread that fails skips what the assertion guards, unless other threads would wait for it there."""
        if any(type(part) is ir.Call and part.op.name in (*EFFECTS, *_SHUFFLES) for part in pre_order(x.body)):
            return (yield from super().visit_AssertStmt(x))
        yield from super().visit_AssertStmt(x.replace(body=ir.NO_OP))
        if rest := (yield from self.inside(x.body)):
            self.lines[-1:] = ["} else {", *indented(rest), "}"]

    def visit_For(self, x: ir.For) -> Visit[None]:
        if x.kind == ir.ForKind.THREAD_BINDING:
            raise TreadleError(f"loop {x.loop_var.name} is still bound to threads inside a kernel")
        self.ranges.bind(x.loop_var, x.min, x.min + (x.extent - 1))
        pragma = "#pragma unroll" * (x.kind == ir.ForKind.UNROLLED)
        return self.loop(x, x.loop_var.dtype, self.inside(x.body), pragma)


def _is_whole_vector(access: Any) -> bool:
    return type(access) in (ir.Load, ir.Store) and is_contiguous(access.index) and access.predicate is ir.TRUE


def _checked_index(body: KernelBody, x: Any) -> Visit[Text]:
    position, extent, what, wanted = x.args
    index = body.declare("int64", "index", (yield position.astype("int64")))
    limit = body.named("int64", (yield from body.index(extent)))
    test = binary("||", binary("<", index, Text("0")), binary(">=", index, limit))
    is_outside = body.declare("bool", "outside", test if ir.is_const(wanted, 1) else binary("&&", (yield wanted), test))
    body.lines += block(f"if ({is_outside})", body.failure("index", what.value, index, limit))
    return choice(is_outside, Text("0"), index)


def _shuffle(body: KernelBody, x: ir.Call) -> Visit[Text]:
    mask, value, lane, width = yield from body.each(x.args[:4])
    own = body.helpers.type(x.dtype)
    if info(x.dtype).bits >= 32:
        is_typed = type(x.args[1]) is not ir.IntImm
        return call(_SHUFFLES[x.op.name], mask, value if is_typed else converted(own, value), lane, width)
    return converted(own, call(_SHUFFLES[x.op.name], mask, converted("int32_t", value), lane, width))


def _active_mask(body: KernelBody, x: ir.Call) -> Visit[Text]:
    return call("__activemask", *(yield from body.each(x.args)))


def _rsqrt(body: KernelBody, x: ir.Call) -> Visit[Text]:
    return call(libm.c_name("rsqrt", info(x.dtype).bits), (yield x.args[0]))


def _sigmoid(body: KernelBody, x: ir.Call) -> Visit[Text]:
    small = call(libm.c_name("exp", info(x.dtype).bits), unary("-", call(libm.c_name("fabs", info(x.dtype).bits), "a")))
    lines = [f"const {body.helpers.type(x.dtype)} e = {small};", "return (a < 0 ? e : 1) / (1 + e);"]
    return body.helpers.function("sigmoid", x.dtype, [x.dtype], lambda: lines, (yield x.args[0]))


def _barrier(body: KernelBody, x: Any) -> Visit[Text]:
    if (scope := x.args[0].value) not in ("shared", "shared.dyn", "warp"):
        raise TreadleError(f"a kernel has no barrier for the scope {scope!r}; split it into two kernels")
    yield from ()
    return call("__syncwarp" if scope == "warp" else "__syncthreads")


def _copy_async(body: KernelBody, x: Any) -> Visit[Text]:
    to, at, source, start, size, wanted = x.args
    if size.value not in COPY_SIZES:
        raise TreadleError(f"an asynchronous copy moves 4, 8 or 16 bytes, not {size.value}")
    start = start if ir.is_const(wanted, 1) else ir.Select(wanted, start, ir.const(0, start.dtype))
    places = []
    for var, index in ((to, at), (source, start)):
        places.append((yield from body.aligned(var, var.type_annotation.element_type.dtype, index, size.value)))
    return body.helpers.copy_async(size.value, places[0], places[1], (yield wanted))


def _commit_copies(body: KernelBody, x: Any) -> Visit[Text]:
    yield from ()
    return body.helpers.commit_copies()


def _wait_for_copies(body: KernelBody, x: Any) -> Visit[Text]:
    yield from ()
    return body.helpers.wait_for_copies(x.args[0].value)


Spelling = Callable[[KernelBody, Any], Visit[Text]]

#: The operators that give a value and that C spells otherwise, or not at all.
CALLS: dict[str, Spelling] = {
    **dict.fromkeys(_SHUFFLES, _shuffle),
    "tir.tvm_warp_activemask": _active_mask,
    "tir.checked_index": _checked_index,
    "tir.rsqrt": _rsqrt,
    "tir.sigmoid": _sigmoid,
}
#: The operators that are statements.
EFFECTS: dict[str, Spelling] = {
    "tir.tvm_storage_sync": _barrier,
    "tir.cp_async": _copy_async,
    "tir.cp_async_commit": _commit_copies,
    "tir.cp_async_wait": _wait_for_copies,
    **TENSOR_CORES,
}
