"""The types and small functions that stand at the top of a file. Each is written once, when first used.

Vectors are those of GCC and Clang. Where their operators fall short, a helper uses an intrinsic if the user's
compiler flags allow it, and else goes lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.codegen.c.text import Text, block, call, held_as, indented, padded_lanes, scalar_type, suffix
from treadle.errors import TreadleError
from treadle.ir.dtype import info, with_lanes


class _Native(NamedTuple):
    """An intrinsic: the macro that says it may be used, and the statement that uses it."""

    macro: str
    code: str


def _x86(verb: str, dtype: str) -> _Native | None:
    kind = info(dtype)
    width = kind.bits * kind.lanes
    if not kind.is_float or kind.bits < 32 or width not in (128, 256, 512):
        return None
    mm, end, integers = f"_mm{width if width > 128 else ''}", "ps" if kind.bits == 32 else "pd", f"(__m{width}i)mask"
    bits = f"_mm512_test_epi32_mask({integers}, {integers})"
    codes = {
        "fma": f"return {mm}_fmadd_{end}(a, b, c);",
        "sqrt": f"return {mm}_sqrt_{end}(a);" if width < 512 else f"return {mm}_maskz_sqrt_{end}(-1, a);",
        # GCC would otherwise load the value again for each multiply that uses it.
        "in_register": '__asm__("" : "+v"(a));\n  return a;',
        # With the intrinsic, GCC moves running sums from register to register, and spills some.
        "accumulate": f'__asm__("vfmadd231{end} {{%2, %1, %0|%0, %1, %2}}" : "+v"(c) : "v"(a), "v"(b));\n  return c;',
        "floor": f"return {mm}_floor_{end}(a);",
        "ceil": f"return {mm}_ceil_{end}(a);",
    }
    p = "(float *)((uintptr_t)p + (uintptr_t)start * sizeof *p)"  # lanes that are off may lie outside the array
    if kind.bits == 32 and width == 512:
        codes["load_masked"] = f"return _mm512_maskz_loadu_ps({bits}, {p});"
        codes["store_masked"] = f"_mm512_mask_storeu_ps({p}, {bits}, a);"
    elif kind.bits == 32:
        codes["load_masked"] = f"return {mm}_maskload_ps({p}, {integers});"
        codes["store_masked"] = f"{mm}_maskstore_ps({p}, {integers}, a);"
    macro = "__AVX512F__" if width == 512 else "__FMA__" if verb in ("fma", "accumulate") else "__AVX__"
    return _Native(macro, codes[verb]) if verb in codes else None


def _neon(verb: str, dtype: str) -> _Native | None:
    names = {"fma": "vfmaq_{}(c, a, b)", "sqrt": "vsqrtq_{}(a)", "floor": "vrndmq_{}(a)", "ceil": "vrndpq_{}(a)"}
    names["accumulate"] = names["fma"]
    if dtype not in ("float32x4", "float64x2") or verb not in names:
        return None
    return _Native("__aarch64__", f"return {names[verb].format(suffix(info(dtype).scalar))};")


_FROM_HALF = """const uint32_t rest = a & 0x7fffu, wide = (rest << 13) + (rest >= 0x7c00u ? 0x70000000u : 0x38000000u);
float size = (float)rest * 5.9604645e-08f; /* right for a subnormal */
if (rest >= 0x400u) memcpy(&size, &wide, sizeof size);
return a & 0x8000u ? -size : size;"""
_TO_HALF = """uint32_t bits;
memcpy(&bits, &a, sizeof bits);
const uint32_t sign = (bits >> 16) & 0x8000u, rest = bits & 0x7fffffffu;
if (rest >= 0x47800000u) return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
if (rest < 0x38800000u) return (uint16_t)(sign | (uint32_t)nearbyintf(fabsf(a) * 16777216.0f));
return (uint16_t)(sign | ((rest - 0x38000000u + 0xfffu + ((rest >> 13) & 1u)) >> 13));"""


class Helpers:
    def __init__(self, is_x86: bool, has_vectors: bool) -> None:
        self.native, self.has_vectors = _x86 if is_x86 else _neon, has_vectors
        self.typedefs: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        #: The header of the intrinsics, and the macros under which it is needed.
        self.header, self.macros = "immintrin.h" if is_x86 else "arm_neon.h", set[str]()

    def type(self, dtype: str) -> str:
        kind = info(held_as(dtype))
        if kind.lanes == 1:
            return scalar_type(dtype)
        if not self.has_vectors:
            raise TreadleError(
                f"scalar C has no {dtype}; export the schedule and not what `lower` makes of it, or drop `scalar`"
            )
        name, size = suffix(dtype), kind.bytes * padded_lanes(dtype)
        self.typedefs.setdefault(name, f"typedef {scalar_type(dtype)} {name} __attribute__((vector_size({size})));")
        return name

    def define(self, name: str, result: str, parameters: str, body: Callable[[], Sequence[str]]) -> str:
        if name not in self.functions:
            lines, head = (
                body(),
                f"{'INLINE' if self.has_vectors else 'static inline'} {result} {name}({parameters})".replace("* ", "*"),
            )
            is_short = len(lines) == 1 and len(head + lines[0]) < 115
            self.functions[name] = f"{head} {{ {lines[0]} }}" if is_short else "\n".join(block(head, lines))
        return name

    def with_native(self, verb: str, dtype: str, general: Sequence[str]) -> list[str]:
        found = self.native(verb, dtype)
        return list(general) if found is None else self.either(*found, general)

    def either(self, macro: str, code: str, general: Sequence[str]) -> list[str]:
        """`code`, which uses an intrinsic, where the macro allows it."""
        self.macros.add(macro)
        return [f"#ifdef {macro}", code, "#else", *general, "#endif"]

    def function(
        self, verb: str, result: str, types: Sequence[str], body: Callable[[], Sequence[str]], *args: Text
    ) -> Text:
        """A call of a helper whose parameters are a, b and c, and whose name ends in its last one's type."""
        parameters = ", ".join(f"{self.type(kind)} {name}" for kind, name in zip(types, "abc"))
        name = self.define(
            f"{verb}_{suffix(types[-1])}", self.type(result), parameters, lambda: self.with_native(verb, result, body())
        )
        return call(name, *args)

    def formula(self, verb: str, result: str, types: Sequence[str], code: str, *args: Text) -> Text:
        return self.function(verb, result, types, lambda: [f"return {code};"], *args)

    def each_lane(self, dtype: str, lane: object) -> list[str]:
        return [
            f"{self.type(dtype)} r = {{0}};",
            f"for (int i = 0; i < {info(dtype).lanes}; ++i) r[i] = {lane};",
            "return r;",
        ]

    def lanewise(self, verb: str, result: str, types: Sequence[str], scalar: Callable[..., Text], *args: Text) -> Text:
        """`scalar` of the arguments, or of each of their lanes."""
        if info(result).lanes == 1:
            return scalar(*args)
        lanes = [Text(f"{name}[i]") for name in "abc"[: len(args)]]
        return self.function(verb, result, types, lambda: self.each_lane(result, scalar(*lanes)), *args)

    def vector(self, dtype: str, lanes: Sequence[object]) -> Text:
        return Text(f"({self.type(dtype)}){{{', '.join(map(str, lanes))}}}")

    def splat(self, dtype: str, value: Text) -> Text:
        code = self.vector(dtype, "a" * padded_lanes(dtype))
        name = self.define(
            f"splat_{suffix(dtype)}", self.type(dtype), f"{scalar_type(dtype)} a", lambda: [f"return {code};"]
        )
        return call(name, value)

    def to_mask(self, dtype: str, comparison: Text) -> Text:
        """A comparison of `dtype` vectors gives lanes as wide as theirs."""
        mask = self.type(with_lanes("bool", info(dtype).lanes))
        return comparison if info(held_as(dtype)).bits == 32 else call("__builtin_convertvector", comparison, mask)

    def select(self, dtype: str, mask: Text, a: Text, b: Text) -> Text:
        kind, own = info(held_as(dtype)), self.type(dtype)
        bits, masks = self.type(with_lanes(f"int{kind.bits}", kind.lanes)), with_lanes("bool", kind.lanes)
        lines = [
            f"const {bits} mask = " + ("a;" if kind.bits == 32 else f"__builtin_convertvector(a, {bits});"),
            f"return ({own})((mask & ({bits})b) | (~mask & ({bits})c));",
        ]
        return self.function("select", dtype, [masks, dtype, dtype], lambda: lines, mask, a, b)

    def wrapping(self, verb: str, sign: str, dtype: str, a: Text, b: Text) -> Text:
        """Integer arithmetic in unsigned types, where C defines overflow."""
        kind = info(dtype)
        unsigned = self.type(with_lanes(f"uint{kind.bits if kind.lanes > 1 else max(kind.bits, 32)}", kind.lanes))
        code = f"({self.type(dtype)})(({unsigned})a {sign} ({unsigned})b)"
        return self.formula(verb, dtype, [dtype] * 2, code, a, b)

    def half(self, value: Text, widens: bool) -> Text:
        """Convert between float and the bits of a float16, which not every compiler has as a type."""
        if widens:
            return self.function("from_half", "float32", ["uint16"], _FROM_HALF.splitlines, value)
        return self.function("to_half", "uint16", ["float32"], _TO_HALF.splitlines, value)

    def access(self, verb: str, dtype: str, more: str, body: Callable[[], Sequence[str]], *args: Text) -> Text:
        """A load or store of a vector at `p`. A store's value is `a`."""
        own, element, loads = self.type(dtype), scalar_type(dtype), verb.startswith(("load", "gather"))
        parameters = f"const {element} *p{more}" if loads else f"{element} *p, {own} a{more}"
        name = self.define(
            f"{verb}_{suffix(dtype)}",
            own if loads else "void",
            parameters,
            lambda: self.with_native(verb, dtype, body()),
        )
        return call(name, *args)

    def includes(self) -> list[str]:
        test = " || ".join(f"defined({macro})" for macro in sorted(self.macros))
        return [f"#if {test}", f"#include <{self.header}>", "#endif"] * bool(test)


def for_lanes(dtype: str, statement: str) -> list[str]:
    return [f"for (int i = 0; i < {info(dtype).lanes}; ++i)", *indented([statement])]
