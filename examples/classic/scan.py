"""A running average down the rows, whose cell has two stages."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

steps, width = te.var("steps"), te.var("width")
X = te.placeholder((steps, width), name="X")
state = te.placeholder((steps, width), name="state")
first = te.compute((1, width), lambda _, i: X[0, i], name="first")
kept = te.compute((steps, width), lambda t, i: state[t - 1, i] * 0.75, name="kept")
update = te.compute((steps, width), lambda t, i: kept[t, i] + X[t, i] * 0.25, name="update")
average = te.scan(first, update, state, inputs=[X])

s = te.create_schedule(average.op)
outer, inner = s[update].split(update.op.axis[1], factor=8)
s[kept].compute_at(s[update], outer)
s[update].vectorize(inner)
smooth = tvm.build(s, [X, average], "llvm")

x = np.random.uniform(size=(20, 45)).astype("float32")
result = tvm.nd.empty(x.shape)
smooth(tvm.nd.array(x), result)
expected = x.copy()
for t in range(1, len(x)):
    expected[t] = expected[t - 1] * 0.75 + x[t] * 0.25
tvm.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)
