# legal, but refused: ScheduleError: the bindings of block "_" are not affine: they must be independent splits and fusions of its lo
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    m = te.size_var("m")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    T1 = te.compute((m, (m * 2), (m + 5)), lambda i0, i1, i2: tir.const(1, "float32"), "T1")
    outputs = [T1]
    args = [Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
sch = tir.Schedule(original := te.create_prim_func(args), seed=1, error_render_level="fast")
b_0 = sch.get_block("T1")
sch.fuse(sch.get_loops(b_0)[0], sch.get_loops(b_0)[1], sch.get_loops(b_0)[2])
sch.split(sch.get_loops(b_0)[0], [2, None, 8], False)
sch.parallel(sch.get_loops(b_0)[1])
check(define, globals(), 'llvm', sizes={'m': 1}, seed=5744567)
