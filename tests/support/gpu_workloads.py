"""Small computations of every kind that `compile` must schedule for a GPU. Each gives its arguments."""

import treadle
from treadle import te, topi


def _x(*shape, name="X", dtype="float32"):
    return te.placeholder(shape, dtype, name)


def unary(function, *shape, dtype="float32"):
    x = _x(*shape, dtype=dtype)
    result = function(x)
    return [x, *(result if isinstance(result, list | tuple) else [result])]


def product(m, n, k, left="mk", right="kn", batch=(), dtype="float32", term=lambda a, b: a * b, reducer=te.sum):
    sizes, r = {"m": m, "n": n, "k": k}, te.reduce_axis((0, k), "k")
    a, b = (_x(*batch, *map(sizes.get, order), name=name, dtype=dtype) for name, order in zip("AB", (left, right)))

    def element(*i):
        at = {"m": i[-2], "n": i[-1], "k": r}
        return reducer(term(a(*i[:-2], *map(at.get, left)), b(*i[:-2], *map(at.get, right))), axis=r)

    return [a, b, te.compute((*batch, m, n), element, "C")]


def dense_relu(m, n, k):
    (a, b, c), bias = product(m, n, k, right="nk"), _x(n, name="bias")
    return [a, b, bias, topi.nn.relu(c + bias)]


def matrix_vector(m, k, is_transposed=False):
    a, x, r = _x(*((k, m) if is_transposed else (m, k)), name="A"), _x(k), te.reduce_axis((0, k), "k")
    y = te.compute((m,), lambda i: te.sum((a[r, i] if is_transposed else a[i, r]) * x[r], axis=r), "Y")
    return [a, x, te.compute((m,), lambda i: te.tanh(y[i]), "Z")]


def convolution(n, c, size, f, window=3, stride=1):
    x, w = _x(n, c, size, size), _x(f, c, window, window, name="W")
    return [x, w, topi.nn.relu(topi.nn.conv2d_nchw(x, w, stride, window // 2, 1))]


def layer_norm(m, n, dtype="float32"):
    x, gamma, beta = _x(m, n, dtype=dtype), _x(n, name="gamma", dtype=dtype), _x(n, name="beta", dtype=dtype)
    return [x, gamma, beta, topi.nn.layer_norm(x, gamma, beta)]


def gather(m, n, count):
    x, at = _x(m, n), _x(count, name="at", dtype="int32")
    return [x, at, te.compute((count, n), lambda i, j: x[at[i], j], "Y")]


def argmax(x):
    def combine(a, b):
        return treadle.tir.Select(a[1] >= b[1], a[0], b[0]), treadle.tir.Select(a[1] >= b[1], a[1], b[1])

    best = te.comm_reducer(combine, lambda i, v: (treadle.tir.const(-1, i), te.min_value(v)))
    k = te.reduce_axis((0, x.shape[1]), "k")
    return te.compute(x.shape[:1], lambda i: best((k.var, x[i, k]), axis=k), "best")


def moments(x):
    both, k = (
        te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0)),
        te.reduce_axis((0, x.shape[1])),
    )
    total, squares = te.compute(x.shape[:1], lambda i: both((x[i, k], x[i, k] * x[i, k]), axis=k), "moments")
    return te.compute(x.shape, lambda i, j: (x[i, j] - total[i]) * squares[i], "Y")


def prefix_sums(x):
    def element(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(x[k], axis=k)

    return te.compute(x.shape, element, "Y")


def running_sum(x):
    state, first = _x(*x.shape, name="state"), te.compute((1, x.shape[1]), lambda _, j: x[0, j], "first")
    return te.scan(first, te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j], "step"), state, [x])


def _sizes(*names):
    return map(te.size_var, names)


WORKLOADS = {
    "map": lambda: unary(lambda x: te.compute(x.shape, lambda *i: te.exp(x(*i)) * 2 + 1), 37, 51),
    "map of halves": lambda: unary(lambda x: x + x, 64, 1024, dtype="float16"),
    "symbolic map": lambda: unary(lambda x: x * x, *_sizes("m", "n")),
    "rank 0": lambda: unary(lambda x: x + 1),
    "empty": lambda: unary(lambda x: x + 1, 0, 5),
    "empty sum": lambda: unary(lambda x: topi.sum(x, 1), 5, 0),
    "two outputs": lambda: unary(lambda x: [y := x + 1, topi.sum(y, 1)], 9, 130),
    "transpose": lambda: unary(topi.transpose, 100, 72),
    "gather": lambda: gather(20, 36, 50),
    "pad": lambda: unary(lambda x: topi.nn.pad(x, (1, 2)), 13, 20),
    "pool": lambda: unary(lambda x: topi.nn.pool2d(x, 3, 2, 1, [1] * 4, "max"), 2, 3, 15, 16),
    "row sums": lambda: unary(lambda x: topi.sum(x, 1), 13, 1000),
    "column sums": lambda: unary(lambda x: topi.sum(x, 0), 700, 40),
    "total": lambda: unary(topi.sum, 301, 999),
    "outer and inner maxima": lambda: unary(lambda x: topi.max(x, (0, 2)), 9, 5, 44),
    "symbolic total": lambda: unary(topi.sum, *_sizes("n")),
    "argmax": lambda: unary(argmax, 37, 50),
    "moments": lambda: unary(moments, 6, 200),
    "prefix sums": lambda: unary(prefix_sums, 70),
    "softmax": lambda: unary(topi.nn.softmax, 5, 1024),
    "ragged softmax": lambda: unary(topi.nn.softmax, 3, 7, 77),
    "softmax of columns": lambda: unary(lambda x: topi.nn.softmax(x, 0), 70, 45),
    "softmax of a vector": lambda: unary(topi.nn.softmax, 300),
    "symbolic softmax": lambda: unary(topi.nn.softmax, *_sizes("m", "n")),
    "layer norm": lambda: layer_norm(7, 768),
    "matmul": lambda: product(64, 128, 48),
    "ragged matmul": lambda: product(67, 45, 29),
    "transposed matmul": lambda: product(72, 40, 36, "km", "nk"),
    "batch matmul": lambda: product(33, 40, 20, batch=(3,)),
    "deep matmul": lambda: product(9, 12, 1024),
    "integer matmul": lambda: product(40, 36, 50, dtype="int32"),
    "min-plus product": lambda: product(40, 36, 21, term=lambda a, b: a + b, reducer=te.min),
    "symbolic matmul": lambda: product(*_sizes("m", "n", "k")),
    "matmul of symbolic width": lambda: product(40, *_sizes("n"), 24, batch=(2,)),
    "dense": lambda: dense_relu(50, 70, 64),
    "matrix-vector": lambda: matrix_vector(30, 260),
    "vector-matrix": lambda: matrix_vector(50, 130, is_transposed=True),
    "convolution": lambda: convolution(2, 5, 9, 20),
}
