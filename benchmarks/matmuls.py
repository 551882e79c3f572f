"""The matmul cases."""

import ctypes
import functools
import runpy
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from case import Case, calling
from peers import in_onnxruntime, in_torch, installed

import treadle
from treadle import te

EXAMPLES = Path(__file__).parents[1] / "examples"


def matmul(m, k, n, batch=(), transposed=""):
    a = te.placeholder((*batch, k, m) if "A" in transposed else (*batch, m, k), name="A")
    b = te.placeholder((*batch, n, k) if "B" in transposed else (*batch, k, n), name="B")
    r = te.reduce_axis((0, k), "k")

    def element(*index):
        *outer, i, j = index
        left = a(*outer, r, i) if "A" in transposed else a(*outer, i, r)
        return te.sum(left * (b(*outer, j, r) if "B" in transposed else b(*outer, r, j)), axis=r)

    return [a, b, te.compute((*batch, m, n), element, "C")]


def integer_matmul(n):
    a, b, k = te.placeholder((n, n), "int8", "A"), te.placeholder((n, n), "int8", "B"), te.reduce_axis((0, n), "k")
    return [
        a,
        b,
        te.compute((n, n), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k), "C"),
    ]


def dense_relu(m, k, n):
    a, b, c = matmul(m, k, n)
    bias = te.placeholder((n,), name="bias")
    return [a, b, bias, te.compute((m, n), lambda i, j: te.max(c[i, j] + bias[j], 0.0), "D")]


def numpy_dense_relu(a, b, bias, out):
    def call():
        np.matmul(a, b, out=out)
        np.add(out, bias, out=out)
        np.maximum(out, 0, out=out)

    return call


def matmul_case(group, m, k, n, batch=(), transposed=""):
    def product(library, a, b, out):
        left, right = (x.swapaxes(-1, -2) if name in transposed else x for x, name in ((a, "A"), (b, "B")))
        return lambda: library.matmul(left, right, out=out)

    name = "×".join(map(str, (*batch, m, k, n))) + "".join(f" {side}ᵀ" for side in transposed)
    flips = {f"trans{side}": 1 for side in transposed}
    node = ("Gemm", "ab", flips) if flips else ("MatMul", "ab", {})
    peers = installed(numpy=functools.partial(product, np), torch=in_torch(product), onnxruntime=in_onnxruntime(node))
    if flips and batch:  # it has no operator for that
        peers.pop("onnxruntime", None)
    return Case(name, group, lambda: matmul(m, k, n, batch, transposed), peers)


def symbolic_case(rows):
    def any_rows():
        m = te.var("m")
        return calling(treadle.compile(matmul(m, 768, 768), hints={m: 128}))

    return Case(f"M×768×768 at M={rows}", "symbolic", lambda: matmul(rows, 768, 768), variants={"symbolic": any_rows})


def by_hand_case(n):
    def build():
        return calling(treadle.build(runpy.run_path(str(EXAMPLES / "matmul_by_hand.py"))["scheduled"](n).mod))

    return replace(matmul_case("by-hand", n, n, n), name=f"{n}×{n}×{n}, tir.Schedule", variants={"by hand": build})


def export_case(case):
    def exported():
        """The C file, built as a user would build it, behind a ctypes call."""
        with tempfile.TemporaryDirectory() as folder:
            treadle.compile(case.define()).export_c(folder, name="product")
            flags = "-O2 -march=native -fopenmp -shared -fPIC product.c -o product.so -lm".split()
            subprocess.run(["gcc", *flags], cwd=folder, check=True)
            function = ctypes.CDLL(f"{folder}/product.so").product
        return lambda *arrays: functools.partial(function, *(x.ctypes.data_as(ctypes.c_void_p) for x in arrays))

    return Case(f"{case.name} in C", "export", case.define, variants={"exported": exported})


def small_add():
    a, b = te.placeholder((16,), name="a"), te.placeholder((16,), name="b")
    return [a, b, te.compute((16,), lambda i: a[i] + b[i], "c")]


CASES = [
    *(
        matmul_case("compute", *shape)
        for shape in [
            (1024, 1024, 1024),
            (128, 128, 128),
            (100, 200, 500),
            (128, 768, 3072),
            (1, 4096, 4096),
            (997, 1009, 1013),
            (512, 512, 512, (), "B"),
            (128, 64, 128, (12,)),
        ]
    ),
    # Shapes that the machine model's constants were not fitted on.
    *(
        matmul_case("held-out", *shape)
        for shape in [
            (2048, 2048, 2048),
            (384, 1536, 384),
            (37, 53, 71),
            (4, 3000, 2000),
            (1500, 1500, 1),
            (3136, 576, 64),
            (50, 8192, 50),
            (1200, 16, 1200),
            (24, 1024, 4096, (), "B"),
            (640, 320, 960, (), "A"),
            (32, 32, 32, (100,)),
            (197, 64, 197, (6,), "B"),
        ]
    ),
    Case("512×512×512 + bias + ReLU", "fused", lambda: dense_relu(512, 512, 512), {"numpy": numpy_dense_relu}),
    by_hand_case(1024),
    *map(symbolic_case, (64, 100, 384)),
    Case("a + b, 16 elements", "call", small_add, {"numpy": lambda a, b, out: lambda: np.add(a, b, out)}),
]
CASES += [export_case(case) for case in CASES if case.group == "compute"]
CASES.append(
    Case(
        "1024×1024×1024 int8",
        "narrow",
        lambda: integer_matmul(1024),
        installed(onnxruntime=in_onnxruntime(("MatMulInteger", "ab", {}))),
    )
)
