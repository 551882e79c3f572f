"""A matmul whose inner loops are a function written in C."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

WIDTH, DEPTH = 8, 16

KERNELS = f"""
int strip_clear(float *out) {{
  for (int j = 0; j < {WIDTH}; j++) out[j] = 0;
  return 0;
}}
int strip_add(float *out, const float *x, const float *w, int pitch) {{
  for (int k = 0; k < {DEPTH}; k++)
    for (int j = 0; j < {WIDTH}; j++) out[j] += x[k] * w[k * pitch + j];
  return 0;
}}
"""


def strip_intrinsic():
    x, w = te.placeholder((DEPTH,), name="x"), te.placeholder((DEPTH, WIDTH), name="w")
    k = te.reduce_axis((0, DEPTH), name="k")
    out = te.compute((WIDTH,), lambda j: te.sum(x[k] * w[k, j], axis=k), name="out")
    binds = {
        tensor: tvm.tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, offset_factor=1, strides=strides)
        for tensor, strides in ((x, [1]), (w, [te.var("pitch"), 1]), (out, [1]))
    }

    def emit(ins, outs):
        (vector, matrix), (result,) = ins, outs

        def calls(clear, add):
            ib = tvm.tir.ir_builder.create()
            if clear:
                ib.emit(tvm.tir.call_extern("int32", "strip_clear", result.access_ptr("w")))
            if add:
                operands = vector.access_ptr("r"), matrix.access_ptr("r"), matrix.strides[0]
                ib.emit(tvm.tir.call_extern("int32", "strip_add", result.access_ptr("rw"), *operands))
            return ib.get()

        return calls(True, True), calls(True, False), calls(False, True)

    return te.decl_tensor_intrin(out.op, emit, binds=binds)


A, B = te.placeholder((20, 64), name="A"), te.placeholder((64, 48), name="B")
r = te.reduce_axis((0, 64), name="r")
C = te.compute((20, 48), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")

s = te.create_schedule(C.op)
row, column = C.op.axis
jo, ji = s[C].split(column, factor=WIDTH)
ro, ri = s[C].split(r, factor=DEPTH)
s[C].reorder(row, jo, ro, ji, ri)
s[C].tensorize(ji, strip_intrinsic())
s[C].pragma(row, "import_c", KERNELS)
assert "strip_add" in str(tvm.lower(s, [A, B, C], simple_mode=True))

a, b = np.random.rand(20, 64).astype("float32"), np.random.rand(64, 48).astype("float32")
c = tvm.nd.array(np.full((20, 48), np.nan, "float32"))
tvm.build(s, [A, B, C], target="llvm")(tvm.nd.array(a), tvm.nd.array(b), c)
tvm.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
