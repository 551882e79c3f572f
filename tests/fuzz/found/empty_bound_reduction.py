# A reduction with no outputs was refused as a race.
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    k00 = te.reduce_axis((0, 1), "k00")
    k01 = te.reduce_axis((0, 1), "k01")
    T0 = te.compute((1, 1, 0, 0), lambda i0, i1, i2, i3: te.comm_reducer(lambda x, y: x * y, lambda t: tir.const(1, t))(tir.const(1, "uint32"), axis=[k00, k01]), "T0")
    outputs = [T0]
    args = [*outputs]
    return locals()


globals().update(define(te, tir))
s = te.create_schedule([t.op for t in outputs])
[x_0, x_1, x_2, x_3] = s[T0].op.axis
[x_8] = [s[T0].fuse(x_1, x_2, x_3)]
[x_9, x_10] = s[T0].split(x_8, 4)
s[T0].bind(x_10, te.thread_axis('threadIdx.x'))
check(define, globals(), 'cuda', sizes={}, seed=4101280)
