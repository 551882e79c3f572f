"""Small ONNX models with random weights, and the comparison with ONNX Runtime."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser

import treadle


class Graph:
    """`g.Add(x, 1.0)` adds a node and gives its output's name. An operand that is no name becomes an initialiser."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.inputs, self.arrays = opset, [], [], []
        self.numbers, self.random = itertools.count(), np.random.default_rng(0)

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def weights(self, *shape):
        return (self.random.standard_normal(shape) / np.sqrt(np.prod(shape) / shape[0])).astype("float32")

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, "float32" if isinstance(operand, float) else None)
        self.arrays.append(numpy_helper.from_array(array, f"w{next(self.numbers)}"))
        return self.arrays[-1].name

    def __getattr__(self, kind):
        def add(*operands, outputs=1, **attributes):
            """A `domain` is one of the attributes."""
            names = [f"{kind.lower()}{next(self.numbers)}" for _ in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self.name, operands)), names, names[0], **attributes))
            return names if outputs > 1 else names[0]

        return add

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.arrays)
        opsets = [helper.make_opsetid(own, 1 if own else self.opset) for own in {"", *(n.domain for n in self.nodes)}]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def conv(self, x, inputs, outputs, size, stride=1, group=1):
        """With its batch norm."""
        y = self.Conv(
            x,
            self.weights(outputs, inputs // group, size, size),
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=group,
        )
        scale, bias, mean = self.weights(3, outputs) + np.float32([[1], [0], [0]])
        return self.BatchNormalization(y, scale, bias, mean, np.abs(mean) + np.float32(0.5))

    def linear(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weights(outputs, inputs).T), self.weights(outputs) * 0.1)


def convolutional(height=20, width=20):
    """A stem, a residual block and an inverted one, as in ResNet and MobileNet."""
    g = Graph()
    x = g.Relu(g.conv(g.input("image", ["batch", 3, height, width]), 3, 8, 3))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Relu(g.Add(g.conv(x, 8, 16, 3, 2), g.conv(x, 8, 16, 1, 2)))
    x = g.Clip(g.conv(x, 16, 16, 3, group=16), 0.0, 6.0)
    return g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weights(5, 16), g.weights(5), transB=1))


def transformer(layers=2, width=16, heads=2):
    """GPT-2's blocks, with the shape arithmetic, the causal mask and the spelled-out GELU of an exported one."""
    g = Graph()
    ids = g.input("ids", ["batch", "tokens"], "int64")
    shape, words = g.Shape(ids), g.weights(30, width)
    count = g.Gather(shape, 1)
    x = g.Add(g.Gather(words, ids), g.Gather(g.weights(64, width), g.Range(0, count, 1)))
    side = g.Unsqueeze(count, [0])
    mask = g.Slice(np.tri(64, dtype=bool), [0, 0], g.Concat(side, side, axis=0))

    def normed(x):
        return g.LayerNormalization(x, g.weights(width), g.weights(width))

    for _ in range(layers):
        parts = g.Split(g.linear(normed(x), width, 3 * width), axis=2, outputs=3)
        q, k, v = (g.Reshape(part, g.Concat(shape, [heads, -1], axis=0)) for part in parts)
        scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
        shares = g.Softmax(g.Where(mask, g.Div(scores, 8.0**0.5), -1e9))
        mixed = g.Transpose(g.MatMul(shares, g.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = g.Add(x, g.linear(g.Reshape(mixed, [0, 0, width]), width, width))
        h = g.linear(normed(x), width, 2 * width)
        inner = g.Tanh(g.Mul(g.Add(h, g.Mul(g.Pow(h, 3.0), 0.044715)), 0.7978846))
        x = g.Add(x, g.linear(g.Mul(g.Mul(h, 0.5), g.Add(inner, 1.0)), 2 * width, width))
    return g.model(g.MatMul(normed(x), g.Transpose(words)))


def feeds_for(model, seed=0, **sizes):
    random = np.random.default_rng(seed)
    return {
        name: (random.standard_normal(shape) if "float" in dtype else random.integers(0, 30, shape)).astype(dtype)
        for name, dtype, declared in model.get_inputs()
        for shape in [[sizes.get(extent, extent) for extent in declared]]
    }


def require_match(model, proto, feeds=None):
    feeds = feeds_for(model) if feeds is None else feeds
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for ours, theirs in zip(model.run(None, feeds), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs * 1.0).max(initial=0))


def from_text(nodes, feeds, opset=20, **constants):
    """A model with the output `y`, from nodes in ONNX's text form."""
    graph = parser.parse_graph(f"model () => () {{ {nodes} }}")
    for name, array in feeds.items():
        graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    graph.output.append(helper.make_empty_tensor_value_info("y"))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def run_text(nodes, feeds, opset=20, **constants):
    return treadle.onnx.load(from_text(nodes, feeds, opset, **constants)).run(None, feeds)


def dense(seed=0):
    g = Graph()
    g.random = np.random.default_rng(seed)
    return g.model(g.Softmax(g.linear(g.Relu(g.linear(g.input("x", [4, 24]), 24, 32)), 32, 8)))


def parsed(text, opset=20):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> model {text}')


@contextlib.contextmanager
def no_compiling():
    with mock.patch("treadle.model.building.Builder.__init__", side_effect=AssertionError("it compiles")):
        yield


def require_match_at(proto, *calls):
    """One load serves all the calls. Each is the size of every open dimension, or the feeds that random ones lack."""
    model = treadle.onnx.load(proto)
    with no_compiling():
        for seed, call in enumerate(calls):
            given = {name: own for name, own in call.items() if isinstance(own, np.ndarray | np.generic)}
            ports = [port for port in model.get_inputs() if port.name not in given]
            drawn = feeds_for(
                mock.Mock(get_inputs=lambda: ports), seed, **{k: v for k, v in call.items() if k not in given}
            )
            require_match(model, proto, {**drawn, **{name: np.asarray(own) for name, own in given.items()}})
    return model


def few_bit_linear(g, x, inputs, outputs, block=32, bits=4, has_zeros=False, **options):
    blocks = -(-inputs // block)
    given = [
        g.random.integers(0, 256, (outputs, blocks, block * bits // 8), "uint8"),
        g.weights(outputs, blocks) / 2**bits,
    ]
    given += [g.random.integers(0, 256, (outputs, -(-blocks * bits // 8)), "uint8")] * has_zeros
    return g.MatMulNBits(x, *given, K=inputs, N=outputs, bits=bits, block_size=block, domain="com.microsoft", **options)


def decoder(words=40, positions=200, **options):
    """One layer as ONNX Runtime GenAI's builder writes it: four heads of queries, and two of keys."""
    g, cache = Graph(21), ["batch", 2, "past", 16]
    ids, mask = (
        g.input("input_ids", ["batch", "count"], "int64"),
        g.input("attention_mask", ["batch", "total"], "int64"),
    )
    pasts = [g.input(f"past_key_values.0.{half}", cache) for half in ("key", "value")]
    lengths = (g.Cast(n, to=6) for n in (g.Sub(g.ReduceSum(mask, [1], keepdims=0), 1), g.Gather(g.Shape(mask), 1)))
    angles = np.outer(np.arange(positions), 0.3 ** np.arange(8)).astype("float32")
    x = g.SimplifiedLayerNormalization(g.Gather(g.weights(words, 64), ids), g.weights(64))
    given = few_bit_linear(g, x, 64, 128), "", "", *pasts, *lengths, np.cos(angles), np.sin(angles)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "domain": "com.microsoft", **options}
    mixed = g.GroupQueryAttention(*given, outputs=3, **options)[0]
    g.nodes[-1].output[1:] = presents = ["present.0.key", "present.0.value"]
    few_bit_linear(g, g.Add(x, mixed), 64, words)
    g.nodes[-1].output[0] = "logits"
    return g.model("logits", *presents)
