"""Lowered expressions as C. A visit gives the text, and may first add lines that declare temporaries.

A value gets a temporary if it is used twice or its text grows long. Integer arithmetic on data goes through
helpers that wrap; arithmetic on indices cannot overflow, and is written plainly.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import ir
from treadle.codegen.printer.helpers import Helpers
from treadle.codegen.printer.names import Names, is_identifier, is_in_library, string
from treadle.codegen.printer.text import (
    Text,
    binary,
    block,
    call,
    choice,
    converted,
    indented,
    literal,
    padded_lanes,
    suffix,
    unary,
)
from treadle.errors import TreadleError
from treadle.ir import libm
from treadle.ir.dtype import info, integer_limits, with_lanes
from treadle.ir.intrinsics import EXTERNS, PURE
from treadle.ir.op import MAX_NESTED_CHOICES, Case, choice_chain
from treadle.ir.traverse import Visit, Walker, is_pure, pre_order

MAX_TEXT, MAX_REPEATED_TEXT = 200, 24

_SIGNS: dict[Any, str] = {
    **{ir.Add: "+", ir.Sub: "-", ir.Mul: "*", ir.Div: "/", ir.Mod: "%"},
    **{ir.EQ: "==", ir.NE: "!=", ir.LT: "<", ir.LE: "<=", ir.GT: ">", ir.GE: ">="},
    **{"tir.bitwise_and": "&", "tir.bitwise_or": "|", "tir.bitwise_xor": "^"},
    **{"tir.shift_left": "<<", "tir.shift_right": ">>"},
}
_WRAPPING = {"+": "add", "-": "subtract", "*": "multiply", "<<": "shift_left"}
_FUSSY = {"/": "divide", "%": "remainder", "<<": "shift_left", ">>": "shift_right"}


class Expressions(Walker):
    #: The dialect, as messages name it.
    language = "C"

    def __init__(self, helpers: Helpers, names: Names) -> None:
        super().__init__()
        self.helpers, self.names = helpers, names
        #: The prototypes of the functions called that no standard header has.
        self.externs: dict[str, str] = {}
        self.values: dict[ir.Var, Text] = {}
        #: Sizes, which are int64_t whatever their type in the IR.
        self.wide: set[ir.Var] = set()
        self.used: set[ir.Var] = set()
        self.lines: list[str] = []
        self.in_index = False
        self._uses: collections.Counter[int] = collections.Counter()

    @contextlib.contextmanager
    def block(self) -> Iterator[list[str]]:
        """Collects the lines of a C block."""
        outer, self.lines = self.lines, []
        with self.names.block():
            yield self.lines
        self.lines = outer

    @contextlib.contextmanager
    def statement(self, *roots: ir.Expr) -> Iterator[None]:
        """Expressions are evaluated afresh in each statement, since memory may have changed."""
        parts = pre_order(ir.SeqStmt([ir.Evaluate(root) for root in roots]))
        self._uses = collections.Counter(id(child) for part in parts for child in part.children())
        with self.scope():
            yield

    def declare(self, dtype: str, hint: str, value: Text) -> Text:
        name = self.names.new(hint)
        self.lines.append(f"const {self.helpers.type(dtype)} {name} = {value};")
        return Text(name)

    def named(self, dtype: str, value: Text) -> Text:
        """Text that may be repeated."""
        return value if value.code.replace(".", "").replace("_", "").isalnum() else self.declare(dtype, "t", value)

    def index(self, x: ir.Expr) -> Visit[Text]:
        outer, self.in_index = self.in_index, self.in_index or is_pure(x)
        result = yield x
        self.in_index = outer
        return result

    def visit_Expr(self, x: Any) -> Visit[Text]:
        spell = next((f for kind in type(x).__mro__ if (f := getattr(self, f"spell_{kind.__name__}", None))), None)
        if spell is None:
            raise TreadleError(f"the {self.language} back end cannot compile a {type(x).__name__}")
        text = yield from spell(x)
        is_shared = self._uses[id(x)] > 1 and (len(text.code) > MAX_REPEATED_TEXT or type(x) is ir.Call)
        is_held = (is_shared or len(text.code) > MAX_TEXT) and x.dtype != "handle"
        return self.named(x.dtype, text) if is_held else text

    def visit_Var(self, x: ir.Var) -> Text:
        self.used.add(x)
        return self.values[x]

    def visit_IntImm(self, x: ir.IntImm | ir.FloatImm) -> Text:
        return literal(x.value, x.dtype)

    visit_FloatImm = visit_IntImm

    def visit_StringImm(self, x: ir.StringImm) -> Text:
        return converted("void *", Text(string(x.value)))

    def arithmetic(self, sign: str, dtype: str, a: Text, b: Text) -> Text:
        kind, helpers = info(dtype), self.helpers
        if kind.is_float or kind.kind == "bool":
            return binary(sign, a, b)
        if sign in _FUSSY and kind.lanes not in (1, padded_lanes(dtype)):  # the spare lanes hold anything
            return helpers.lanewise(
                _FUSSY[sign], dtype, [dtype] * 2, functools.partial(self.arithmetic, sign, kind.scalar), a, b
            )
        is_index = self.in_index and dtype == "int64" and sign != "<<"
        is_defined = kind.kind == "uint" and (kind.lanes > 1 or (kind.bits == 32 and sign != "<<"))
        if sign in _WRAPPING and not (is_index or is_defined):
            return helpers.wrapping(_WRAPPING[sign], sign, dtype, a, b)
        return binary(sign, converted(helpers.type(dtype), a) if sign == ">>" and a.code[0] in "-0123456789" else a, b)

    def spell_BinaryOp(self, x: ir.BinaryOp) -> Visit[Text]:
        a, b = (yield x.a), (yield x.b)
        if type(x) is ir.Mul and type(x.b) is ir.FloatImm and x.b.value == -1:
            return unary("-", a)
        return self.arithmetic(_SIGNS[type(x)], x.dtype, a, b)

    def spell_Compare(self, x: ir.Compare) -> Visit[Text]:
        dtype, sign = x.a.dtype, _SIGNS[type(x)]
        kind = info(dtype)
        a, b = (yield from self.index(x.a)), (yield from self.index(x.b))
        if kind.lanes > 1:
            a, b = (unary("-", side) if kind.kind == "bool" else side for side in (a, b))
            return self.helpers.to_mask(dtype, binary(sign, a, b))
        if kind.is_float or (kind.scalar == "int64" and a != b and is_pure(x)):
            return binary(sign, a, b)
        # Compilers warn of a comparison that the operands' types or spelling decide.
        return self.helpers.formula(
            type(x).__name__.lower(), "bool", ["uint8" if dtype == "bool" else dtype] * 2, f"a {sign} b", a, b
        )

    def spell_Min(self, x: ir.BinaryOp) -> Visit[Text]:
        a, b, kind = (yield x.a), (yield x.b), info(x.dtype)
        sign = "<" if type(x) is ir.Min else ">"
        if kind.lanes == 1:
            code = f"b {sign} a{' || isnan(b)' * kind.is_float} ? b : a"
        else:
            test = Text(f"(b {sign} a) | (b != b)" if kind.is_float else f"b {sign} a")
            code = self.helpers.select(x.dtype, self.helpers.to_mask(x.dtype, test), Text("b"), Text("a")).code
        return self.helpers.formula(type(x).__name__.lower(), x.dtype, [x.dtype] * 2, code, a, b)

    spell_Max = spell_Min

    def _lazily(self, x: ir.Expr) -> Visit[tuple[list[str], Text]]:
        """An operand that may not be evaluated, and the lines that belong to it alone."""
        with self.block() as lines, self.scope(inherit=True):
            return lines, (yield x)

    def branch(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr, joined: Any = choice) -> Visit[Text]:
        test = yield condition
        with self.names.block():
            name = self.names.new("chosen")
            (first, x), (second, y) = (yield from self._lazily(a)), (yield from self._lazily(b))
        if not first and not second:
            is_bare = a.dtype in ("int64", "uint64") and type(a) is type(b) is ir.IntImm
            return joined(test, converted(self.helpers.type(a.dtype), x) if is_bare else x, y)
        self.names.taken[name] = None
        self.lines += [
            f"{self.helpers.type(a.dtype)} {name};",
            f"if ({test}) {{",
            *indented([*first, f"{name} = {x};"]),
        ]
        self.lines += ["} else {", *indented([*second, f"{name} = {y};"]), "}"]
        return Text(name)

    def spell_And(self, x: ir.BinaryOp) -> Visit[Text]:
        if x.dtype != "bool":
            return binary("&" if type(x) is ir.And else "|", (yield x.a), (yield x.b))
        if is_pure(x.b):
            return binary("&&" if type(x) is ir.And else "||", (yield x.a), (yield x.b))
        if type(x) is ir.And:
            return (yield from self.branch(x.a, x.b, ir.FALSE, lambda a, b, _: binary("&&", a, b)))
        return (yield from self.branch(x.a, ir.TRUE, x.b, lambda a, _, b: binary("||", a, b)))

    spell_Or = spell_And

    def spell_Not(self, x: ir.Not) -> Visit[Text]:
        return unary("!" if x.dtype == "bool" else "~", (yield x.a))

    def _first_of(self, cases: Sequence[Case], last: ir.Expr) -> Visit[Text]:
        name = self.names.new("chosen")
        with self.block() as lines, self.scope(inherit=True):
            for condition, outcome, value in cases:
                test = yield condition
                own, text = yield from self._lazily(value)
                lines += block(f"if ({test if outcome else unary('!', test)})", [*own, f"{name} = {text};", "break;"])
            lines.append(f"{name} = {(yield last)};")
        self.lines += [f"{self.helpers.type(last.dtype)} {name};", "do {", *indented(lines), "} while (0);"]
        return Text(name)

    def spell_Select(self, x: Any) -> Visit[Text]:
        condition, a, b = x.children()
        if condition.dtype == "bool":
            if len((chain := choice_chain(x, self.memo))[0]) > MAX_NESTED_CHOICES:
                return (yield from self._first_of(*chain))
            return (yield from self.branch(condition, a, b))
        return self.helpers.select(x.dtype, (yield condition), (yield a), (yield b))

    def _saturated(self, source: str, target: str, value: Text) -> Text:
        (low, high), own = integer_limits(target), self.helpers.type(target)
        lines = [
            "if (isnan(a)) return 0;",
            f"if (a <= {literal(low, source)}) return {literal(low, target)};",
            f"return a >= {literal(high + 1, source)} ? {literal(high, target)} : ({own})a;",
        ]
        return self.helpers.function(f"saturate_{suffix(target)}", target, [source], lambda: lines, value)

    def cast(self, source: str, target: str, value: Text) -> Text:
        old, new, helpers = info(source), info(target), self.helpers
        if "float16" in (old.scalar, new.scalar):
            return helpers.halves(source, target, value)
        if old.is_float and new.is_integer:
            lane = functools.partial(self._saturated, old.scalar, new.scalar)
            return helpers.lanewise(f"saturate_{suffix(new.scalar)}", target, [source], lane, value)
        if new.lanes == 1:
            return binary("!=", value, Text("0")) if target == "bool" else converted(helpers.type(target), value)
        if new.kind == "bool":
            return helpers.to_mask(source, binary("!=", value, Text("0")))
        return call("__builtin_convertvector", unary("-", value) if old.kind == "bool" else value, helpers.type(target))

    def spell_Cast(self, x: ir.Cast) -> Visit[Text]:
        value = yield x.value
        is_same = x.dtype == x.value.dtype or (
            x.dtype == "int64" and type(x.value) in (ir.Var, ir.SizeVar) and x.value in self.wide
        )
        if x.dtype == "bool" and info(x.value.dtype).is_integer:
            return self.helpers.formula("is_set", "bool", [x.value.dtype], "a != 0", value)
        return value if is_same else self.cast(x.value.dtype, x.dtype, value)

    def spell_Let(self, x: ir.Let) -> Visit[Text]:
        self.values[x.var] = self.declare(x.var.dtype, x.var.name, (yield x.value))
        with self.scope():
            body = yield x.body
        self.lines += [f"(void){self.values[x.var]};"] * (x.var not in self.used)
        return body

    def spell_Broadcast(self, x: ir.Broadcast) -> Visit[Text]:
        value = yield x.value
        return self.helpers.splat(
            x.dtype, unary("-", converted("int32_t", value)) if x.value.dtype == "bool" else value
        )

    def spell_Ramp(self, x: ir.Ramp) -> Visit[Text]:
        scalar = info(x.dtype).scalar
        steps = self.helpers.vector(x.dtype, [literal(lane, scalar) for lane in range(x.lanes)])
        if not ir.is_const(x.stride, 1):
            steps = self.arithmetic("*", x.dtype, steps, self.helpers.splat(x.dtype, (yield x.stride)))
        if ir.is_const(x.base, 0):
            return steps
        return self.arithmetic("+", x.dtype, self.helpers.splat(x.dtype, (yield x.base)), steps)

    def spell_Shuffle(self, x: ir.Shuffle) -> Visit[Text]:
        lanes: list[str] = []
        for part in x.vectors:
            value, count = self.named(part.dtype, (yield part)), info(part.dtype).lanes
            lanes += (
                [f"{value}[{at}]" for at in range(count)]
                if count > 1
                else [f"-{value}" if part.dtype == "bool" else value.code]
            )
        picked = [lanes[int(at)] for at in x.indices]  # type: ignore[call-overload]
        if len(picked) > 1:
            return self.helpers.vector(x.dtype, picked)
        return binary("!=", Text(picked[0]), Text("0")) if x.dtype == "bool" else Text(picked[0])

    def _extern(self, name: str, dtype: str, args: Sequence[ir.Expr]) -> Visit[Text]:
        if not is_identifier(name):
            raise TreadleError(f"{name!r} cannot be the name of a C function")
        values, types = (yield from self.each(args)), [arg.dtype for arg in args]
        if not is_in_library(name):
            result, *listed = (self.helpers.type(info(kind).scalar) for kind in (dtype, *types))
            self.externs[name] = f"{result} {name}({', '.join(listed) or 'void'});"
        return self.helpers.lanewise(
            libm.family(name) or f"call_{name.lower()}", dtype, types, functools.partial(call, name), *values
        )

    def _count_bits(self, verb: str, source: str, result: str, value: Text) -> Text:
        bits, own = info(source).bits, self.helpers.type(result)
        step = "n += rest & 1" if verb == "popcount" else "--n"
        lines = [
            f"{own} n = {0 if verb == 'popcount' else bits};",
            f"for (uint{bits}_t rest = (uint{bits}_t)a; rest; rest >>= 1) {step};",
            "return n;",
        ]
        return self.helpers.function(verb, result, [source], lambda: lines, value)

    def _unary(self, verb: str, source: str, dtype: str, a: Text) -> Text | None:
        helpers, kind = self.helpers, info(source)
        match verb:
            case "likely":
                return a
            case "bitwise_not":
                flipped = unary(
                    "!" if dtype == "bool" else "~",
                    converted(helpers.type(dtype), a) if a.code[0] in "-0123456789" else a,
                )
                return converted(helpers.type(dtype), flipped) if kind.kind == "uint" and kind.lanes == 1 else flipped
            case "isnan":
                code = helpers.to_mask(source, Text("a != a")).code if kind.lanes > 1 else "isnan(a)"
                return helpers.formula("is_nan", dtype, [source], code, a)
            case "reinterpret" if kind.lanes > 1:
                return converted(helpers.type(dtype), a)
            case "reinterpret":
                lines = [f"{helpers.type(dtype)} r;", "memcpy(&r, &a, sizeof r);", "return r;"]
                return (
                    a
                    if suffix(source) == suffix(dtype)
                    else helpers.function(f"as_{suffix(dtype)}", dtype, [source], lambda: lines, a)
                )
            case "fabs" if kind.lanes > 1:
                bits = helpers.type(integers := with_lanes(f"int{kind.bits}", kind.lanes))
                code = f"({helpers.type(dtype)})(({bits})a & {integer_limits(info(integers).scalar)[1]})"
                return helpers.formula("fabs", dtype, [dtype], code, a)
            case "any_lane":
                code = " | ".join(f"a[{at}]" for at in range(kind.lanes))
                return helpers.formula("any", "bool", [source], f"({code}) != 0", a) if kind.lanes > 1 else a
            case "popcount" | "clz":
                lane = functools.partial(self._count_bits, verb, kind.scalar, info(dtype).scalar)
                return helpers.lanewise(verb, dtype, [source], lane, a)
        return None

    def spell_Call(self, x: ir.Call) -> Visit[Text]:
        name, kind = x.op.name, info(x.dtype)
        verb = name.removeprefix("tir.")
        if name == "tir.if_then_else":
            return (yield from self.spell_Select(x))
        if name in _SIGNS:
            a, b = yield from self.each(x.args)
            if x.dtype == "bool":  # Clang takes `&` between bools for a mistake
                a = converted("int", a)
            return self.arithmetic(_SIGNS[name], x.dtype, a, b)
        if name in EXTERNS:
            return (yield from self._extern(getattr(x.args[0], "value", ""), x.dtype, x.args[1:]))
        if verb == "fma" and kind.lanes > 1:
            return self.helpers.formula("fma", x.dtype, [x.dtype] * 3, "a * b + c", *(yield from self.each(x.args)))
        if len(x.args) == 1 and (text := self._unary(verb, x.args[0].dtype, x.dtype, (yield x.args[0]))):
            return text
        if name in PURE and verb in libm.PARAMETERS:
            return (yield from self._extern(libm.c_name(verb, kind.bits), x.dtype, x.args))
        raise TreadleError(f"the {self.language} back end does not know the operator {name}")
