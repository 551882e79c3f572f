"""The instructions that CPUs have for the dot-product operators."""

from __future__ import annotations

from typing import NamedTuple

from treadle.target.cpus import architecture, has_feature
from treadle.target.machine import Machine

#: Stands for `tir.dot_u8i8` where the unsigned bytes are below 16. Its instruction adds pairs of products in 16 bits,
#: which hold the sums of so many of them.
NIBBLES, MAX_NIBBLE_DOTS = "nibbles", 8


class Instruction(NamedTuple):
    operator: str
    #: The vector width, and the feature that brings the instruction at that width.
    bits: int
    feature: str
    #: LLVM's intrinsic, the element type that it takes the words as, and whether it adds to a first operand.
    intrinsic: str
    elements: str
    accumulates: bool
    #: In C: the macro that says it is there, and the call on the sum `a` and the words `b` and `c`.
    macro: str
    code: str


def _pmaddwd(bits: int, feature: str, intrinsic: str) -> Instruction:
    mm, kind = f"_mm{bits if bits > 128 else ''}", f"(__m{bits}i)"
    code = f"{mm}_add_epi32({kind}a, {mm}_madd_epi16({kind}b, {kind}c))"
    return Instruction(
        "tir.dot_i16", bits, feature, f"llvm.x86.{intrinsic}", "int16", False, f"__{feature.upper()}__", code
    )


def _vpdpbusd(bits: int, feature: str, function: str) -> Instruction:
    code = f"{function}({', '.join(f'(__m{bits}i){name}' for name in 'abc')})"
    return Instruction(
        "tir.dot_u8i8", bits, feature, f"llvm.x86.avx512.vpdpbusd.{bits}", "int8", True, f"__{feature.upper()}__", code
    )


def _pmaddubsw(bits: int, feature: str, intrinsic: str) -> Instruction:
    mm, kind = f"_mm{bits if bits > 128 else ''}", f"(__m{bits}i)"
    code = f"{mm}_add_epi32({kind}a, {mm}_madd_epi16({mm}_maddubs_epi16({kind}b, {kind}c), {mm}_set1_epi16(1)))"
    return Instruction(NIBBLES, bits, feature, f"llvm.x86.{intrinsic}", "int8", False, f"__{feature.upper()}__", code)


_X86 = (
    _pmaddubsw(128, "ssse3", "ssse3.pmadd.ub.sw.128"),
    _pmaddubsw(256, "avx2", "avx2.pmadd.ub.sw"),
    _pmaddubsw(512, "avx512bw", "avx512.pmaddubs.w.512"),
    _pmaddwd(128, "sse2", "sse2.pmadd.wd"),
    _pmaddwd(256, "avx2", "avx2.pmadd.wd"),
    _pmaddwd(512, "avx512bw", "avx512.pmaddw.d.512"),
    _vpdpbusd(256, "avx512vnni", "_mm256_dpbusd_epi32"),
    _vpdpbusd(256, "avxvnni", "_mm256_dpbusd_avx_epi32"),
    _vpdpbusd(512, "avx512vnni", "_mm512_dpbusd_epi32"),
    Instruction(
        *("tir.dot_bf16", 512, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512", "bfloat16", True),
        *("__AVX512BF16__", "_mm512_dpbf16_ps(a, (__m512bh)b, (__m512bh)c)"),
    ),
)
_ARM = (
    Instruction(
        *("tir.dot_i8", 128, "dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8", "int8", True),
        *("__ARM_FEATURE_DOTPROD", "vdotq_s32(a, (int8x16_t)b, (int8x16_t)c)"),
    ),
)


def instruction_for(machine: Machine, operator: str, bits: int) -> Instruction | None:
    table = _X86 if architecture(machine.triple) == "x86_64" else _ARM
    fitting = (
        own for own in table if (own.operator, own.bits) == (operator, bits) and bits <= machine.vector.bytes * 8
    )
    return next((own for own in fitting if has_feature(machine, own.feature)), None)
