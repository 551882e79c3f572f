"""A stage with two results, then an argmax as a reduction over pairs."""

import numpy as np
import tvm
import tvm.testing
from tvm import te


def larger(best, new):
    keep = best[1] >= new[1]
    return tvm.tir.Select(keep, best[0], new[0]), tvm.tir.Select(keep, best[1], new[1])


def nothing_yet(index_type, value_type):
    return tvm.tir.const(-1, index_type), te.min_value(value_type)


argmax = te.comm_reducer(larger, nothing_yet, name="argmax")

m, n = te.size_var("m"), te.size_var("n")
X, Y = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="Y")
added, gap = te.compute((m, n), lambda i, j: (X[i, j] + Y[i, j], X[i, j] - Y[i, j]), name="both")
k = te.reduce_axis((0, n), "k")
where, peak = te.compute((m,), lambda i: argmax((k.var, added[i, k] * gap[i, k]), axis=k), name="best")

s = te.create_schedule(where.op)
s[added].compute_at(s[where], where.op.axis[0])
find = tvm.build(s, [X, Y, where, peak], "llvm")

x, y = np.random.uniform(size=(2, 9, 70)).astype("float32")
positions, values = tvm.nd.empty((9,), "int32"), tvm.nd.empty((9,), "float32")
find(tvm.nd.array(x), tvm.nd.array(y), positions, values)
scores = (x + y) * (x - y)
np.testing.assert_array_equal(positions.numpy(), scores.argmax(axis=1))
tvm.testing.assert_allclose(values.numpy(), scores.max(axis=1), rtol=1e-6)
