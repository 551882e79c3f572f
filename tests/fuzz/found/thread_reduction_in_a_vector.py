# wrong result (cuda)
# T1[4] is -0.0, not -inf ± 0; 1 of 5 elements are wrong
import numpy as np
import treadle
from treadle import te, tir
from fuzz.backends import check


def define(te, tir):
    X0 = te.placeholder((32,), "float16", "X0")
    X1 = te.placeholder((32, 5), "float16", "X1")
    X2 = te.placeholder((5,), "float16", "X2")
    k_0 = te.reduce_axis((0, 32), "k_0")
    T0 = te.compute((5,), lambda j: te.sum((X0[k_0] * X1[k_0, j]), axis=[k_0]), "T0")
    T1 = te.compute((5,), lambda i0: (T0[i0] * X2[i0]), "T1")
    outputs = [T1]
    args = [X0, X1, X2, *outputs]
    return locals()


globals().update(define(te, tir))
target = 'cuda -arch=sm_80'
s = te.create_schedule([t.op for t in outputs])
[x_0] = s[T1].op.axis
[] = s[T1].op.reduce_axis
[x_1, x_2] = s[T1].split(x_0, 8)
[x_3, x_4] = s[T1].split(x_2, 2)
s[T1].reorder(x_1, x_3, x_4)
s[T1].bind(x_1, te.thread_axis('blockIdx.x'))
s[T1].bind(x_3, te.thread_axis('threadIdx.y'))
s[T1].vectorize(x_4)
T0_local = s.cache_write(T0, 'local')
[x_5] = s[T0].op.axis
[] = s[T0].op.reduce_axis
[x_6, x_7] = s[T0].split(x_5, 2)
[x_8, x_9] = s[T0].split(x_7, 2)
s[T0].reorder(x_6, x_8, x_9)
s[T0].bind(x_6, te.thread_axis('blockIdx.x'))
s[T0].bind(x_8, te.thread_axis('threadIdx.x'))
s[T0].vectorize(x_9)
s[T0_local].compute_at(s[T0], x_9); s[T0_local].set_scope('local')
[x_11] = s[T0_local].op.reduce_axis
[x_12, x_13] = s[T0_local].split(x_11, 3)
s[T0_local].bind(x_13, te.thread_axis('threadIdx.x'))
check(define, globals(), 'cuda', sizes={}, seed=1001165)
