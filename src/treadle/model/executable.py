"""A compiled graph. It needs neither the compiler nor the graph's definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.kernel.code import Code
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.plan import Plan
from treadle.runtime.runner import Runner
from treadle.runtime.threads import shared_property


@dataclass
class Executable:
    parts: Sequence[Code]
    plan: Plan
    #: Those of each call.
    constants: Sequence[Sequence[np.ndarray]]

    def distinct_constants(self) -> list[np.ndarray]:
        """Each array once, however many calls read it."""
        return list({id(array): array for own in self.constants for array in own}.values())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "runner"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        copies = {id(array): aligned_copy(array) for array in self.distinct_constants()}
        self.constants = [[copies[id(array)] for array in own] for own in self.constants]

    @shared_property
    def runner(self) -> Runner:
        """Linked at the first call, so that a model for another CPU can still be saved and exported."""
        return Runner(self.plan, [part.module for part in self.parts], self.constants)
