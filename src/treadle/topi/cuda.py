"""One plain GPU schedule under its classic names. `treadle.compile` makes much faster kernels."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import ir, te
from treadle.ir.traverse import variables
from treadle.te.reducer import allows_factoring
from treadle.topi.nn import conv2d_nchw
from treadle.topi.tag import is_injective

__all__ = [
    "conv2d_nchw", "schedule_broadcast", "schedule_conv2d_nchw", "schedule_elemwise", "schedule_injective",
    "schedule_reduce", "schedule_softmax",
]  # fmt: skip

_THREADS, _WARP = 256, 32


def _team_size(op: te.ComputeOp) -> int:
    """How many threads share one result: several if the reduction is long and runs along the rows that it reads."""
    if op.reduction is None or not op.reduce_axis or not allows_factoring(op.reduction.combiner):
        return 1
    last = op.reduce_axis[-1]
    if not any(load.indices and last.var in variables(load.indices[-1]) for load, _ in op.loads()):
        return 1
    extent = last.range.extent
    length = extent.value if isinstance(extent, ir.IntImm) else _THREADS
    return _THREADS if length >= 4 * _THREADS else _WARP if length >= _WARP else 1


def schedule_injective(outs: te.Tensor | Sequence[te.Tensor]) -> te.Schedule:
    """Inlines injective stages, and makes each other stage a kernel with a thread, or a team, for each element."""
    s = te.create_schedule(outs)
    for stage in s.stages:
        if not isinstance(op := stage.op, te.ComputeOp):
            continue
        if is_injective(op.tag) and op.num_outputs == 1 and not (stage.is_output or op.reduce_axis):
            stage.compute_inline()
            continue
        team = _team_size(op)
        block, element = stage.split(stage.fuse(*op.axis), _THREADS // team)
        stage.bind(block, te.thread_axis("blockIdx.x"))
        stage.bind(element, te.thread_axis("threadIdx.y" if team > 1 else "threadIdx.x"))
        if team > 1:
            stage.bind(stage.split(op.reduce_axis[-1], team)[1], te.thread_axis("threadIdx.x"))
        elif op.reduce_axis:
            stage.accumulate(op.reduce_axis[0])
    return s


schedule_broadcast = schedule_elemwise = schedule_reduce = schedule_softmax = schedule_conv2d_nchw = schedule_injective
