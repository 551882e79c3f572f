"""Picks where a search's trials run."""

from __future__ import annotations

from treadle.errors import ArgumentError, TreadleError
from treadle.planner.spec import Spec
from treadle.runtime.gpu.driver import absence
from treadle.target import Target
from treadle.target.cpus import missing_features
from treadle.target.gpu import describe_gpu
from treadle.tuning.cluster.queue import ClusterQueue
from treadle.tuning.workers.queue import Queue


def require_device(target: Target) -> None:
    """Refuse to measure for a GPU that is not here."""
    if (gpu := target.gpu) is None:
        return
    if reason := absence(0):
        raise TreadleError(f"tuning for cuda times kernels on a GPU, but {reason}. `compile` needs no GPU")
    if (here := describe_gpu({})).version != gpu.version:
        raise ArgumentError(f"cannot tune for {gpu.arch}: the GPU of this computer is {here.arch}")


def queue_for(spec: Spec, cluster: str | None) -> Queue:
    """It is a context manager."""
    if cluster is not None:
        return ClusterQueue(cluster, spec.target, spec.threads)
    if missing := missing_features(spec.machine):
        raise ArgumentError(f"cannot tune for {spec.target}: this computer lacks {', '.join(missing)}")
    require_device(spec.target)
    return Queue()
