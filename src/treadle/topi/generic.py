"""One plain CPU schedule under its classic names. `treadle.compile` makes much faster kernels."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import te
from treadle.topi.tag import is_broadcast

__all__ = [
    "schedule_broadcast", "schedule_conv2d_nchw", "schedule_elemwise", "schedule_injective", "schedule_reduce",
    "schedule_softmax",
]  # fmt: skip


def schedule_injective(outs: te.Tensor | Sequence[te.Tensor]) -> te.Schedule:
    """Inlines elementwise stages, and runs the others' leading axes in parallel."""
    s = te.create_schedule(outs)
    for stage in s.stages:
        if not isinstance(op := stage.op, te.ComputeOp):
            continue
        if is_broadcast(op.tag) and op.num_outputs == 1 and not (stage.is_output or op.reduce_axis):
            stage.compute_inline()
        elif len(op.axis) > 1:
            stage.parallel(stage.fuse(*op.axis[:-1]))
    return s


schedule_broadcast = schedule_elemwise = schedule_reduce = schedule_softmax = schedule_conv2d_nchw = schedule_injective
