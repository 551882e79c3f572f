"""The main job: from tensors, or an einsum, to a fast callable kernel."""

from treadle.kernel.compiler import compile
from treadle.kernel.contraction import einsum
from treadle.kernel.kernel import Kernel

__all__ = ["Kernel", "compile", "einsum"]
