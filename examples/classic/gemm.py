"""A GEMM in 32 by 32 blocks, with B packed and a write cache."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

M = N = K = 512
BLOCK = 32

A = te.placeholder((M, K), name="A")
B = te.placeholder((K, N), name="B")
k = te.reduce_axis((0, K), "k")
panels = te.compute((N / BLOCK, K, BLOCK), lambda p, row, col: B[row, p * BLOCK + col], name="panels")
C = te.compute(
    (M, N), lambda i, j: te.sum(A[i, k] * panels[j // BLOCK, k, tvm.tir.indexmod(j, BLOCK)], axis=k), name="C"
)

s = te.create_schedule(C.op)
tile = s.cache_write(C, "global")
io, jo, ii, ji = s[C].tile(*C.op.axis, BLOCK, BLOCK)
s[C].vectorize(ji)
s[C].parallel(io)

s[tile].compute_at(s[C], jo)
ti, tj = s[tile].op.axis
ko, ki = s[tile].split(s[tile].op.reduce_axis[0], factor=4)
s[tile].reorder(ko, ti, ki, tj)
s[tile].unroll(ki)
s[tile].vectorize(tj)

s[panels].parallel(panels.op.axis[0])
s[panels].vectorize(panels.op.axis[2])

gemm = tvm.build(s, [A, B, C], target="llvm", name="gemm")
dev = tvm.device("llvm", 0)
a, b = (tvm.nd.array(np.random.rand(*shape).astype(A.dtype), dev) for shape in ((M, K), (K, N)))
c = tvm.nd.empty((M, N), C.dtype, dev)
gemm(a, b, c)
tvm.testing.assert_allclose(c.numpy(), a.numpy() @ b.numpy(), rtol=1e-5)
print(f"{gemm.time_evaluator(gemm.entry_name, dev, number=5)(a, b, c).mean * 1e3:.2f} ms")
