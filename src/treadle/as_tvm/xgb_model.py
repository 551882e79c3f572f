"""`XGBModel`, the classic name of the learned cost model."""

from __future__ import annotations

from typing import Any

from treadle.auto_scheduler.cost_model import LearnedModel


class XGBModel(LearnedModel):
    def __init__(
        self,
        verbose_eval: int = 25,
        num_warmup_sample: int = 100,
        seed: int | None = None,
        model_file: Any = None,
        adapative_training: bool = False,
    ) -> None:
        super().__init__(num_warmup_sample, seed, model_file)
