"""Sound input for each parser, to be mutated."""

from __future__ import annotations

import functools
import json

import treadle
from fuzz.parsing import dense
from treadle import auto_scheduler, ir, script, te, tir
from treadle.auto_scheduler.measure_record import dump_record_to_string

EINSUMS = {
    "ik,kj->ij": [(2, 3), (3, 2)],
    "...ij,...j": [(2, 3, 3), (1, 3)],
    "ii->i": [(3, 3)],
    "a, b, ab -> ": [(2,), (2,), (2, 2)],
    "i...J->J...": [(2, 1, 2)],
}
TARGETS = (
    "llvm -mcpu=haswell -mattr=+avx2,-fma -num-cores=4",
    "llvm -mtriple=aarch64-linux-gnu -mattr=+neon -device=arm_cpu -mfloat-abi=hard",
    "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -keys=cpu -system-lib",
    "c -march=native -libs=a,b",
    "cuda -arch=sm_80 -max_num_threads=512 -thread_warp_size=32 -max_shared_memory_per_block=49152",
    '{"kind": "llvm", "mcpu": "znver3", "mattr": ["+avx2"], "model": "m", "host": {"kind": "llvm"}}',
    '{"kind": "cuda", "arch": "sm_90", "registers_per_block": 65536, "keys": ["cuda"], "host": "llvm"}',
)
_BY_HAND = (
    """@T.macro
def put(X, at, value=1.5):
    X[at] = value

@T.prim_func
def f(a: T.handle, B: T.Buffer((16,), "float32"), x: T.int32):
    T.func_attr({"global_symbol": "f", "tir.noalias": True})
    n = T.int32()
    A = T.match_buffer(a, (n, 4), "float32")
    assert x > 0, "positive"
    put(B, 0)
    for i in T.parallel(0, n):
        y: T.float32 = T.exp(A[i, 0]) * -2.0
        if i % 2 == 0 and not x < 3:
            A[i, 1] += T.if_then_else(y > 0.0, y, T.cast(x >> 1, "float32"))
        else:
            A[i, 0:4] = T.broadcast(T.max(y, T.float32(1)), 4)
    while B[1] < 4.0:
        B[1] = B[1] + T.Select(x == 1, 1.0, 2.0)
""",
    """@script.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((8, 8), "int8"), C: T.Buffer((8,), "int32")):
        B = T.alloc_buffer((8, 8), "int32", scope="local")
        for i in T.unroll(8):
            with T.block("row"):
                v = T.axis.spatial(8, i)
                T.where(i < 8)
                T.block_attr({"note": 1})
                R = T.match_buffer(A[v, 0:8], (8,), "int8", offset_factor=1)
                for j in T.vectorized(8):
                    B[v, j] = T.int32(R[j]) // 3
        for i, k in T.grid(8, 8):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.reads(B[vi, vk])
                T.writes(C[vi])
                with T.init():
                    C[vi] = 0
                C[vi] = C[vi] + B[vi, vk]
""",
)


def _block_schedules() -> list[tir.Schedule]:
    first, second = (tir.Schedule(te.create_prim_func(dense()), seed=1) for _ in range(2))
    i, j, k = first.get_loops(block := first.get_block("C"))
    outer, inner = first.split(j, first.sample_perfect_tile(j, 2, 8))
    first.reorder(outer, k, inner)
    first.compute_inline(first.get_block("D"))
    first.reverse_compute_at(first.cache_write(block, 0, "local"), outer)
    first.vectorize(inner)
    first.annotate(i, "pragma_auto_unroll_max_step", first.sample_categorical([0, 16], [0.5, 0.5]))
    first.decompose_reduction(block, k)

    i, j, k = second.get_loops(block := second.get_block("C"))
    partial = second.rfactor(second.split(k, [None, 4])[0], 0)
    second.compute_at(copy := second.cache_read(partial, 1, "global"), second.get_loops(partial)[0])
    second.storage_align(copy, 0, 0, 8, 1)
    second.transform_layout(last := second.get_block("D"), ("write", 0), lambda i, j: (j // 4, i, j % 4))
    second.set_scope(last, 0, "local")
    second.parallel(second.fuse(*second.get_loops(last)))
    return [first, second]


def _states() -> list[auto_scheduler.loop_state.State]:
    dag = auto_scheduler.ComputeDAG(dense())
    first, second = dag.get_init_state(), dag.get_init_state()
    first.compute_inline(3)
    outer, inner = first.split(4, first[4].iters[1], [4])
    first.compute_at(2, 4, outer)
    first.vectorize(4, inner)
    first.pragma(2, first[2].iters[0], "auto_unroll_max_step$16")
    first.parallel(4, first.fuse(4, first[4].iters[:2]))
    first.cache_read(1, "local", [2])

    i, j, k = second[2].iters
    second.reorder(2, [j, i, k])
    second.rfactor(2, second.split(2, k, [2])[0], 1)
    second.cache_write(4, "local")
    second.storage_align(2, second[2].iters[0], 8, 1)
    return [first, second]


def _log_line(steps: list[list[object]]) -> str:
    task = ['["dense", 8]', "llvm -keys=cpu", [2, 32, 64, 0, 0, 0, 0, 0], "", 0, []]
    line = json.dumps({"i": [task, [[], steps]], "r": [[0.001, 0.002], 0, 0.5, 1], "v": "treadle-1", "notes": {"a": 1}})
    return dump_record_to_string(*auto_scheduler.measure_record.load_record_from_string(line))


@functools.cache
def samples(name: str) -> list[str]:
    if name in ("einsum", "target"):
        return list(EINSUMS if name == "einsum" else TARGETS)
    if name == "log":
        ours = [["IR", 2, 3], ["SP", 3, 1, 12, [4], 1], ["PK", 3, 1, 0, -1, [], -1]]
        return [*(_log_line([s.to_record() for s in own.transform_steps]) for own in _states()), _log_line(ours)]
    schedules = _block_schedules()
    if name == "trace":
        return [json.dumps(sch.trace.as_json()) for sch in schedules]
    lowered = treadle.lower(schedules[0].mod)
    if name == "script":
        return [*_BY_HAND * 2, lowered.script(), schedules[1].mod["main"].script()]
    return list(map(ir.save_json, (*map(script.from_source, _BY_HAND), lowered, dense())))
