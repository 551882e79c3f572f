"""What is to be tuned, and for what: the part of a task that a log records."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from treadle import ir, te
from treadle.analysis.strides import DEFAULT_SIZE
from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.workers.jobs import Workload
from treadle.errors import ArgumentError, TreadleError
from treadle.ir.traverse import variables
from treadle.runtime.gpu.driver import absence
from treadle.runtime.native import get_num_threads
from treadle.runtime.ndarray import as_numpy
from treadle.target import Target
from treadle.target.gpu import describe_gpu
from treadle.target.math_mode import Math

#: For each workload key, arrays by the names of the placeholders that they stand in for.
TASK_INPUT_BUFFER_TABLE: dict[str, dict[str, Any]] = {}
#: Functions from a task's tensors to names for some of them.
TASK_INPUT_MATCHERS: dict[str, Any] = {}


def _defaults(target: Target) -> tuple[int, ...]:
    if "gpu" not in target.keys:
        return target.attrs.get("num-cores") or get_num_threads(), 64, 64, 0, 0, 0, 0, 0
    shared, warp = target.attrs.get("max_shared_memory_per_block", 49152), target.thread_warp_size
    return -1, 16, 64, shared, 2**31 - 1, target.max_num_threads, warp // 4, warp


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
            given = [default if value is None else value for value, default in zip(given, _defaults(Target(target)))]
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
        #: The kernel's arguments if they are not just the DAG's tensors, and typical values of symbolic sizes.
        self.arguments: Sequence[Any] | None = None
        self.hints: dict[ir.Var, int] = {}
        self.check_bounds = True
        #: How many of the first arguments are constants.
        self.constants, self.math = 0, Math.STRICT
        self.cycled_bytes = 0

    def with_dag(self, dag: ComputeDAG) -> Self:
        twin = copy.copy(self)
        twin.compute_dag = dag
        return twin

    def sizes(self) -> dict[ir.Var, int]:
        """The value of every symbolic size and scalar argument, for measuring."""
        shapes = (extent for tensor in self.compute_dag.tensors for extent in tensor.shape)
        scalars = {item: 1 for item in self.arguments or () if isinstance(item, ir.Var)}
        return {
            **scalars,
            **dict.fromkeys(sorted(variables(*shapes), key=lambda var: var.name), DEFAULT_SIZE),
            **self.hints,
        }

    def workload(self) -> Workload:
        if self.compute_dag is None:
            raise TreadleError("this task was read from a log; rebuild it with recover_measure_input first")
        definition = ir.save_json([self.arguments or self.compute_dag.tensors, self.sizes()])
        # Naming the architecture keeps the workers that only build from asking the driver for it.
        gpu = self.target.gpu
        target = str(self.target) + (f" -arch={gpu.arch}" if gpu else "")
        threads = max(1, self.hardware_params.num_cores)
        return Workload(definition, target, threads, self.check_bounds, self.constants, self.cycled_bytes)

    def require_device(self) -> None:
        """Refuse to measure for a GPU that is not here."""
        if (gpu := self.target.gpu) is None:
            return
        if reason := absence(0):
            raise TreadleError(f"tuning for cuda times kernels on a GPU, but {reason}. `compile` needs no GPU")
        if (here := describe_gpu({})).version != gpu.version:
            raise ArgumentError(f"cannot tune for {gpu.arch}: the GPU of this computer is {here.arch}")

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
