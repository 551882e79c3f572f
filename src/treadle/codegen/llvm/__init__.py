"""The LLVM back end: lowered functions as LLVM IR text."""

from treadle.codegen.llvm.module import LLVMSource, emit_module

__all__ = ["LLVMSource", "emit_module"]
