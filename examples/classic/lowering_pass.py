"""A lowering pass of one's own, which turns innermost loops into vectors of eight."""

import numpy as np
import tvm
import tvm.testing
from tvm import te, tir

LANES = 8


def in_vectors(loop):
    is_innermost = isinstance(loop.body, tir.Store)
    if not is_innermost or not isinstance(loop.extent, tir.IntImm) or loop.extent.value % LANES:
        return None
    group, lane = te.var(loop.loop_var.name + ".group"), te.var(loop.loop_var.name + ".lane")
    body = tir.stmt_functor.substitute(loop.body, {loop.loop_var: group * LANES + lane})
    body = tir.For(lane, 0, LANES, tir.ForKind.VECTORIZED, body)
    return tir.For(group, 0, loop.extent.value // LANES, tir.ForKind.SERIAL, body)


@tir.transform.prim_func_pass(opt_level=0)
def vectorise(func, mod, ctx):
    return func.with_body(tir.stmt_functor.ir_transform(func.body, None, in_vectors, ["tir.For"]))


def vector_widths(module):
    widths = set()
    tir.stmt_functor.post_order_visit(
        module["main"].body, lambda node: widths.add(node.lanes) if isinstance(node, tir.Ramp) else None
    )
    return widths


A, B = te.placeholder((6, 64), name="A"), te.placeholder((6, 64), name="B")
C = te.compute(A.shape, lambda i, j: A[i, j] * 3 + B[i, j], name="C")
s = te.create_schedule(C.op)
assert vector_widths(tvm.lower(s, [A, B, C])) == set()

with tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, vectorise)]}):
    assert vector_widths(tvm.lower(s, [A, B, C])) == {LANES}
    kernel = tvm.build(s, [A, B, C], "llvm")

a, b = np.random.rand(2, 6, 64).astype("float32")
c = tvm.nd.empty((6, 64))
kernel(tvm.nd.array(a), tvm.nd.array(b), c)
tvm.testing.assert_allclose(c.numpy(), a * 3 + b, rtol=1e-6)
