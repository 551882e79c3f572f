"""A compiled graph. It needs neither the compiler nor the graph's definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.kernel.code import Code
from treadle.runtime.chain import Call, Chain, Port
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.threads import shared_property


@dataclass
class Executable:
    parts: Sequence[Code]
    calls: Sequence[Call]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    #: The bytes of each array that the calls name.
    sizes: Sequence[int]

    def constants(self) -> list[np.ndarray]:
        """Each array once, however many calls read it."""
        return list({id(array): array for call in self.calls for array in call.constants}.values())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chain"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        copies = {id(array): aligned_copy(array) for array in self.constants()}
        self.calls = [call._replace(constants=[copies[id(x)] for x in call.constants]) for call in self.calls]

    @shared_property
    def chain(self) -> Chain:
        """Linked at the first call, so that a model for another CPU can still be saved and exported."""
        return Chain([part.module for part in self.parts], self.calls, self.inputs, self.outputs, self.sizes)
