"""The helpers of C for a CPU, which use an intrinsic where the user's compiler flags allow it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.codegen.printer.helpers import Helpers
from treadle.codegen.printer.text import Text, suffix
from treadle.errors import TreadleError
from treadle.ir.dtype import info, with_lanes


class _Native(NamedTuple):
    """An intrinsic: the macro that says it may be used, and the statement that uses it."""

    macro: str
    code: str


_X86_HALVES = {
    ("from_half", "float32x8"): _Native("__F16C__", "return _mm256_cvtph_ps((__m128i)a);"),
    ("from_half", "float32x16"): _Native("__AVX512F__", "return _mm512_maskz_cvtph_ps(-1, (__m256i)a);"),
    ("to_half", "float16x8"): _Native("__F16C__", "return (u16x8)_mm256_cvtps_ph(a, 0);"),
    ("to_half", "float16x16"): _Native("__AVX512F__", "return (u16x16)_mm512_maskz_cvtps_ph(-1, a, 0);"),
}


def _x86(verb: str, dtype: str) -> _Native | None:
    if (verb, dtype) in _X86_HALVES:
        return _X86_HALVES[verb, dtype]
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
# The same on whole vectors. GCC takes minutes over a tile that inlines a loop over the lanes for each conversion.
_FROM_HALVES = """const {uint32} bits = __builtin_convertvector(a, {uint32}), rest = bits & 0x7fffu;
const {uint32} wide = (rest << 13) + 0x38000000u + (({uint32})(rest >= 0x7c00u) & 0x38000000u);
const {uint32} tiny = ({uint32})(__builtin_convertvector(({int32})rest, {float32}) * 5.9604645e-08f);
const {uint32} is_tiny = ({uint32})(rest < 0x400u);
return ({float32})((is_tiny & tiny) | (~is_tiny & wide) | ((bits & 0x8000u) << 16));"""
_TO_HALVES = """const {uint32} bits = ({uint32})a, rest = bits & 0x7fffffffu;
const {uint32} is_huge = ({uint32})(rest >= 0x47800000u), is_tiny = ({uint32})(rest < 0x38800000u);
const {uint32} huge = (({uint32})(rest > 0x7f800000u) & 0x200u) | 0x7c00u;
const {uint32} tiny = ({uint32})(({float32})rest + 0.5f) - 0x3f000000u; /* the sum rounds to a subnormal's last place */
const {uint32} usual = (rest - 0x38000000u + 0xfffu + ((rest >> 13) & 1u)) >> 13;
const {uint32} size = (is_huge & huge) | (is_tiny & tiny) | (~(is_huge | is_tiny) & usual);
return __builtin_convertvector(size | ((bits >> 16) & 0x8000u), {uint16});"""


class CpuHelpers(Helpers):
    def __init__(self, is_x86: bool, has_vectors: bool) -> None:
        super().__init__()
        self.native, self.has_vectors = _x86 if is_x86 else _neon, has_vectors
        self.qualifier = "INLINE" if has_vectors else "static inline"
        #: The header of the intrinsics, and the macros under which it is needed.
        self.header, self.macros = "immintrin.h" if is_x86 else "arm_neon.h", set[str]()

    def type(self, dtype: str) -> str:
        if info(dtype).lanes > 1 and not self.has_vectors:
            raise TreadleError(
                f"scalar C has no {dtype}; export the schedule and not what `lower` makes of it, or drop `scalar`"
            )
        return super().type(dtype)

    def with_native(self, verb: str, dtype: str, general: Sequence[str]) -> list[str]:
        found = self.native(verb, dtype)
        return list(general) if found is None else self.either(*found, general)

    def either(self, macro: str, code: str, general: Sequence[str]) -> list[str]:
        """`code`, which uses an intrinsic, where the macro allows it."""
        self.macros.add(macro)
        return [f"#ifdef {macro}", code, "#else", *general, "#endif"]

    def half(self, value: Text, widens: bool) -> Text:
        """Convert between float and the bits of a float16, which not every compiler has as a type."""
        if widens:
            return self.function("from_half", "float32", ["uint16"], _FROM_HALF.splitlines, value)
        return self.function("to_half", "uint16", ["float32"], _TO_HALF.splitlines, value)

    def halves(self, source: str, target: str, value: Text) -> Text:
        old = info(source)
        if old.lanes == 1:
            return super().halves(source, target, value)
        verb, code = ("from_half", _FROM_HALVES) if old.scalar == "float16" else ("to_half", _TO_HALVES)
        types = {name: self.type(with_lanes(name, old.lanes)) for name in ("uint16", "uint32", "int32", "float32")}
        return self.function(verb, target, [source], code.format(**types).splitlines, value)

    def includes(self) -> list[str]:
        test = " || ".join(f"defined({macro})" for macro in sorted(self.macros))
        return [f"#if {test}", f"#include <{self.header}>", "#endif"] * bool(test)
