"""What is to be tuned, and for what: the part of a task that a log records."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from treadle import te
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.errors import ArgumentError, TreadleError
from treadle.planner.spec import Spec
from treadle.runtime.ndarray import as_numpy
from treadle.target import Target
from treadle.target.math_mode import Math
from treadle.tuning.log import default_hardware

#: For each workload key, arrays by the names of the placeholders that they stand in for.
TASK_INPUT_BUFFER_TABLE: dict[str, dict[str, Any]] = {}
#: Functions from a task's tensors to names for some of them.
TASK_INPUT_MATCHERS: dict[str, Any] = {}


class HardwareParams:
    """What the sketch rules know of the hardware. Values left out come from `target`."""

    def __init__(
        self,
        num_cores: int | None = None,
        vector_unit_bytes: int | None = None,
        cache_line_bytes: int | None = None,
        max_shared_memory_per_block: int | None = None,
        max_local_memory_per_block: int | None = None,
        max_threads_per_block: int | None = None,
        max_vthread_extent: int | None = None,
        warp_size: int | None = None,
        target: Any = None,
        target_host: Any = None,
    ) -> None:
        given: list[Any] = [
            *(num_cores, vector_unit_bytes, cache_line_bytes, max_shared_memory_per_block),
            *(max_local_memory_per_block, max_threads_per_block, max_vthread_extent, warp_size),
        ]
        if None in given:
            if target is None:
                raise ArgumentError("HardwareParams needs all eight values, or a target to take the others from")
            defaults = default_hardware(Target(target))
            given = [default if value is None else value for value, default in zip(given, defaults)]
        self.values: list[int] = list(map(int, given))
        self.num_cores, self.vector_unit_bytes, self.cache_line_bytes = self.values[:3]
        self.max_shared_memory_per_block, self.max_local_memory_per_block = self.values[3:5]
        self.max_threads_per_block, self.max_vthread_extent, self.warp_size = self.values[5:]


class Task:
    """One read from a log has no `compute_dag`."""

    def __init__(
        self,
        compute_dag: Any,
        workload_key: str,
        target: Target,
        hardware_params: HardwareParams | None = None,
        layout_rewrite_option: int = 0,
        task_input_names: Sequence[str] = (),
    ) -> None:
        self.compute_dag, self.workload_key = compute_dag, workload_key
        self.target, self.target_host = target, target.host
        self.hardware_params = hardware_params or HardwareParams(target=target)
        self.layout_rewrite_option, self.task_input_names = layout_rewrite_option, list(task_input_names)

    def with_dag(self, dag: ComputeDAG) -> Self:
        twin = copy.copy(self)
        twin.compute_dag = dag
        return twin

    def spec(self) -> Spec:
        if self.compute_dag is None:
            raise TreadleError("this task was read from a log; rebuild it with recover_measure_input first")
        return Spec(self.compute_dag.tensors, self.target, max(1, self.hardware_params.num_cores), math=Math.STRICT)

    def given_inputs(self) -> dict[str, np.ndarray]:
        """The arrays that stand in for random data, by the names of their placeholders."""
        if not self.task_input_names:
            return {}
        tensors, table = self.compute_dag.tensors, TASK_INPUT_BUFFER_TABLE.get(self.workload_key, {})
        names = {t: t.name for t in tensors if isinstance(t.op, te.PlaceholderOp) and t.name != "placeholder"}
        names.update(entry for matcher in TASK_INPUT_MATCHERS.values() for entry in matcher(tensors).items())
        if missing := [name for name in names.values() if name not in self.task_input_names or name not in table]:
            raise ArgumentError(f"the task has task_inputs, so its named placeholder {missing[0]} needs one too")
        if unused := set(self.task_input_names) - set(names.values()):
            raise TreadleError(f"the task input {min(unused)} is the name of no placeholder")
        return {tensor.name: np.array(as_numpy(table[name])) for tensor, name in names.items()}
