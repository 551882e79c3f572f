"""Python never decides a condition that belongs to the kernel."""

import numpy as np
import pytest
from support.common import computed

import treadle
from treadle import te, tir, topi

X = te.placeholder((4,), name="X")
K = te.reduce_axis((0, 4), "k")


@pytest.mark.parametrize(
    "element",
    [
        lambda i: X[i] if i == 0 else 0.0,
        lambda i: X[i] if i != 3 else 0.0,
        lambda i: X[i] if 0 == i % 2 else 0.0,
        lambda i: X[i] if i in (0, 3) else 0.0,
        lambda i: te.if_then_else(i == 0 or i == 3, 0.0, X[i]),
        lambda i: te.if_then_else(not X[i] == 0, 1.0, 0.0),
        lambda i: 1.0 if X[i] == X[i] else 0.0,
        lambda i: te.sum(X[K] if K == 1 else X[i], K),
        lambda i: te.sum(X[K] if K + 1 == X.shape[0] else X[i], K),
        lambda i: te.comm_reducer(lambda a, b: a if b == 0 else b, lambda t: 0)(X[K], K),
    ],
)
def test_an_equality_of_indices_or_elements_has_no_truth_value(element):
    with pytest.raises(ValueError, match="no truth value"):
        te.compute((4,), element)


def test_nor_has_it_in_an_extern():
    def body(ins, outs):
        builder = tir.ir_builder.create()
        with builder.for_range(0, 4) as i:
            builder.buffer_ptr(outs[0])[i] = 0.0 if i == 0 else 1.0
        return builder.get()

    with pytest.raises(ValueError, match="no truth value"):
        te.extern((4,), [X], body)


def test_nodes_and_sizes_still_compare_by_identity():
    n, m = te.var("n"), te.var("m")
    seen = []
    te.compute(
        (n,), lambda i: seen.extend([bool(n == m), bool(n == n), bool(i == i), bool(X == X), X.shape[0] == 4]) or i
    )
    assert seen == [False, True, True, True, True]
    y = te.compute((4,), lambda i: X[i])
    assert [n, X, K].index(K) == 2 and [X, n].index(n) == 1 and X != y and y.op.axis[0] != K and {X: 1}[X] == 1


def test_a_tensor_compared_with_a_number_is_a_mask():
    x = np.float32([-1, 0, 2, np.nan])
    for compare in (lambda a: a == 0, lambda a: a != 0, lambda a: 0 < a, lambda a: a <= np.float32(0)):
        assert computed(compare, x).tolist() == compare(x).tolist()
    with pytest.raises(ValueError, match="no truth value"):
        bool(X == 0)


def test_the_identity_of_two_tensors_is_not_taken_for_a_mask():
    y = te.placeholder((4,), name="y")
    for misuse in (lambda: topi.where(X == y, X, y), lambda: X * (X != y)):
        with pytest.raises(treadle.TreadleError, match=r"topi\.equal"):
            misuse()
