"""Named pairs of functions: a computation as plain loops, and a faster way to do the same."""

from __future__ import annotations

from typing import ClassVar

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError

__all__ = ["TensorIntrin"]


def _operands(func: ir.PrimFunc, role: str) -> list[ir.Buffer]:
    if not isinstance(func, ir.PrimFunc):
        raise ArgumentTypeError(f"an intrinsic's {role} is a PrimFunc, got {type(func).__name__}")
    if len(func.buffer_map) != len(func.params):
        raise ArgumentError(f"every parameter of an intrinsic's {role} must be a buffer")
    return list(func.buffer_map.values())


class TensorIntrin:
    """`desc` says what is computed and `impl` how. Their parameters pair up by position.

    That the two compute the same is their author's promise; nothing checks it.
    """

    _registry: ClassVar[dict[str, TensorIntrin]] = {}

    def __init__(self, desc: ir.PrimFunc, impl: ir.PrimFunc) -> None:
        described, implemented = _operands(desc, "description"), _operands(impl, "implementation")
        if len(described) != len(implemented):
            raise ArgumentError(
                f"the description has {len(described)} parameters and the implementation {len(implemented)}"
            )
        for a, b in zip(described, implemented):
            if not all(isinstance(extent, ir.IntImm) for extent in (*a.shape, *b.shape)):
                raise ArgumentError(f"an intrinsic's buffers have constant shapes, and {a.name} does not")
            if a.dtype != b.dtype or tuple(a.shape) != tuple(b.shape):
                raise ArgumentError(
                    f"{a.name} is {a.dtype} {list(a.shape)} in the description, "
                    f"but {b.dtype} {list(b.shape)} in the implementation"
                )
        layout = [x for buffer in implemented for x in (*buffer.strides, buffer.elem_offset) if isinstance(x, ir.Var)]
        if len(set(layout)) < len(layout):
            raise ArgumentError("each stride and offset of the implementation needs a variable of its own")
        self.desc, self.impl = desc, impl

    @staticmethod
    def register(name: str, desc: ir.PrimFunc, impl: ir.PrimFunc, override: bool = False) -> None:
        """Make an intrinsic known to `Schedule.tensorize`, for the rest of this process."""
        if name in TensorIntrin._registry and not override:
            raise ArgumentError(f"the tensor intrinsic {name!r} is registered already; pass override=True")
        TensorIntrin._registry[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        if name not in TensorIntrin._registry and not allow_missing:
            raise ArgumentError(
                f"no tensor intrinsic {name!r} is registered; there are {list(TensorIntrin._registry)}. "
                "Call TensorIntrin.register first"
            )
        return TensorIntrin._registry.get(name)
