"""The cases that are no plain matmul, each with its peers in their best ordinary form."""

import math

import numpy as np
from case import Case
from peers import in_halide, in_onnxruntime, in_torch, installed

from treadle import te, topi


def inputs(*shapes):
    return [te.placeholder(shape, name=name) for shape, name in zip(shapes, "ABC")]


def convolution(group, channels, filters, image, size, stride, groups=1):
    """With a bias and ReLU."""

    def define():
        is_depthwise = groups == channels
        x, w, b = inputs((1, channels, image, image), (filters, channels // groups, size, size), (filters,))
        options = (x, w, stride, size // 2, 1)
        y = topi.nn.depthwise_conv2d_nchw(*options) if is_depthwise else topi.nn.conv2d(*options, groups=groups)
        return [x, w, b, topi.nn.relu(y + topi.expand_dims(b, 1, 2))]

    def torch_call(torch, x, w, b, out):
        """Frozen, so that the weights are laid out once."""
        layer = torch.nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups)
        layer.load_state_dict({"weight": w, "bias": b})
        plain = torch.nn.Sequential(layer, torch.nn.ReLU(inplace=True)).eval()
        frozen = torch.jit.optimize_for_inference(torch.jit.script(plain))
        return [lambda: plain(x), lambda: frozen(x)]

    attributes = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
    peers = installed(
        torch=in_torch(torch_call),
        onnxruntime=in_onnxruntime(("Conv", "abc", attributes), ("Relu", "_", {}), constants="bc"),
    )
    kind = "conv" if groups == 1 else "depthwise" if groups == channels else f"{groups}-group conv"
    return Case(f"{kind} {channels}→{filters} {image} {size} {stride}", group, define, peers, constants=(1, 2))


def one_input(name, group, shapes, operator, **peers):
    def define():
        tensors = inputs(*shapes)
        return [*tensors, operator(*tensors)]

    return Case(name, group, define, installed(**peers))


def pool(group, kind, channels, image, size, stride):
    pad, attributes = (size - 1) // 2, {"kernel_shape": [size] * 2, "strides": [stride] * 2}
    attributes |= {"pads": [pad] * 4} | ({"count_include_pad": 1} if kind == "avg" else {})
    return one_input(
        f"{kind}-pool {channels} {image} {size} {stride}",
        group,
        [(1, channels, image, image)],
        lambda x: topi.nn.pool2d(x, size, stride, 1, [pad] * 4, kind),
        torch=in_torch(lambda t, x, out: lambda: getattr(t.nn.functional, f"{kind}_pool2d")(x, size, stride, pad)),
        onnxruntime=in_onnxruntime(("MaxPool" if kind == "max" else "AveragePool", "a", attributes)),
    )


def softmax(group, shape, axis=-1):
    return one_input(
        f"softmax {'×'.join(map(str, shape))}" + f" axis {axis}" * (axis != -1),
        group,
        [shape],
        lambda x: topi.nn.softmax(x, axis),
        torch=in_torch(lambda t, x, out: lambda: t.softmax(x, axis, out=out)),
        onnxruntime=in_onnxruntime(("Softmax", "a", {"axis": axis})),
    )


def layer_norm(group, rows, width):
    return one_input(
        f"layer norm {rows}×{width}",
        group,
        [(rows, width), (width,), (width,)],
        topi.nn.layer_norm,
        torch=in_torch(lambda t, x, g, b, out: lambda: t.nn.functional.layer_norm(x, (width,), g, b)),
        onnxruntime=in_onnxruntime(("LayerNormalization", "abc", {})),
    )


def activation(group, name, shape):
    return one_input(
        f"{name} {'×'.join(map(str, shape))}",
        group,
        [shape],
        topi.nn.gelu if name == "gelu" else getattr(topi, name),
        torch=in_torch(lambda t, x, out: lambda: getattr(t.ops.aten, name).out(x, out=out)),
        onnxruntime=in_onnxruntime((name.capitalize(), "a", {})),
    )


def attention(group, heads, tokens, width):
    def operator(q, k, v):
        scores = topi.nn.batch_matmul(q, k) * (1 / math.sqrt(width))
        return topi.matmul(topi.nn.softmax(scores), v)

    return one_input(
        f"attention {heads}×{tokens}×{width}",
        group,
        [(1, heads, tokens, width)] * 3,
        operator,
        torch=in_torch(lambda t, q, k, v, out: lambda: t.nn.functional.scaled_dot_product_attention(q, k, v)),
        onnxruntime=in_onnxruntime(("Attention", "abc", {})),
    )


def sums(group, shape, axis):
    return one_input(
        f"{('column', 'row')[axis]} sums {'×'.join(map(str, shape))}",
        group,
        [shape],
        lambda x: topi.sum(x, axis),
        numpy=lambda x, out: lambda: np.sum(x, axis, out=out),
        torch=in_torch(lambda t, x, out: lambda: t.sum(x, axis, out=out)),
        onnxruntime=in_onnxruntime(("ReduceSum", "ax", {"keepdims": 0}), x=[axis]),
    )


def transpose(group, shape, axes):
    return one_input(
        f"transpose {'×'.join(map(str, shape))}",
        group,
        [shape],
        lambda x: topi.transpose(x, axes),
        numpy=lambda x, out: lambda: np.copyto(out, x.transpose(axes)),
        torch=in_torch(lambda t, x, out: lambda: out.copy_(x.permute(axes))),
        onnxruntime=in_onnxruntime(("Transpose", "a", {"perm": axes})),
    )


def blur(group, height, width):
    third = float(np.float32(1 / 3))

    def operator(x):
        across = te.compute((height, width - 2), lambda i, j: (x[i, j] + x[i, j + 1] + x[i, j + 2]) * third, "across")
        return te.compute(
            (height - 2, width - 2), lambda i, j: (across[i, j] + across[i + 1, j] + across[i + 2, j]) * third, "down"
        )

    def by_slices(library, x, out):
        across = library.empty_like(x[:, 2:])

        def call():
            for (a, b, c), result in (
                ((x[:, :-2], x[:, 1:-1], x[:, 2:]), across),
                ((across[:-2], across[1:-1], across[2:]), out),
            ):
                library.multiply(library.add(library.add(a, b, out=result), c, out=result), third, out=result)

        return call

    def halide(hl, x):
        i, j, across, down = hl.Var(), hl.Var(), hl.Func(), hl.Func()
        across[j, i] = (x[j, i] + x[j + 1, i] + x[j + 2, i]) * hl.f32(third)
        down[j, i] = (across[j, i] + across[j, i + 1] + across[j, i + 2]) * hl.f32(third)
        return down

    peers = {"numpy": lambda x, out: by_slices(np, x, out), "torch": in_torch(by_slices), "halide": in_halide(halide)}
    return one_input(f"blur {height}×{width}", group, [(height, width)], operator, **peers)


CASES = [
    *(
        convolution("compute", *c)
        for c in [(64, 64, 56, 3, 1), (256, 256, 14, 3, 1), (3, 64, 224, 7, 2), (256, 64, 56, 1, 1)]
    ),
    convolution("memory", 144, 144, 56, 3, 1, 144),
    pool("memory", "max", 64, 112, 3, 2),
    softmax("memory", (1536, 128)),
    layer_norm("memory", 512, 768),
    activation("memory", "gelu", (128, 3072)),
    attention("memory", 12, 128, 64),
    sums("memory", (2048, 2048), 0),
    transpose("memory", (2048, 2048), (1, 0)),
    blur("memory", 2048, 2048),
    # Other shapes and other operators of the same kinds.
    *(
        convolution("more", *c)
        for c in [
            (128, 128, 28, 3, 1),
            (512, 512, 7, 3, 1),
            (64, 128, 56, 3, 2),
            (128, 256, 28, 1, 2),
            (1024, 256, 14, 1, 1),
            (24, 40, 75, 5, 1),
            (3, 32, 224, 3, 2),
            (128, 128, 28, 3, 1, 4),
            (96, 96, 112, 3, 2, 96),
            (576, 576, 14, 3, 1, 576),
            (240, 240, 28, 5, 1, 240),
        ]
    ),
    pool("more", "max", 128, 56, 2, 2),
    pool("more", "avg", 192, 35, 3, 1),
    softmax("more", (64, 10000)),
    softmax("more", (3000, 77)),
    softmax("more", (21, 16384), 0),
    layer_norm("more", 197, 384),
    activation("more", "sigmoid", (1000, 1000)),
    activation("more", "tanh", (64, 1024)),
    attention("more", 8, 512, 64),
    attention("more", 6, 197, 64),
    sums("more", (1000, 3000), 1),
    transpose("more", (1000, 1500), (1, 0)),
    transpose("more", (8, 64, 56, 56), (0, 2, 3, 1)),
    blur("more", 1080, 1920),
]
