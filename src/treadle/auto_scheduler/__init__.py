"""The auto-scheduler's classic API. `treadle.compile` and `treadle.tune` are the short way to the same search."""

from treadle.auto_scheduler import loop_state, utils
from treadle.auto_scheduler.cluster import Cluster
from treadle.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from treadle.auto_scheduler.cost_model import LearnedModel, RandomModel
from treadle.auto_scheduler.measure import (
    LocalBuilder,
    LocalRPCMeasureContext,
    LocalRunner,
    MeasureInput,
    MeasureResult,
)
from treadle.auto_scheduler.measure_record import (
    RecordReader,
    RecordToFile,
    load_best_record,
    load_records,
    save_records,
)
from treadle.auto_scheduler.search_policy import (
    EmptyPolicy,
    PreloadCustomSketchRule,
    PreloadMeasuredStates,
    SketchPolicy,
)
from treadle.auto_scheduler.search_task import HardwareParams, SearchTask, TuningOptions, register_task_input_check_func
from treadle.auto_scheduler.task_scheduler import TaskScheduler
from treadle.auto_scheduler.workload_registry import make_workload_key, register_workload

__all__ = [
    "Cluster", "ComputeDAG", "EmptyPolicy", "HardwareParams", "LayoutRewriteOption", "LearnedModel", "LocalBuilder",
    "LocalRPCMeasureContext", "LocalRunner", "MeasureInput", "MeasureResult", "PreloadCustomSketchRule",
    "PreloadMeasuredStates", "RandomModel", "RecordReader", "RecordToFile", "SearchTask", "SketchPolicy",
    "TaskScheduler", "TuningOptions", "load_best_record", "load_records", "loop_state", "make_workload_key",
    "register_task_input_check_func", "register_workload", "save_records", "utils",
]  # fmt: skip
