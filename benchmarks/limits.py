"""What this machine can do at best. Each call measures again, and gives the best figure seen so far.

A shared host has slow spells. A limit that was measured only once, in one of them, would flatter every kernel.
"""

import functools

import numpy as np

import treadle
from treadle import te, topi
from treadle.kernel.peak import peak_dot_operations, peak_flops
from treadle.runtime.timing import time_calls


def best_so_far(measure):
    best = {}

    @functools.wraps(measure)
    def again(key):
        best[key] = max(best.get(key, 0), measure(key))
        return best[key]

    return again


@best_so_far
def operations(dtype):
    return peak_dot_operations() if dtype == "int8" else peak_flops()


@best_so_far
def bandwidth(size):
    """The better of a plain sum and a plain copy over this many bytes, in whatever cache they fit."""
    rows = max(2, size >> 15)
    x, data = te.placeholder((rows, 4096)), np.ones((2 * rows, 4096), "float32")
    whole = te.placeholder(data.shape)
    calls = (
        functools.partial(treadle.compile([x, topi.identity(x)]), data[:rows], data[rows:]),
        functools.partial(treadle.compile([whole, topi.sum(whole, 1)]), data, np.empty(2 * rows, "float32")),
    )
    return data.nbytes / min(time_calls(call, 1, 20, 1).min for call in calls)
