"""The evaluator follows a scan step by step, so that scans can be checked and tuned."""

import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import te
from treadle.reference import check_kernel
from treadle.reference.check import WrongResult
from treadle.reference.evaluator import evaluate


def recurrence(steps, width):
    """A cell with a product in it, and a second state that sums the first."""
    x, w, k = (
        te.placeholder((steps, width), name="X"),
        te.placeholder((width, width), name="W"),
        te.reduce_axis((0, width)),
    )
    h, total = te.placeholder(x.shape, name="h"), te.placeholder((steps,), name="total")
    mixed = te.compute(x.shape, lambda t, i: te.sum(h[t - 1, k] * w[k, i], k), "mixed")
    updates = [
        te.compute(x.shape, lambda t, i: te.tanh(mixed[t, i] / 8 + x[t, i]), "next"),
        te.compute((steps,), lambda t: total[t - 1] + h[t - 1, 0], "more"),
    ]
    inits = [te.compute((1, width), lambda t, i: x[0, i], "first"), te.compute((1,), lambda t: 0.0, "none")]
    states, totals = te.scan(inits, updates, [h, total], [x, w])
    return [x, w, te.compute(x.shape, lambda t, i: states[t, i] + totals[t], "Y")]


def by_numpy(x, w):
    h = [x[0].astype("float64")]
    for row in x[1:]:
        h.append(np.tanh(h[-1] @ w / 8 + row))
    return h + np.cumsum([0, *(row[0] for row in h[:-1])])[:, None]


@pytest.mark.parametrize("steps", [6, te.var("n")], ids=str)
def test_a_scan_is_evaluated_and_checked(steps):
    tensors, x, w = recurrence(steps, 5), rand(6, 5), rand(5, 5)
    inputs, kernel = dict(zip(tensors, (x, w))), treadle.compile(tensors)
    value, error = evaluate(tensors[-1], inputs)
    np.testing.assert_allclose(value, by_numpy(x, w), atol=1e-12)
    assert error.max() < 1e-4
    check_kernel(kernel, tensors, inputs)
    with pytest.raises(WrongResult):
        check_kernel(lambda x, w, y: kernel(x, w.T.copy(), y), tensors, inputs)


@pytest.mark.slow
def test_a_scan_is_tuned():
    x, w = rand(9, 24), rand(24, 24)
    np.testing.assert_allclose(treadle.tune(recurrence(9, 24), trials=4)(x, w), by_numpy(x, w), atol=1e-5)
