"""Compares a schedule with exact NumPy results, with every access to an argument or an intermediate checked."""

import functools

import numpy as np

import treadle
from support.common import behind_fences
from treadle import te, tir
from treadle.driver.build_module import schedule_to_module
from treadle.lowering.options import Options
from treadle.lowering.pipeline import lower_function
from treadle.reference import interpret
from treadle.target import Target


def whole(*shape):
    """Small whole numbers, on which float arithmetic is exact."""
    return np.asarray(np.random.default_rng(sum(shape)).integers(-9, 10, shape), "float32")


def blocks_of(*tensors):
    return tir.Schedule(te.create_prim_func(list(tensors)))


def require_exact(schedule, tensors, inputs, expected):
    """Fences guard the arguments of the compiled code. The interpreter sees into its scratch memory as well."""
    is_staged = isinstance(schedule, te.Schedule)
    module = schedule_to_module(schedule, list(tensors)) if is_staged else schedule.mod
    lowered = lower_function(module["main"], Options(Target("llvm").machine))
    built = treadle.build(schedule, list(tensors)) if is_staged else treadle.build(module)
    for run in (functools.partial(interpret, lowered), behind_fences(built), behind_fences(built, at_end=False)):
        outputs = [np.full_like(array, 77) for array in expected]
        run(*inputs, *outputs)
        for output, array in zip(outputs, expected):
            np.testing.assert_array_equal(output, array)
