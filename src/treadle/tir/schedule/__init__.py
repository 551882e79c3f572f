"""Block schedules: transform a function's loops step by step, with every step checked and recorded."""

from treadle.errors import ScheduleError
from treadle.tir.schedule.index_map import IndexMap
from treadle.tir.schedule.instruction import BlockRV, ExprRV, Instruction, InstructionKind, LoopRV
from treadle.tir.schedule.schedule import Schedule
from treadle.tir.schedule.scope import BlockScope, Dependency, DepKind
from treadle.tir.schedule.sref import StmtSRef
from treadle.tir.schedule.state import ScheduleDebugMask, ScheduleState
from treadle.tir.schedule.tensor_intrin import TensorIntrin
from treadle.tir.schedule.trace import Trace

__all__ = [
    "BlockRV", "BlockScope", "DepKind", "Dependency", "ExprRV", "IndexMap", "Instruction", "InstructionKind",
    "LoopRV", "Schedule", "ScheduleDebugMask", "ScheduleError", "ScheduleState", "StmtSRef", "TensorIntrin", "Trace",
]  # fmt: skip
