"""Three extern operations in a row: a library's matmul, a Python function, and loops written by hand."""

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import cblas, utils


@tvm.register_func("example.sort_rows")
def sort_rows(source, result):
    tvm.nd.array(np.sort(source.numpy(), axis=1)).copyto(result)


def running_sums(source, result):
    ib = tvm.tir.ir_builder.create()
    rows, columns = source.shape
    x, y = ib.buffer_ptr(source), ib.buffer_ptr(result)
    with ib.for_range(0, rows, name="i", kind="parallel") as i:
        total = ib.allocate("float32", (1,), name="total", scope="local")
        total[0] = 0.0
        with ib.for_range(0, columns, name="j") as j:
            total[0] += x[i * columns + j]
            y[i * columns + j] = total[0]
    return ib.get()


A, B = te.placeholder((24, 40), name="A"), te.placeholder((33, 40), name="B")
product = cblas.matmul(A, B, transb=True)
halved = te.compute(product.shape, lambda i, j: product[i, j] * 0.5, name="halved")
ordered = te.extern(
    halved.shape, [halved], lambda ins, outs: tvm.tir.call_packed("example.sort_rows", ins[0], outs[0]), name="ordered"
)
sums = te.extern(ordered.shape, [ordered], lambda ins, outs: running_sums(ins[0], outs[0]), name="sums")
built = tvm.build(te.create_schedule(sums.op), [A, B, sums], "llvm")

folder = utils.tempdir()
built.export_library(folder.relpath("sums.so"))
loaded = tvm.runtime.load_module(folder.relpath("sums.so"))

a, b = np.random.rand(24, 40).astype("float32"), np.random.rand(33, 40).astype("float32")
for module in (built, loaded):
    result = tvm.nd.empty((24, 33))
    module(tvm.nd.array(a), tvm.nd.array(b), result)
    tvm.testing.assert_allclose(result.numpy(), np.sort(a @ b.T * 0.5, axis=1).cumsum(axis=1), rtol=1e-5)
