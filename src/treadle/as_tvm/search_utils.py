"""`tvm.auto_scheduler._ffi_api`: the queries that classic tests make of a sketch."""

from __future__ import annotations

from typing import Any

from treadle.auto_scheduler.sketches.analysis import Analysis, is_tiled


class _Map(dict[int, int]):
    def items(self) -> Any:
        return list(super().items())


SearchPolicyUtilsIsTiled = is_tiled


def _analysis(state: Any) -> Analysis:
    """Of a `State`, or of a `StateObject`."""
    return Analysis(getattr(state, "replay", state))


def SearchPolicyUtilsHasCacheReadStage(state: Any, stage_id: int) -> bool:
    return _analysis(state).has_step("CHR", stage_id)


def SearchPolicyUtilsHasCacheWriteStage(state: Any, stage_id: int) -> bool:
    return _analysis(state).has_step("CHW", stage_id)


def SearchPolicyUtilsHasRfactorStage(state: Any, stage_id: int) -> bool:
    return _analysis(state).has_step("RF", stage_id)


def SearchPolicyUtilsHasCrossThreadReduction(state: Any, stage_id: int) -> bool:
    return _analysis(state).has_cross_thread_reduction(stage_id)


def SearchPolicyUtilsGetConsumers(task: Any, state: Any, stage_id: int) -> dict[int, int]:
    return _Map((s, s) for s in _analysis(state).consumers(stage_id))


def SearchPolicyUtilsIsElementwiseMatch(task: Any, state: Any, stage_id: int, target_stage_id: int) -> bool:
    return _analysis(state).matches_elementwise(stage_id, target_stage_id)
