import numpy as np
import pytest
from support import gpu_workloads

import treadle
from treadle import ir, te


def inputs_for(tensors):
    random, made = np.random.default_rng(0), []
    for tensor in (tensor for tensor in tensors if isinstance(tensor.op, te.PlaceholderOp)):
        shape = [int(n) if isinstance(n, ir.IntImm) else 37 for n in tensor.shape]
        data = random.integers(0, 9, shape) if "int" in tensor.dtype else random.uniform(-1, 1, shape)
        made.append(np.asarray(data).astype(tensor.dtype))
    return made


@pytest.mark.parametrize("name", gpu_workloads.WORKLOADS)
def test_the_gpu_agrees_with_the_cpu(name):
    tensors = gpu_workloads.WORKLOADS[name]()
    results = [treadle.compile(tensors, target)(*inputs_for(tensors)) for target in ("cuda", "llvm")]
    for actual, expected in zip(*(x if isinstance(x, tuple) else [x] for x in results)):
        error = 1e-2 if expected.itemsize == 2 else 1e-4
        np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), error, error)


def test_tuning():
    tensors = gpu_workloads.product(256, 192, 128)
    kernel, (a, b) = treadle.tune(tensors, "cuda", trials=6, verbose=False), inputs_for(tensors)
    np.testing.assert_allclose(kernel(a, b), a.astype("float64") @ b, atol=1e-4)
