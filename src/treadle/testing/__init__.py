"""Helpers for the tests of programs that use Treadle."""

from treadle.testing.asserts import assert_allclose, assert_prim_expr_equal
from treadle.testing.fixtures import fixture, parameter, parameters
from treadle.testing.marks import (
    device_enabled,
    enabled_targets,
    parametrize_targets,
    requires_cuda,
    requires_gpu,
    requires_llvm,
    uses_gpu,
)

__all__ = [
    "assert_allclose", "assert_prim_expr_equal", "device_enabled", "enabled_targets", "fixture", "parameter",
    "parameters", "parametrize_targets", "requires_cuda", "requires_gpu", "requires_llvm", "uses_gpu",
]  # fmt: skip
