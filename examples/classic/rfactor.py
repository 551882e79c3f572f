"""Row sums of a matrix of any size, with sixteen partial sums for each row."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

rows, columns = te.var("rows"), te.var("columns")
X = te.placeholder((rows, columns), name="X")
k = te.reduce_axis((0, columns), "k")
total = te.compute((rows,), lambda i: te.sum(X[i, k], axis=k), name="total")

s = te.create_schedule(total.op)
ko, ki = s[total].split(k, factor=16)
partial = s.rfactor(total, ki, factor_axis=1)
s[partial].compute_at(s[total], s[total].op.axis[0])
s[total].parallel(s[total].op.axis[0])
print(tvm.lower(s, [X, total], simple_mode=True))

row_sums = tvm.build(s, [X, total], "llvm")
for shape in ((128, 128), (7, 1001), (3, 5)):
    x = tvm.nd.array(np.random.uniform(size=shape).astype(X.dtype))
    result = tvm.nd.array(np.zeros(shape[0], total.dtype))
    row_sums(x, result)
    tvm.testing.assert_allclose(result.asnumpy(), x.asnumpy().sum(axis=1), rtol=1e-5)
