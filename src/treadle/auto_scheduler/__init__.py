"""The auto-scheduler's classic API. `treadle.compile` and `treadle.tune` are the short way to the same search."""

from __future__ import annotations

import importlib
from typing import Any

# Names are imported on first use: `compile` needs this package, but none of its measuring.
_HOMES = {
    "cluster": ("Cluster",),
    "compute_dag": ("ComputeDAG", "LayoutRewriteOption"),
    "cost_model": ("LearnedModel", "RandomModel"),
    "measure": ("LocalBuilder", "LocalRPCMeasureContext", "LocalRunner", "MeasureInput", "MeasureResult"),
    "measure_record": ("RecordReader", "RecordToFile", "load_best_record", "load_records", "save_records"),
    "search_policy": ("EmptyPolicy", "PreloadCustomSketchRule", "PreloadMeasuredStates", "SketchPolicy"),
    "search_task": ("HardwareParams", "SearchTask", "TuningOptions", "register_task_input_check_func"),
    "task_scheduler": ("TaskScheduler",),
    "workload_registry": ("make_workload_key", "register_workload"),
    "loop_state": (),
    "utils": (),
}

__all__ = [*_HOMES, *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name == home or name in names:
            module = importlib.import_module(f"{__name__}.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
