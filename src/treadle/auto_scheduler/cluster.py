"""A builder and a runner for `TuningOptions`, whose work goes to a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from treadle.auto_scheduler.measure import LocalBuilder, LocalRunner, MeasureInput
from treadle.tuning.cluster.queue import ClusterQueue
from treadle.tuning.workers.queue import Queue


class Cluster:
    """The nodes of the Ray cluster at `address`, held from the first trial until `close` or the end of a `with`.

    `builder` and `runner` take the arguments of `LocalBuilder` and `LocalRunner`.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self._held: ClusterQueue | None = None

    def _queue(self, inputs: Sequence[MeasureInput]) -> Queue:
        if not inputs:
            return Queue()
        target, threads = inputs[0].task.target, max(1, inputs[0].task.hardware_params.num_cores)
        if self._held is None or (str(self._held.target), self._held.threads) != (str(target), threads):
            self.close()
            self._held = ClusterQueue(self.address, target, threads).__enter__()
        return self._held

    def builder(self, *args: Any, **options: Any) -> LocalBuilder:
        made = LocalBuilder(*args, **options)
        made.queue_for = self._queue
        return made

    def runner(self, *args: Any, **options: Any) -> LocalRunner:
        made = LocalRunner(*args, **options)
        made.queue_for, made.is_local = self._queue, False
        return made

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
