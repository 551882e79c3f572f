"""Picks the space of schedules for a device."""

from __future__ import annotations

import dataclasses

from treadle.auto_scheduler.compute_dag import ComputeDAG
from treadle.auto_scheduler.search import Search
from treadle.auto_scheduler.setting import Setting


def search_for(dag: ComputeDAG, setting: Setting, seed: int | None = None) -> Search:
    if setting.gpu is None:
        from treadle.auto_scheduler.cpu import search as cpu

        return cpu.Search(dag, setting, seed)
    from treadle.auto_scheduler.gpu import search as gpu

    return gpu.Search(dag, dataclasses.replace(setting, constants=0), seed)
