"""A tensor's operators and methods, against NumPy's."""

import numpy as np
import pytest

import treadle
from treadle import ops, te
from treadle.errors import ArgumentError

RANDOM = np.random.default_rng(0)
X, N = RANDOM.random((3, 4, 5), "float32") - np.float32(0.5), RANDOM.integers(1, 9, (4, 5), "int32")
FORMULAS = """
    x**2 + abs(x)**0.5 - 2**x;  n**2 // 3 % 4 + (n << 2 | 1 ^ n & 6) - ~n + (40 >> n) + 50 // n;  x // 0.125 + x % 0.25
    ~(x > 0) | (n <= 3) & (x != 1);  x @ x[0, ...].T;  x[1, 2, :] @ x.transpose(0, 2, 1);  +x[1:, ::-2, None, -1]
    x[..., 1:-1][::2];  x[1][None];  x[:, 7:];  x.reshape(2, -1).T.reshape((6, 10));  n**0.5
    x[-1] + x[0][1] * x[1, -1, -2] + x[2].sum();  x[0][-1] @ x[1].T;  x[1][2][3] * x.ravel()
    x.sum(axis=(0, 2)) + x.mean() + x.max(0).min(-1);  n.sum(1, keepdims=True);  x.astype("float64").T
"""


def computed(result, placeholders, arrays):
    return treadle.compile([*placeholders, result])(*arrays)


@pytest.mark.parametrize("formula", [own.strip() for own in FORMULAS.strip().replace("\n", ";").split(";")])
def test_a_formula_reads_as_in_numpy(formula):
    x, n = te.placeholder(X.shape, name="x"), te.placeholder(N.shape, "int32", "n")
    ours, theirs = computed(eval(formula, {"x": x, "n": n}), [x, n], [X, N]), eval(formula, {"x": X, "n": N})
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_an_element_has_powers_and_a_magnitude():
    def formula(x, n):
        return abs(x) ** 0.5 + x**2 - 2**x + (n**3 + 2**n) + n**-1.5 + (+x) ** n

    x, n = te.placeholder(N.shape), te.placeholder(N.shape, "int32")
    found = computed(te.compute(N.shape, lambda i, j: formula(x[i, j], n[i, j])), [x, n], [X[0], N])
    np.testing.assert_allclose(found, formula(X[0], N), rtol=1e-6)


def test_slices_of_symbolic_sizes_and_inside_a_definition():
    x = te.placeholder((te.var("n"),), name="x")
    inside = te.compute((3,), lambda i: x[2:][i])
    assert computed(x[1:] - x[:-1], [x], [np.float32([1, 4, 9])]).tolist() == [3, 5]
    assert computed(inside, [x], [np.arange(6, dtype="float32")]).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("index", "message"), [((5, ...), "out of range"), ((..., ...), "one `...`"), ((0.5, None), "an integer")]
)
def test_a_bad_index(index, message):
    with pytest.raises(ArgumentError, match=message):
        te.placeholder((3, 4))[index]


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    rising, wanted = np.float32([-1, 0, 0, 2, 2, 2, 7, np.nan]), np.float32([[2, -3, 0], [np.nan, 9, 1]])
    a, b = te.placeholder(rising.shape), te.placeholder(wanted.shape)
    found = computed(ops.searchsorted(a, b, side), [a, b], [rising, wanted])
    np.testing.assert_array_equal(found, np.searchsorted(rising, wanted, side))


@pytest.mark.parametrize(
    ("dtype", "descending"), [("float32", False), ("float64", True), ("int8", True), ("uint32", False)]
)
def test_a_sort_of_any_length(dtype, descending):
    x = te.placeholder((te.var("n"),), dtype)
    kernel = treadle.compile([x, ops.sort(x, descending=descending)])
    for length in (0, 9, 700, 100_001):
        values = RANDOM.integers(0, 256, length * np.dtype(dtype).itemsize, "uint8").view(dtype)
        np.testing.assert_array_equal(kernel(values), np.sort(values)[:: -1 if descending else 1])
