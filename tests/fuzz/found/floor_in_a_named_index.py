# KeyError in expressions.py, spell_BinaryOp: <class '_'>
# KeyError: <class 'treadle.ir.expr.FloorDiv'>
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    m = te.size_var("m")
    Size_m = te.placeholder((m,), "int8", "Size_m")
    T1 = te.compute((((m + 3) + 2), 2, 1, 3), lambda i0, i1, i2, i3: tir.const(1, "float32"), "T1")
    outputs = [T1]
    args = [Size_m, *outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
s[T1].reorder(s[T1].leaf_iter_vars[2], s[T1].leaf_iter_vars[1], s[T1].leaf_iter_vars[0], s[T1].leaf_iter_vars[3])
s[T1].unroll(s[T1].split(s[T1].leaf_iter_vars[2], 3)[1])
s[T1].unroll(s[T1].split(s[T1].leaf_iter_vars[4], 3)[1])
check(define, globals(), 'c', sizes={'m': 1}, seed=2101384)
