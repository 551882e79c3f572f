"""The computation that `main.c` calls: a dense layer with ReLU, for any number of rows."""

from treadle import te


def dense_relu():
    x, w = te.placeholder((te.var("rows"), 64), name="x"), te.placeholder((64, 32), name="w")
    k = te.reduce_axis((0, 64), "k")
    product = te.compute((x.shape[0], 32), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), "product")
    return [x, w, te.compute(product.shape, lambda i, j: te.max(product[i, j], 0.0), "y")]
