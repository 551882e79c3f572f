import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import rand

import treadle
from treadle.auto_scheduler import ComputeDAG
from treadle.kernel.einsum_kernels import Einsum, Operand


def agree(subscripts, *operands, **options):
    ours, theirs = treadle.einsum(subscripts, *operands, **options), np.einsum(subscripts, *operands)
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(5, 6), (6, 7)]),
        ("bA, Aa", [(5, 6), (6, 7)]),
        ("ba", [(5, 6)]),
        ("ii", [(6, 6)]),
        ("iji->ji", [(6, 3, 6)]),
        ("i,i", [(70,), (70,)]),
        ("i,j", [(7,), (9,)]),
        (",i->i", [(), (9,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 6)]),
        ("i...,i...->...", [(4, 2, 3), (4, 1)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("ij,jk->ik", [(3, 0), (0, 5)]),
        ("ij,kl->", [(3, 4), (5, 6)]),
        ("ab,bc,cd,de->ae", [(9, 2), (2, 8), (8, 3), (3, 7)]),
        (",".join(a + b for a, b in zip("abcdefghijk", "bcdefghijkl")) + "->al", [(2, 2)] * 11),
    ],
)
def test_follows_numpy(subscripts, shapes):
    agree(subscripts, *(rand(*shape, seed=n) for n, shape in enumerate(shapes)))


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_random_subscripts_layouts_and_types(seed):
    rng = random.Random(seed)
    sizes = {label: rng.choice([1, 2, 3, 9, 17]) for label in "abcde"}
    terms = ["".join(rng.choices("abcde", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 3))]
    labels = sorted(set("".join(terms)))
    result = "->" + "".join(rng.sample(labels, rng.randint(0, len(labels)))) if rng.random() < 0.7 else ""
    operands = []
    for term in terms:
        data = np.random.default_rng(seed).integers(-3, 4, [sizes[label] for label in term])
        data = np.asarray(data).astype(
            rng.choice(["float32", "float64", "int8", "int32", "uint8", "bool"]), order=rng.choice("CF")
        )
        operands.append(data[::-1] if term and rng.random() < 0.2 else data)
    agree(",".join(terms) + result, *operands)


def test_float16_accumulates_in_float32():
    ones = np.ones(5000, "float16")
    assert treadle.einsum("i,i", ones, ones) == np.float16(5000)


def test_out():
    a, b = rand(5, 5), rand(5, 5, seed=1)
    expected = a @ b
    for out in (np.empty((5, 5), "float32"), np.empty((5, 5), "float64"), np.empty((5, 5), "float32").T, a):
        assert treadle.einsum("ij,jk", a, b, out=out) is out
        np.testing.assert_allclose(out, expected, atol=1e-5)
    with pytest.raises(TypeError, match="cannot hold safely"):
        treadle.einsum("ij,jk", a, b, out=np.empty((5, 5), "int32"))
    with pytest.raises(ValueError, match=r"shape \(5, 5\), got shape \(5,\)"):
        treadle.einsum("ij,jk", a, b, out=np.empty(5, "float32"))


def test_a_transposed_operand_is_not_copied():
    a, b = rand(4, 500), rand(500, 500).T
    agree("ij,jk", a, b)
    tracemalloc.start()
    treadle.einsum("ij,jk", a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < b.nbytes / 10


def test_operands_are_contracted_in_the_cheapest_order():
    shapes = [(100, 100), (100, 100), (100,)]
    operands = tuple(Operand(s, "float32", tuple(range(len(s)))) for s in shapes)
    tensors = Einsum("ij,jk,k", operands, "float32", "float32").definition({})
    assert ComputeDAG(tensors).flop_ct == 2 * 2 * 100 * 100


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,jk->ik", "axis 'j' has extent 4 in operand 0 but 3 in operand 1"),
        ("ij", "name 1 operands, got 2"),
        ("ijk,ij", r"operand 0 has the subscripts 'ijk', but its shape is \(3, 4\)"),
        ("ii,jk", "'i' is repeated in operand 0"),
        ("ij,ij->ii", "'i' of the result is repeated"),
        ("ij,ij->z", "'z' of the result is in no operand"),
        ("i1,ij", "must be a letter, got '1'"),
        ("i..,ij", "three dots"),
        ("ij,ij->i->j", "must be a letter, got '-'"),
        ("...j,...j->j", "the result needs one too"),
    ],
)
def test_malformed(subscripts, message):
    with pytest.raises(ValueError, match=message):
        treadle.einsum(subscripts, rand(3, 4), rand(3, 4))
