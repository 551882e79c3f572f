"""A model needs only a graph, whichever front end made it."""

import numpy as np

from treadle import ir, ops, te
from treadle.graph.graph import Graph
from treadle.graph.program import program_of
from treadle.graph.stages import is_view, only_moves
from treadle.model.model import model_of
from treadle.ops.padding import pad
from treadle.target.math_mode import Math
from treadle.te.tensor import producers_first

DATA = np.random.default_rng(0).standard_normal((5, 40), "float32")


def test_a_stage_with_several_results():
    def better(a, b):
        return ir.Select(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1])

    x, k = te.placeholder(DATA.shape, name="x"), te.reduce_axis((0, 40), "k")
    argmax = te.comm_reducer(better, lambda place, value: (ir.const(-1, place), te.min_value(value)))
    place, top = te.compute((5,), lambda i: argmax((k.var, x[i, k]), axis=k))
    low, high = te.compute(x.shape, lambda i, j: (x[i, j] - top[i], x[i, j] * 2))
    model = model_of(Graph({"x": x}, [place, high, ops.sum(low + high, 1)], ["place", "high", "total"]))
    results = model.run(None, {"x": DATA})
    for result, expected in zip(results, [DATA.argmax(1), DATA * 2, (DATA * 3).sum(1) - 40 * DATA.max(1)], strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_quantised_weights_reach_their_kernel_unfolded():
    graph, weights = Graph(), np.arange(40 * 2048).reshape(40, 2048).astype("int8")
    x = graph.inputs["x"] = te.placeholder(DATA.shape, name="x")
    graph.outputs, graph.output_names = [ops.matmul(x, graph.constant(weights).astype("float32") * 0.5)], ["y"]
    model = model_of(graph)
    assert [[load().dtype for load in use.constants] for use in program_of(graph, Math.DEFAULT).uses] == [["int8"]]
    np.testing.assert_allclose(model.run(None, {"x": DATA})[0], DATA @ (weights * 0.5), atol=1e-3)


def test_tokens_keep_their_channels_innermost_on_the_way_into_a_convolution():
    graph, weights = Graph(), np.random.default_rng(1).standard_normal((40, 3), "float32")
    height, width, k = graph.size("height", 9), graph.size("width", 9), te.reduce_axis((0, 3), "k")
    with graph.assumptions.in_force():
        shape = graph.inputs["shape"] = te.placeholder((height, width), name="shape")
        tokens = graph.inputs["tokens"] = te.placeholder((height * width, 40), name="tokens")
        image = pad(ops.reshape(ops.permute_dims(tokens), (40, *shape.shape)), [0, 0, 1], [0, 0, 1])
        w = graph.constant(weights)
        graph.outputs = [te.compute((40, height, width), lambda c, y, x: te.sum(image[c, y, x + k] * w[c, k], k))]
    graph.output_names = ["y"]
    stages = producers_first(own.arguments[-1].op for own in program_of(graph, Math.DEFAULT).kernels)
    assert [int(op.output_shape(0)[-1]) for op in stages if only_moves(op) and not is_view(op)] == [40]
    data = np.random.default_rng(2).standard_normal((30, 40), "float32")
    padded = np.pad(data.T.reshape(40, 5, 6), [(0, 0), (0, 0), (1, 1)])
    (result,) = model_of(graph).run(None, {"shape": np.zeros((5, 6), "float32"), "tokens": data})
    expected = sum(padded[..., at : at + 6] * weights[:, at, None, None] for at in range(3))
    np.testing.assert_allclose(result, expected, atol=1e-5)
