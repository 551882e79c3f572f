"""Finds schedules."""

from treadle.auto_scheduler import loop_state
from treadle.auto_scheduler.compute_dag import ComputeDAG

__all__ = ["ComputeDAG", "loop_state"]
