"""The written-out maths functions, against higher precision."""

import math

import numpy as np
import pytest

import treadle
from treadle import te, tir, topi

EXACT = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


def sweep(dtype):
    """Evenly spaced bit patterns, evenly spaced values where the functions bend, and the special values."""
    limits, bits = np.finfo(dtype), f"uint{np.finfo(dtype).bits}"
    reach = 1.2 * math.log(limits.max)
    patterns = (np.arange(200_000, dtype=bits) * np.array(np.iinfo(bits).max // 200_000 | 1, bits)).view(dtype)
    special = [0, -0.0, np.inf, -np.inf, np.nan, limits.smallest_subnormal, -limits.smallest_subnormal, limits.max, 1]
    return np.concatenate(
        [patterns, np.linspace(-reach, reach, 50_001), np.linspace(-5, 5, 150_001), special], dtype=dtype
    )


@pytest.mark.parametrize("target", ["llvm", "llvm -mattr=-fma"])
@pytest.mark.parametrize(
    ("name", "dtype"), [(n, t) for n in EXACT for t in ("float32", "float64") if (n, t) != ("erf", "float64")]
)
def test_within_four_ulp_with_numpys_special_values(name, dtype, target):
    x = te.placeholder((te.var("n"),), dtype)
    kernel = treadle.compile([x, getattr(topi, name)(x)], target)
    with np.errstate(all="ignore"):
        got, exact = (
            kernel(values := sweep(dtype)),
            EXACT[name](values.astype("f8" if dtype == "float32" else np.longdouble)),
        )
        nearest = exact.astype(dtype)
        is_usual = np.isfinite(nearest)
        assert (np.abs(got - exact) / np.spacing(np.abs(nearest)))[is_usual].max() <= 4
    np.testing.assert_array_equal(got[~is_usual], nearest[~is_usual])
    np.testing.assert_array_equal(got[-9:-4], nearest[-9:-4])
    np.testing.assert_array_equal(
        np.signbit(got[-9:-5]) | np.isnan(got[-9:-5]), np.signbit(nearest[-9:-5]) | np.isnan(nearest[-9:-5])
    )
    assert f'@"{name}' not in kernel.get_source()


RARE = "sin cos tan atan asin acos atan2 power exp2 log2 log10 log1p sinh cosh asinh acosh atanh hypot".split()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", RARE)
def test_the_other_functions_likewise(name, dtype):
    special = np.array([0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan], dtype)
    values = [np.concatenate([sweep(dtype), np.arange(30_000) * (math.pi / 2), np.repeat(special, 10)], dtype=dtype)]
    if name in ("atan2", "power", "hypot"):
        values.append(np.concatenate([np.random.default_rng(0).permutation(values[0][:-100]), np.tile(special, 10)]))
    given = [te.placeholder(own.shape, dtype) for own in values]
    result = te.compute(values[0].shape, lambda i: getattr(tir, name)(*(x[i] for x in given)))
    got = treadle.compile([*given, result])(*values)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(own.astype("f8" if dtype == "float32" else np.longdouble) for own in values))
        is_usual = np.isfinite(nearest := exact.astype(dtype))
        assert (np.abs(got - exact) / np.spacing(np.abs(nearest)))[is_usual].max() <= 4
    np.testing.assert_array_equal(got[~is_usual], nearest[~is_usual])
    np.testing.assert_array_equal(np.signbit(got[is_usual]), np.signbit(nearest[is_usual]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_of_two_are_exact(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp).astype(dtype)
    x = te.placeholder(exponents.shape, dtype)
    powers = te.compute(x.shape, lambda i: tir.exp2(x[i]))
    found = treadle.compile([x, powers, te.compute(x.shape, lambda i: tir.log2(powers[i]))])(exponents)
    np.testing.assert_array_equal(found, [np.ldexp(np.ones_like(exponents), exponents.astype(int)), exponents])
