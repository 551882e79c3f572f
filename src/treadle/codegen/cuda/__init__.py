"""The CUDA back end: lowered functions as the text of their kernels, and the plans that launch them."""

from treadle.codegen.cuda.module import CudaSource, emit_module

__all__ = ["CudaSource", "emit_module"]
