"""Lowered expressions as LLVM instructions. A visit gives the name of the value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle import ir
from treadle.codegen.llvm.builder import Builder, literal, quoted, suffix_of, type_of
from treadle.errors import TreadleError
from treadle.ir import intrinsics
from treadle.ir.dots import DOTS
from treadle.ir.dtype import info, with_lanes
from treadle.ir.op import MAX_NESTED_CHOICES, Case, choice_chain
from treadle.ir.traverse import Visit, Walker, is_pure, pre_order
from treadle.target.dots import NIBBLES, instruction_for
from treadle.target.machine import Machine

# For each operation: its instruction on floats, on signed and on unsigned integers.
_BINARY = {
    ir.Add: ("fadd", "add", "add"),
    ir.Sub: ("fsub", "sub", "sub"),
    ir.Mul: ("fmul", "mul", "mul"),
    ir.Div: ("fdiv", "sdiv", "udiv"),
    ir.Mod: ("frem", "srem", "urem"),
    ir.And: ("", "", "and"),
    ir.Or: ("", "", "or"),
    ir.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    ir.NE: ("fcmp une", "icmp ne", "icmp ne"),
    ir.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    ir.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    ir.GT: ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ir.GE: ("fcmp oge", "icmp sge", "icmp uge"),
    "tir.bitwise_and": ("", "and", "and"),
    "tir.bitwise_or": ("", "or", "or"),
    "tir.bitwise_xor": ("", "xor", "xor"),
    "tir.shift_left": ("", "shl", "shl"),
    "tir.shift_right": ("", "ashr", "lshr"),
}
_INTRINSICS = {
    **{f"tir.{name}": name for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "round", "copysign", "fma")},
    "tir.nearbyint": "nearbyint",
    "tir.popcount": "ctpop",
}
_LIBM = {f"tir.{name}" for name in (*intrinsics.UNARY_MATH, *intrinsics.BINARY_MATH)}


def _column(dtype: str) -> int:
    return {"float": 0, "int": 1}.get(info(dtype).kind, 2)


def _is_number(x: Any) -> bool:
    x = x.value if type(x) is ir.Broadcast else x
    return type(x) is ir.FloatImm and x.value == x.value


def lane_list(lanes: Sequence[int], scalar: str = "i32") -> str:
    return f"<{len(lanes)} x {scalar}> <{', '.join(f'{scalar} {lane}' for lane in lanes)}>"


def _is_cheap(x: ir.Expr) -> bool:
    """Whether it may be worked out even where it is not wanted."""
    names = (own.op.name for own in pre_order(x) if type(own) is ir.Call)
    return is_pure(x) and not any(name in _LIBM and name not in _INTRINSICS for name in names)


class Expressions(Walker):
    def __init__(self, declarations: dict[str, str], machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.b = Builder(declarations)
        self.values: dict[ir.Var, str] = {}

    def op(self, text: str, dtype: str, *operands: str) -> str:
        """A pure instruction. Only scalar integers move out of loops: vectors would fill the registers."""
        kind = info(dtype)
        return self.b.pure(text, *(operands if kind.lanes == 1 and not kind.is_float else ()))

    def intrinsic(self, name: str, dtype: str, *args: str) -> str:
        kind = type_of(dtype)
        return self.op(
            self.b.declared(kind, f"llvm.{name}.{suffix_of(dtype)}", *((kind, a) for a in args)), dtype, *args
        )

    def select(self, test: str, test_type: str, dtype: str, a: str, b: str) -> str:
        return self.op(
            f"select {type_of(test_type)} {test}, {type_of(dtype)} {a}, {type_of(dtype)} {b}", dtype, test, a, b
        )

    def splat(self, value: str, dtype: str) -> str:
        kind, scalar = type_of(dtype), type_of(info(dtype).scalar)
        first = self.b.pure(f"insertelement {kind} poison, {scalar} {value}, i32 0")
        return self.b.pure(f"shufflevector {kind} {first}, {kind} poison, <{info(dtype).lanes} x i32> zeroinitializer")

    def lane(self, value: str, dtype: str, at: int) -> str:
        return value if info(dtype).lanes == 1 else self.b.pure(f"extractelement {type_of(dtype)} {value}, i32 {at}")

    def from_lanes(self, dtype: str, lane: Callable[[int], str]) -> str:
        if info(dtype).lanes == 1:
            return lane(0)
        made = "poison"
        for at in range(info(dtype).lanes):
            made = self.b.value(
                f"insertelement {type_of(dtype)} {made}, {type_of(info(dtype).scalar)} {lane(at)}, i32 {at}"
            )
        return made

    def visit_Node(self, x: Any) -> Any:
        raise TreadleError(f"the LLVM back end cannot compile a {type(x).__name__}")

    def visit_Var(self, x: ir.Var) -> str:
        return self.values[x]

    def visit_IntImm(self, x: ir.IntImm | ir.FloatImm) -> str:
        return literal(x.value, x.dtype)

    visit_FloatImm = visit_IntImm

    def visit_StringImm(self, x: ir.StringImm) -> str:
        declarations, text = self.b.declarations, x.value + "\0"
        kind = f"[{len(text.encode())} x i8]"
        made = f"@text.{len(declarations)} = private constant {kind} c{quoted(text)}"
        return declarations.setdefault(text, made).split()[0]

    def _binary(self, key: Any, x: Any) -> Visit[str]:
        left, right = x.children()
        a, b = (yield left), (yield right)
        text = f"{_BINARY[key][_column(left.dtype)]} {type_of(left.dtype)} {a}, {b}"
        if key in (ir.Add, ir.Sub) and type(right) is ir.IntImm:
            return self.b.pure(text)  # stays by its use, where it folds into an address
        return self.op(text, left.dtype, a, b)

    def visit_BinaryOp(self, x: ir.BinaryOp) -> Visit[str]:
        return self._binary(type(x), x)

    def visit_And(self, x: ir.BinaryOp) -> Visit[str]:
        if x.dtype != "bool" or is_pure(x.b):
            return self._binary(type(x), x)
        return self._branch(x.a, x.b, ir.FALSE) if type(x) is ir.And else self._branch(x.a, ir.TRUE, x.b)

    visit_Or = visit_And

    def visit_Min(self, x: ir.BinaryOp) -> Visit[str]:
        left, right = (x.b, x.a) if _is_number(x.a) else (x.a, x.b)
        a, b, kind = (yield left), (yield right), info(x.dtype)
        if not kind.is_float:
            return self.intrinsic(("s" if kind.kind == "int" else "u") + type(x).__name__.lower(), x.dtype, a, b)
        # `b` wins only if it compares better, so a NaN in `a` comes through; then one in `b` is looked for.
        test_type = with_lanes("bool", kind.lanes)
        better = self.b.pure(f"fcmp {'olt' if type(x) is ir.Min else 'ogt'} {type_of(x.dtype)} {b}, {a}")
        chosen = self.select(better, test_type, x.dtype, b, a)
        if _is_number(right):
            return chosen
        # The NaN with all bits set, since choosing it is one `or`, and leaves the choice above a max instruction.
        integers = with_lanes(f"int{kind.bits}", kind.lanes)
        nan = self.b.pure(f"bitcast {type_of(integers)} {literal(-1, integers)} to {type_of(x.dtype)}")
        return self.select(self.b.pure(f"fcmp uno {type_of(x.dtype)} {b}, {b}"), test_type, x.dtype, nan, chosen)

    visit_Max = visit_Min

    def visit_Not(self, x: ir.Not) -> Visit[str]:
        a = yield x.a
        return self.op(f"xor {type_of(x.dtype)} {a}, {literal(1, x.dtype)}", x.dtype, a)

    def cast(self, value: str, source: str, target: str) -> str:
        old, new = info(source), info(target)
        if new.kind == "bool":
            return self.b.pure(f"{_BINARY[ir.NE][_column(source)]} {type_of(source)} {value}, zeroinitializer")
        if old.is_float and not new.is_float:
            name = f"llvm.fpto{'s' if new.kind == 'int' else 'u'}i.sat.{suffix_of(target)}.{suffix_of(source)}"
            return self.b.pure(self.b.declared(type_of(target), name, (type_of(source), value)))
        if new.is_float:
            word = ("fpext" if new.bits > old.bits else "fptrunc", "sitofp", "uitofp")[_column(source)]
        else:
            word = "trunc" if new.bits < old.bits else "sext" if old.kind == "int" else "zext"
        if type_of(source) == type_of(target):
            return value
        return self.op(f"{word} {type_of(source)} {value} to {type_of(target)}", target, value)

    def visit_Cast(self, x: ir.Cast) -> Visit[str]:
        return self.cast((yield x.value), x.value.dtype, x.dtype)

    def _branch(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> Visit[str]:
        test, builder = (yield condition), self.b
        starts, done, arms = (builder.label("then"), builder.label("else")), builder.label("join"), []
        with builder.region():
            builder.do(f"br i1 {test}, label %{starts[0]}, label %{starts[1]}")
            for start, arm in zip(starts, (a, b)):
                with builder.region(), self.scope(inherit=True):
                    builder.do(f"{start}:")
                    arms.append(f"[{(yield arm)}, %{start}.end]")
                    builder.do(f"br label %{start}.end", f"{start}.end:", f"br label %{done}")
        builder.do(f"{done}:")
        return builder.value(f"phi {type_of(a.dtype)} {', '.join(arms)}")

    def _first_of(self, cases: Sequence[Case], last: ir.Expr) -> Visit[str]:
        builder, done, arms = self.b, self.b.label("join"), []
        with builder.region(), self.scope(inherit=True):
            for condition, outcome, value in cases:
                taken, later = builder.label("case"), builder.label("later")
                ways = (taken, later) if outcome else (later, taken)
                builder.do(f"br i1 {(yield condition)}, label %{ways[0]}, label %{ways[1]}", f"{taken}:")
                with builder.region(), self.scope(inherit=True):
                    arms.append(f"[{(yield value)}, %{taken}.end]")
                builder.do(f"br label %{taken}.end", f"{taken}.end:", f"br label %{done}", f"{later}:")
            arms.append(f"[{(yield last)}, %{done}.last]")
            builder.do(f"br label %{done}.last", f"{done}.last:", f"br label %{done}", f"{done}:")
        return builder.value(f"phi {type_of(last.dtype)} {', '.join(arms)}")

    def _selected(self, cases: Sequence[Case], last: ir.Expr) -> Visit[str]:
        rest = yield last
        for condition, outcome, value in reversed(cases):
            test, own = (yield condition), (yield value)
            rest = self.select(test, "bool", last.dtype, *((own, rest) if outcome else (rest, own)))
        return rest

    def visit_Select(self, x: Any) -> Visit[str]:
        condition, a, b = x.children()
        if len((chain := choice_chain(x, self.memo))[0]) > MAX_NESTED_CHOICES:
            return (yield from (self._selected if is_pure(x) else self._first_of)(*chain))
        if condition.dtype == "bool" and not (_is_cheap(a) and _is_cheap(b)):
            return (yield from self._branch(condition, a, b))
        return self.select((yield condition), condition.dtype, x.dtype, (yield a), (yield b))

    def visit_Let(self, x: ir.Let) -> Visit[str]:
        self.values[x.var] = yield x.value
        with self.scope():
            return (yield x.body)

    def visit_Broadcast(self, x: ir.Broadcast) -> Visit[str]:
        if isinstance(x.value, ir.IntImm | ir.FloatImm):
            return literal(x.value.value, x.dtype)
        value = yield x.value
        return value if x.lanes == 1 else self.splat(value, x.dtype)

    def visit_Ramp(self, x: ir.Ramp) -> Visit[str]:
        if x.lanes == 1:
            return (yield x.base)
        scalar, kind = info(x.dtype).scalar, type_of(x.dtype)
        numbers = ", ".join(f"{type_of(scalar)} {literal(lane, scalar)}" for lane in range(x.lanes))
        multiply, add = (_BINARY[key][_column(x.dtype)] for key in (ir.Mul, ir.Add))
        steps = self.b.pure(f"{multiply} {kind} <{numbers}>, {(yield ir.Broadcast(x.stride, x.lanes))}")
        return self.b.pure(f"{add} {kind} {(yield ir.Broadcast(x.base, x.lanes))}, {steps}")

    def visit_Shuffle(self, x: ir.Shuffle) -> Visit[str]:
        values, picks = (yield from self.each(x.vectors)), list(map(int, x.indices))  # type: ignore[arg-type]
        dtype = x.vectors[0].dtype
        if len(values) <= 2 and x.vectors[-1].dtype == dtype and min(info(dtype).lanes, len(picks)) > 1:
            return self.b.pure(
                f"shufflevector {type_of(dtype)} {values[0]}, {type_of(dtype)} {values[-1]}, {lane_list(picks)}"
            )
        lanes = [(value, v.dtype, at) for value, v in zip(values, x.vectors) for at in range(info(v.dtype).lanes)]
        return self.from_lanes(x.dtype, lambda at: self.lane(*lanes[picks[at]]))

    def _extern(self, name: str, dtype: str, args: Sequence[ir.Expr]) -> Visit[str]:
        """Call a C function, once for each lane."""
        values = yield from self.each(args)

        def once(at: int) -> str:
            typed = [
                (type_of(info(arg.dtype).scalar), self.lane(value, arg.dtype, at)) for arg, value in zip(args, values)
            ]
            return self.b.value(self.b.declared(type_of(info(dtype).scalar), name, *typed))

        return self.from_lanes(dtype, once)

    def _dot(self, x: ir.Call, *values: str) -> str:
        (*words, start), kind, bits = values, type_of(x.dtype), info(x.dtype).lanes * 32
        instruction = instruction_for(self.machine, x.op.name, bits) or instruction_for(self.machine, NIBBLES, bits)
        assert instruction is not None
        element = "bfloat" if instruction.elements == "bfloat16" else type_of(instruction.elements)
        narrow, intrinsic = f"<{bits // info(instruction.elements).bits} x {element}>", instruction.intrinsic
        args = [(narrow, self.b.pure(f"bitcast {type_of(x.args[0].dtype)} {word} to {narrow}")) for word in words]
        if instruction.accumulates:
            return self.b.pure(self.b.declared(kind, intrinsic, (kind, start), *args))
        if instruction.operator == NIBBLES:
            halves, widening = f"<{bits // 16} x i16>", instruction_for(self.machine, "tir.dot_i16", bits)
            assert widening is not None
            parts = (self.b.pure(self.b.declared(halves, intrinsic, *pair)) for pair in zip(args[::2], args[1::2]))
            total = functools.reduce(lambda a, b: self.b.pure(f"add {halves} {a}, {b}"), parts)
            intrinsic, args = widening.intrinsic, [(halves, total), (halves, "splat (i16 1)")]
        return self.b.pure(f"add {kind} {start}, {self.b.pure(self.b.declared(kind, intrinsic, *args))}")

    def visit_Call(self, x: ir.Call) -> Visit[str]:
        name = x.op.name
        if name == "tir.if_then_else":
            return (yield from self.visit_Select(x))
        if name in _BINARY:
            return (yield from self._binary(name, x))
        if name in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[name], x.dtype, *(yield from self.each(x.args)))
        if name in DOTS:
            return self._dot(x, *(yield from self.each(x.args)))
        if name in _LIBM:
            return (yield from self._extern(name[4:] + "f" * (info(x.dtype).bits == 32), x.dtype, x.args))
        if name in ("tir.call_extern", "tir.call_pure_extern") and isinstance(x.args[0], ir.StringImm):
            return (yield from self._extern(x.args[0].value, x.dtype, x.args[1:]))
        if len(x.args) == 1 and (value := self._unary(name, x.dtype, x.args[0].dtype, (yield x.args[0]))):
            return value
        raise TreadleError(f"the LLVM back end does not know the operator {name}")

    def _unary(self, name: str, dtype: str, source: str, a: str) -> str | None:
        kind = type_of(source)
        match name:
            case "tir.likely":
                return a
            case "tir.bitwise_not":
                return self.b.pure(f"xor {kind} {a}, {literal(-1, dtype)}")
            case "tir.isnan":
                return self.b.pure(f"fcmp uno {kind} {a}, {a}")
            case "tir.reinterpret":
                return self.b.pure(f"bitcast {kind} {a} to {type_of(dtype)}")
            case "tir.any_lane":
                return self.b.pure(self.b.declared("i1", f"llvm.vector.reduce.or.{suffix_of(source)}", (kind, a)))
            case "tir.clz":
                zeros = self.b.pure(self.b.declared(kind, f"llvm.ctlz.{suffix_of(source)}", (kind, a), ("i1", "false")))
                return self.cast(zeros, source, dtype)
        return None
