# A reorder of the split loops of an init was refused.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    n = te.var("n")
    m = te.size_var("m")
    Size_n = te.placeholder((n,), "int8", "Size_n")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    k00 = te.reduce_axis((0, m), "k00")
    T0 = te.compute((n,), lambda i0: te.comm_reducer(lambda x, y: y - x, lambda t: tir.const(1, t))(tir.const(1, "int8"), axis=[k00]), "T0")
    outputs = [T0]
    args = [Size_n, Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
from fuzz.kinds.blocks import check_replay, check_script, copy_intrinsic
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T0")
try:
    exec('b_1 = sch.rfactor(sch.get_loops(b_0)[1], -1)')
except treadle.TreadleError:
    pass
b_2 = sch.decompose_reduction(b_0, sch.get_loops(b_0)[1])
sch.split(sch.get_loops(b_2)[0], [2, None, 7], False)
sch.reorder(sch.get_loops(b_2)[0], sch.get_loops(b_2)[1])
check_replay(sch, original)
check(define, globals(), 'c', sizes={'n': 1, 'm': 1}, seed=4314799)
