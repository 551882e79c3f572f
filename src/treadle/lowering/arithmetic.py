"""Spells out the operations whose meaning no machine instruction has.

Afterwards there is no floor division; `Div`, `Mod` and shifts cannot trap or be undefined; bools take part
only in logic; narrow floats are only stored and converted; the common maths functions are written out; and a dot
product is left only where the CPU has it, with the sum to add to as its last operand, after one or more pairs of words.
Products feeding sums become fused multiply-adds where the CPU has them, which is the one change of rounding
that `build` allows itself.
"""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.arith.simplify import uniform
from treadle.ir import intrinsics
from treadle.ir.dots import DOTS, Dot
from treadle.ir.dtype import INDEX_TYPES, info, with_lanes
from treadle.ir.traverse import is_pure, rewrite_pairs
from treadle.lowering import maths, rare_maths
from treadle.lowering.options import Options
from treadle.lowering.scoped import ScopedRewriter, function_context
from treadle.target.dots import MAX_NIBBLE_DOTS, NIBBLES, instruction_for

_MATH = {f"tir.{name}" for name in (*intrinsics.UNARY_MATH, *intrinsics.BINARY_MATH, *intrinsics.ROUNDING)}
_COMPUTING = {*_MATH, "tir.fabs", "tir.fma", "tir.isnan"}
_AS_LOGIC = {ir.Add: "or", ir.Max: "or", ir.Mul: "and", ir.Min: "and", ir.Sub: "xor"}
_PLAIN = {ir.Add, ir.Sub, ir.Mul}
_DIVISIONS = (ir.Div, ir.Mod, ir.FloorDiv, ir.FloorMod)


def call(name: str, *args: ir.Expr) -> ir.Expr:
    return ir.Call(args[0].dtype, f"tir.{name}", args)


def like(x: ir.Expr, value: float) -> ir.Expr:
    return ir.const(value, x.dtype)


def retyped(x: ir.Expr, scalar: str) -> ir.Expr:
    return x.astype(with_lanes(scalar, info(x.dtype).lanes))


def reinterpreted(x: ir.Expr, scalar: str) -> ir.Expr:
    return ir.Call(with_lanes(scalar, info(x.dtype).lanes), "tir.reinterpret", [x])


def _divide(kind: type, a: ir.Expr, b: ir.Expr, positive: bool) -> ir.Expr:
    """Integer division. `positive` says that a >= 0 and b >= 0 are proved."""
    divisor, floors, wants_quotient = uniform(b), kind in (ir.FloorDiv, ir.FloorMod), kind in (ir.Div, ir.FloorDiv)
    is_unsigned = info(a.dtype).kind == "uint"
    positive = positive or is_unsigned
    if divisor is not None and divisor > 0 and divisor & (divisor - 1) == 0 and (floors or positive):
        return (
            call("shift_right", a, like(a, divisor.bit_length() - 1))
            if wants_quotient
            else call("bitwise_and", a, like(a, divisor - 1))
        )
    zero, one, known = like(a, 0), like(a, 1), divisor is not None and divisor > 0
    if positive:  # a back end may move the division out of the condition that proves this, so -1 can still come
        traps: ir.Expr = ir.EQ(b, zero) if is_unsigned else ir.LE(b, zero)
    else:
        traps = ir.Or(ir.EQ(b, zero), ir.EQ(b, like(a, -1)))
    safe = b if known else ir.Select(traps, one, b)
    quotient: ir.Expr = ir.Div(a, safe)
    remainder: ir.Expr = ir.Mod(a, safe)
    if floors and not positive:
        rounded_up = (
            ir.LT(remainder, zero)
            if known
            else ir.And(ir.NE(remainder, zero), ir.LT(call("bitwise_xor", remainder, b), zero))
        )
        quotient = ir.Select(rounded_up, ir.Sub(quotient, one), quotient)
        remainder = ir.Select(rounded_up, ir.Add(remainder, b), remainder)
    if not wants_quotient:
        return remainder
    return quotient if known else ir.Select(traps, ir.Mul(a, b), quotient)  # a * 0 and a * -1 are the answers


def _shift(x: ir.Call) -> ir.Expr:
    (a, b), kind = x.args, info(x.dtype)
    if kind.kind == "bool":
        a, b = retyped(a, "uint8"), retyped(b, "uint8")
        return _shift(ir.Call(a.dtype, x.op, [a, b])).astype(x.dtype)
    if 0 <= (amount if (amount := uniform(b)) is not None else -1) < kind.bits:
        return x
    count = retyped(b, f"uint{kind.bits}")
    shifted = x.with_children([a, ir.Min(count, like(count, kind.bits - 1)).astype(x.dtype)])
    keeps_sign = x.op.name == "tir.shift_right" and kind.kind == "int"
    return shifted if keeps_sign else ir.Select(ir.LT(count, like(count, kind.bits)), shifted, like(a, 0))


def _to_half(x: ir.Expr) -> ir.Expr:
    """float64 to float16 with one rounding: the step through float32 rounds to odd."""
    near = retyped(x, "float32")
    back, bits = retyped(near, "float64"), reinterpreted(near, "uint32")
    toward_zero = ir.Select(ir.GT(call("fabs", back), call("fabs", x)), ir.Sub(bits, like(bits, 1)), bits)
    odd = ir.Select(ir.EQ(back, x), bits, call("bitwise_or", toward_zero, like(bits, 1)))
    return retyped(reinterpreted(odd, "float32"), "float16")


def _is_narrow(x: ir.Expr) -> bool:
    return info(x.dtype).is_float and info(x.dtype).bits == 16


def _to_bfloat(x: ir.Expr) -> ir.Expr:
    """From float32, to the nearest, with ties to even."""
    bits = reinterpreted(x, "uint32")
    odd = call("bitwise_and", call("shift_right", bits, like(bits, 16)), like(bits, 1))
    rounded = ir.Select(ir.NE(x, x), like(bits, 0x7FC00000), ir.Add(ir.Add(bits, odd), like(bits, 0x7FFF)))
    return reinterpreted(retyped(call("shift_right", rounded, like(bits, 16)), "uint16"), "bfloat16")


def _converted(x: ir.Expr, dtype: str) -> ir.Expr:
    """A cast. One from or to a narrow float goes by way of float32."""
    source, target = info(x.dtype).scalar, info(dtype).scalar
    if source == target or not {source, target} & {"float16", "bfloat16"}:
        return x.astype(dtype)
    if (source, target) == ("float64", "float16"):
        return _to_half(x)
    if source == "bfloat16":
        bits = retyped(reinterpreted(x, "uint16"), "uint32")
        x = reinterpreted(call("shift_left", bits, like(bits, 16)), "float32")
    return _to_bfloat(retyped(x, "float32")) if target == "bfloat16" else retyped(x, "float32").astype(dtype)


def _dot_by_parts(dot: Dot, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
    def element(word: ir.Expr, dtype: str, step: int) -> ir.Expr:
        bits = call("shift_right", word, like(word, step * 32 // dot.size))
        part = reinterpreted(retyped(bits, "uint16"), dtype) if info(dtype).is_float else retyped(bits, dtype)
        return _converted(part, total.dtype)

    for step in range(dot.size):
        total = ir.Add(total, ir.Mul(element(a, dot.left, step), element(b, dot.right, step)))
    return total


def _has_nibbles(word: ir.Expr) -> bool:
    """Whether each of its bytes is surely below 16."""
    masks = map(uniform, word.children()) if ir.is_call(word, "tir.bitwise_and") else ()
    return any(mask is not None and not mask & 0xF0F0F0F0 for mask in masks)


class _Spell(ScopedRewriter):
    def __init__(self, func: ir.PrimFunc, options: Options) -> None:
        super().__init__(function_context(func))
        assert options.machine is not None
        self.machine, self.calls_libm = options.machine, options.for_c
        self.on_gpu = options.gpu is not None
        self.has_fma = self.on_gpu or options.machine.vector.has_fma

    def _converted(self, x: ir.Expr, dtype: str) -> ir.Expr:
        """A GPU has instructions for each step that rounds."""
        if not self.on_gpu:
            return _converted(x, dtype)
        is_direct = x.dtype == dtype or (x.dtype, dtype) == ("float64", "float16")
        return (x if is_direct or not {x.dtype, dtype} & {"float16", "bfloat16"} else x.astype("float32")).astype(dtype)

    def _math(self, name: str, *args: ir.Expr) -> ir.Expr:
        x = args[0]
        if self.on_gpu:
            return call(name, *args)
        if not (self.calls_libm and info(x.dtype).lanes == 1 and name != "sigmoid"):
            if (written_out := maths.inlined(name, x, self.has_fma)) is not None:
                return written_out
            if (written_out := rare_maths.inlined(name, args, self.has_fma)) is not None:
                return written_out
        if name == "rsqrt":
            return ir.Div(like(x, 1), call("sqrt", x))
        return call("pow", like(x, 10), x) if name == "exp10" else call(name, *args)

    def _dot(self, name: str, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
        def has(operator: str) -> bool:
            return not self.on_gpu and instruction_for(self.machine, operator, info(total.dtype).lanes * 32) is not None

        if has(name):
            return ir.Call(total.dtype, name, [a, b, total])
        if name == "tir.dot_u8i8" and _has_nibbles(a):
            if has("tir.dot_i8"):
                return ir.Call(total.dtype, "tir.dot_i8", [a, b, total])
            if has(NIBBLES):
                earlier = total.children() if ir.is_call(total, name) else ()
                return ir.Call(
                    total.dtype, name, [a, b, *(earlier if 0 < len(earlier) < 2 * MAX_NIBBLE_DOTS else [total])]
                )
        return _dot_by_parts(DOTS[name], a, b, total)

    def visit_Expr(self, root: ir.Expr) -> ir.Expr:
        return rewrite_pairs(root, self._step, self.memo)

    def _is_positive(self, x: ir.Expr) -> bool:
        context = self.context
        return x.dtype in INDEX_TYPES and is_pure(x) and context.proves(context.sealed(context.linear(x), x.dtype))

    def _step(self, x: Any, original: Any) -> ir.Expr:
        kind = type(x)
        if kind in _PLAIN and x.dtype in INDEX_TYPES and type(x.b) is not ir.Call:
            return x
        if kind is ir.Cast:
            return self._converted(x.value, x.dtype) if _is_narrow(x) or _is_narrow(x.value) else x
        computes = isinstance(x, ir.BinaryOp) or (kind is ir.Call and x.op.name in _COMPUTING)
        if computes and _is_narrow(x.children()[0]):
            args = [
                self._converted(a, with_lanes("float32", info(a.dtype).lanes)) if _is_narrow(a) else a
                for a in x.children()
            ]
            is_real_call = kind is ir.Call and _is_narrow(x)
            wide = ir.Call(args[0].dtype, x.op, args) if is_real_call else x.with_children(args)
            return self._converted(self._step(wide, wide), x.dtype)
        if kind is ir.Call:
            if x.op.name in ("tir.shift_left", "tir.shift_right"):
                return _shift(x)
            if x.op.name in DOTS and len(x.args) == 2:
                return self._dot(x.op.name, x.args[0], x.args[1], like(x, 0))
            return self._math(x.op.name.removeprefix("tir."), *x.args) if x.op.name in _MATH else x
        if not isinstance(x, ir.BinaryOp):
            return x
        element = info(x.a.dtype)
        if element.kind == "bool" and kind in _AS_LOGIC:
            return call(f"bitwise_{_AS_LOGIC[kind]}", x.a, x.b)
        if element.kind == "bool" and kind in _DIVISIONS:
            return _divide(kind, retyped(x.a, "uint8"), retyped(x.b, "uint8"), True).astype(x.dtype)
        if element.is_integer and kind in _DIVISIONS:
            return _divide(kind, x.a, x.b, self._is_positive(original.a) and self._is_positive(original.b))
        if element.is_float and kind is ir.Mod:
            return call("fmod", x.a, x.b)
        if element.is_float and kind in (ir.FloorDiv, ir.FloorMod):
            whole = call("floor", ir.Div(x.a, x.b))
            return whole if kind is ir.FloorDiv else ir.Sub(x.a, ir.Mul(whole, x.b))
        if (
            kind is ir.Add
            and type(x.b) is ir.Call
            and x.b.op.name in DOTS
            and len(getattr(original.b, "args", ())) == 2
        ):
            return self._dot(x.b.op.name, x.b.args[0], x.b.args[1], x.a)
        if element.is_float and kind is ir.Add and self.has_fma:
            for product, addend in ((x.b, x.a), (x.a, x.b)):
                if type(product) is ir.Mul:
                    return call("fma", product.a, product.b, addend)
        return x


def spell_out_arithmetic(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    spell = _Spell(func, options)
    return func.with_body(spell(func.body)).with_attr(
        "treadle.workspace", list(map(spell, func.attr("treadle.workspace", ())))
    )
