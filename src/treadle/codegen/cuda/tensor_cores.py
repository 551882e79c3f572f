"""Tensor core instructions, as helpers with PTX in them. A read among their arguments stands for its address."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from treadle.codegen.cuda.helpers import since_sm_80
from treadle.codegen.printer.text import Text
from treadle.ir.traverse import Visit

if TYPE_CHECKING:
    from treadle.codegen.cuda.statements import KernelBody

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


def _operands(constraint: str, array: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{at}])' for at in range(count))


def _addresses(body: KernelBody, loads: Iterable[Any]) -> Visit[list[Text]]:
    found = []
    for load in loads:
        found.append((yield from body.aligned(load.buffer_var, load.dtype, load.index, 4)))
    return found


def _ldmatrix(body: KernelBody, x: Any) -> Visit[Text]:
    transposes = x.args[2].value
    lines = [
        f'asm volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * transposes}.shared.b16 {_registers(0, 4)}, [%4];"',
        f'    : {_operands("=r", "to", 4)} : "r"((uint32_t)__cvta_generic_to_shared(row)) : "memory");',
    ]
    name, places = "load_matrices" + "_transposed" * transposes, (yield from _addresses(body, x.args[:2]))
    return body.helpers.on_gpu(name, "void", "uint32_t *to, const void *row", lines, *places)


def _by_shuffles(body: KernelBody, dtype: str) -> list[str]:
    """The same product without the instruction. Four neighbouring threads hold a row of `a`, or a column of `b`."""

    def widened(bits: str) -> str:
        if dtype == "float16":
            return str(body.helpers.half(Text(f"(uint16_t)({bits})"), True))
        return f"__uint_as_float(({bits}) << 16)"

    low, high = f"{widened('x')} * {widened('y')}", f"{widened('x >> 16')} * {widened('y >> 16')}"
    return [
        "uint32_t lane;",
        'asm("mov.u32 %0, %%laneid;" : "=r"(lane));',
        "#pragma unroll 1",
        "for (int k = 0; k < 4; ++k) {",
        "  for (int n = 0; n < 8; ++n) {",
        "    const uint32_t x = __shfl_sync(~0u, a[n / 2], lane / 4 * 4 + k);",
        "    const uint32_t y = __shfl_sync(~0u, b[n / 4], (lane % 4 * 2 + n % 2) * 4 + k);",
        f"    sums[n % 4] += {low};",
        f"    sums[n % 4] += {high};",
        "  }",
        "}",
    ]


def _mma(body: KernelBody, x: Any) -> Visit[Text]:
    dtype = x.args[3].value
    own, sums = _PTX_TYPES[dtype], _registers(0, 4)
    lines = [
        f'asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{own}.{own}.f32 "',
        f'    "{sums}, {_registers(4, 4)}, {_registers(8, 2)}, {sums};"',
        f"    : {_operands('+f', 'sums', 4)}",
        f"    : {_operands('r', 'a', 4)}, {_operands('r', 'b', 2)});",
    ]
    lines = since_sm_80(lines, _by_shuffles(body, dtype))
    parameters, places = "float *sums, const uint32_t *a, const uint32_t *b", (yield from _addresses(body, x.args[:3]))
    return body.helpers.on_gpu(f"mma_{dtype}", "void", parameters, lines, *places)


TENSOR_CORES: dict[str, Callable[[KernelBody, Any], Visit[Text]]] = {"tir.ldmatrix": _ldmatrix, "tir.mma": _mma}
