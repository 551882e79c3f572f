"""The classic way to tune one computation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import te
from treadle.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from treadle.auto_scheduler.cost_model import LearnedModel
from treadle.auto_scheduler.measure_record import require_best_record
from treadle.auto_scheduler.rounds import NoQueue, Rounds, TuningOptions
from treadle.auto_scheduler.search_policy import SearchPolicy, SketchPolicy
from treadle.auto_scheduler.task import TASK_INPUT_BUFFER_TABLE, TASK_INPUT_MATCHERS, HardwareParams, Task
from treadle.auto_scheduler.utils import decode_workload_key
from treadle.auto_scheduler.workload_registry import (
    WORKLOAD_FUNC_REGISTRY,
    make_workload_key,
    register_in,
    register_workload_tensors,
)
from treadle.driver.build_module import build
from treadle.errors import ArgumentError, TreadleError
from treadle.runtime.ndarray import as_numpy
from treadle.target import Target
from treadle.tuning.loop import Allocation, Budget, explore

__all__ = ["TASK_INPUT_BUFFER_TABLE", "HardwareParams", "SearchTask", "TuningOptions", "register_task_input_check_func"]


def register_task_input_check_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register a function from a task's tensors to `{tensor: name of its task input}`."""
    return register_in(TASK_INPUT_MATCHERS, func_name, f, override)


def _keep_inputs(key: str, arrays: Mapping[str, Any], overwrite: bool, save: bool) -> None:
    table = TASK_INPUT_BUFFER_TABLE.setdefault(key, {})
    if not overwrite and (repeated := table.keys() & arrays.keys()):
        raise TreadleError(f"the task input {min(repeated)} is registered already; pass task_inputs_overwrite=True")
    table.update(arrays)
    for name, array in ((name, as_numpy(array)) for name, array in arrays.items() if save):
        if "/" in name:
            raise ArgumentError(f"the task input {name!r} cannot be saved, since its name is a path")
        array.tofile(f"{name}.{'_'.join(map(str, array.shape))}_{array.dtype}.npy", " ")


class SearchTask(Task):
    """A computation and a target. Give it a registered `func` with `args`, or a `workload_key`."""

    def __init__(
        self,
        func: Any = None,
        args: Sequence[Any] | None = None,
        compute_dag: ComputeDAG | None = None,
        workload_key: str | None = None,
        target: Any = None,
        target_host: Any = None,
        hardware_params: HardwareParams | None = None,
        layout_rewrite_option: int | None = None,
        task_inputs: Mapping[str, Any] | Sequence[str] | None = None,
        task_inputs_overwrite: bool = False,
        task_inputs_save_to_file: bool = False,
        desc: str = "",
    ) -> None:
        key = workload_key if func is None else make_workload_key(func, args)
        if key is None or target is None:
            raise ArgumentError("a SearchTask needs a target, and either func or workload_key")
        chosen, self.desc = Target(target, target_host), desc
        layout = LayoutRewriteOption(
            int(chosen.kind.name == "llvm") if layout_rewrite_option is None else layout_rewrite_option
        )
        super().__init__(compute_dag or ComputeDAG(key), key, chosen, hardware_params, layout, list(task_inputs or ()))
        if isinstance(task_inputs, Mapping):
            _keep_inputs(key, task_inputs, task_inputs_overwrite, task_inputs_save_to_file)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if WORKLOAD_FUNC_REGISTRY.keys().isdisjoint((self.workload_key, decode_workload_key(self.workload_key)[0])):
            register_workload_tensors(self.workload_key, self.compute_dag.tensors)

    def tune(self, tuning_options: TuningOptions, search_policy: SearchPolicy | None = None) -> None:
        """Search and measure. The results go to the options' callbacks, such as `RecordToFile`."""
        if (trials := tuning_options.num_measure_trials) > 1:
            policy, size = search_policy or SketchPolicy(self, LearnedModel()), tuning_options.num_measures_per_round
            rounds = Rounds(policy, tuning_options, tuning_options.early_stopping)
            explore([rounds], Allocation(1), NoQueue(), Budget(trials=trials), round_size=size)

    def apply_best(
        self, log_file: Any, include_compatible: bool = False, layout_rewrite_option: int | None = None
    ) -> tuple[te.Schedule, list[te.Tensor]]:
        """The schedule of this workload's best record, and the arguments to build it with."""
        inp, _ = require_best_record(log_file, self.workload_key, include_compatible)
        return self.compute_dag.apply_steps_from_state(inp.state, layout_rewrite_option or self.layout_rewrite_option)

    def print_best(self, log_file: Any, print_mode: str = "schedule") -> str:
        """The best record as Python that schedules `s`, a new schedule of the outputs, or with "cuda" as CUDA."""
        if print_mode not in ("schedule", "cuda"):
            raise ArgumentError(f'print_mode is "schedule" or "cuda", got {print_mode!r}')
        if print_mode == "schedule":
            best = require_best_record(log_file, self.workload_key)[0]
            return self.compute_dag.print_python_code_from_state(best.state)
        if self.target.gpu is None:
            raise ArgumentError(f'print_mode="cuda" needs a task for cuda, and this one is for {self.target.kind.name}')
        return build(*self.apply_best(log_file), self.target).get_source()
