"""The helpers of CUDA text. Those that need a GPU, such as all with PTX in them, stand in a section of their own."""

from __future__ import annotations

import re
from collections.abc import Sequence

from treadle.codegen.printer.helpers import Helpers
from treadle.codegen.printer.names import Names, identifier
from treadle.codegen.printer.text import Text, call
from treadle.errors import TreadleError
from treadle.ir.dtype import info

_TYPES = """typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
#ifdef __LP64__
typedef long int64_t;
typedef unsigned long uint64_t;
#else
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif"""
_MACROS = {
    "INT32_MIN": "(-2147483647 - 1)",
    "INT64_MIN": "(-9223372036854775807 - 1)",
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fc00000)",
}
#: What CUDA declares or the text itself uses, beyond the words of C. Helpers end in a type, or start with `gpu_`.
_WORDS = "blockDim blockIdx dim3 gridDim rsqrt rsqrtf shared_memory status stream threadIdx uint2 uint4 warpSize"
_FAMILIES = re.compile(r"gpu_|cuda[A-Z]|CU(DA|DART)?_|CUDART")


_COPY_UNITS = {4: "uint32_t", 8: "uint2", 16: "uint4"}


class CudaNames(Names):
    def __init__(self, taken: Sequence[str] = ()) -> None:
        super().__init__([*_WORDS.split(), *taken])

    def new(self, hint: str) -> str:
        return super().new(f"v{hint}" if _FAMILIES.match(identifier(hint)) else hint)


def since_sm_80(lines: Sequence[str], otherwise: Sequence[str]) -> list[str]:
    return ["#if __CUDA_ARCH__ >= 800", *lines, *(["#else", *otherwise] if otherwise else []), "#endif"]


class _Definitions(Helpers):
    qualifier = "static __device__ __forceinline__"


class CudaHelpers(_Definitions):
    def __init__(self) -> None:
        super().__init__()
        self._gpu_only = _Definitions()

    def type(self, dtype: str) -> str:
        if info(dtype).lanes > 1:
            raise TreadleError(f"a GPU thread cannot compute with {dtype}; use scalars, in a loop that is vectorised")
        return super().type(dtype)

    def on_gpu(self, name: str, result: str, parameters: str, lines: Sequence[str], *args: object) -> Text:
        """A call of `gpu_<name>`, which a compiler other than CUDA's must be given a definition of."""
        return call(self._gpu_only.define(f"gpu_{name}", result, parameters, lambda: lines), *args)

    def half(self, value: Text, widens: bool) -> Text:
        if widens:
            lines = ["float r;", 'asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a));', "return r;"]
            return self.on_gpu("from_half", "float", "uint16_t a", lines, value)
        lines = ["uint16_t r;", 'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(a));', "return r;"]
        return self.on_gpu("to_half", "uint16_t", "float a", lines, value)

    def double_to_half(self, value: Text) -> Text:
        lines = ["uint16_t r;", 'asm("cvt.rn.f16.f64 %0, %1;" : "=h"(r) : "d"(a));', "return r;"]
        return self.on_gpu("double_to_half", "uint16_t", "double a", lines, value)

    def bfloat(self, value: Text, widens: bool) -> Text:
        if widens:
            return self.formula("from_bfloat", "float32", ["uint16"], "__uint_as_float((uint32_t)a << 16)", value)
        lines = since_sm_80(
            ["uint16_t r;", 'asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(a));', "return r;"],
            [
                "const uint32_t bits = __float_as_uint(a);",
                "return a != a ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;",
            ],
        )
        return self.on_gpu("to_bfloat", "uint16_t", "float a", lines, value)

    def extreme(self, verb: str, a: Text, b: Text) -> Text:
        """The "min" or "max" of two floats, which is NaN if either is."""
        lines = since_sm_80(
            ["float r;", f'asm("{verb}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b));', "return r;"],
            [f"return b {'<' if verb == 'min' else '>'} a || b != b ? b : a;"],
        )
        return self.on_gpu(verb, "float", "float a, float b", lines, a, b)

    def copy(self, size: int, to: Text, source: Text) -> Text:
        unit = _COPY_UNITS[size]
        lines = [f"*({unit} *)to = *(const {unit} *)from;"]
        return self.on_gpu(f"copy_{size}", "void", "void *to, const void *from", lines, to, source)

    def fill(self, size: int, to: Text, words: Sequence[int]) -> Text:
        """Store the 32-bit words `a`, `b`, `a`, `b`, as far as `size` bytes reach."""
        line = {
            4: "*(uint32_t *)to = a;",
            8: "*(uint2 *)to = make_uint2(a, b);",
            16: "*(uint4 *)to = make_uint4(a, b, a, b);",
        }[size]
        given = (f"{word:#x}u" if word else "0" for word in words)
        return self.on_gpu(f"fill_{size}", "void", "void *to, uint32_t a, uint32_t b", [line], to, *given)

    def copy_async(self, size: int, to: Text, source: Text, wanted: Text) -> Text:
        lines = [
            f'asm volatile("cp.async.{"cg" if size == 16 else "ca"}.shared.global [%0], [%1], {size}, %2;"',
            f'    :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(wanted ? {size} : 0) : "memory");',
        ]
        unit = _COPY_UNITS[size]
        lines = since_sm_80(lines, [f"*({unit} *)to = wanted ? *(const {unit} *)from : {unit}();"])
        parameters = "void *to, const void *from, bool wanted"
        return self.on_gpu(f"copy_async_{size}", "void", parameters, lines, to, source, wanted)

    def commit_copies(self) -> Text:
        lines = since_sm_80(['asm volatile("cp.async.commit_group;" ::: "memory");'], [])
        return self.on_gpu("commit_copies", "void", "", lines)

    def wait_for_copies(self, pending: int) -> Text:
        body = "\n".join(since_sm_80(['  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");'], []))
        head = f"template <int pending>\n{self.qualifier} void gpu_wait_for_copies()"
        self._gpu_only.functions["gpu_wait_for_copies"] = f"{head} {{\n{body}\n}}"
        return call(f"gpu_wait_for_copies<{pending}>")

    def report(self, number: int, index: object, extent: object) -> Text:
        """Record a fault, unless another thread has."""
        lines = [
            "if (atomicCAS((unsigned long long *)status, 0ull, (unsigned long long)number) != 0) return;",
            "status[1] = index;",
            "status[2] = extent;",
        ]
        parameters = "int64_t *status, int number, int64_t index, int64_t extent"
        return call(self.define("fail", "void", parameters, lambda: lines), "status", number, index, extent)

    def preamble(self, kernels: str) -> list[str]:
        """What must stand before the text of the kernels."""
        used = "\n".join([kernels, *self.functions.values()])
        macros = [f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in _MACROS.items() if name in used]
        section = "\n".join(["#ifdef __CUDACC__", "\n\n".join(self._gpu_only.functions.values()), "#endif"])
        return [_TYPES, "\n".join(macros), section * bool(self._gpu_only.functions), *self.functions.values()]
