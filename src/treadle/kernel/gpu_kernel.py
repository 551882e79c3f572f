"""A compiled computation that runs on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.kernel.code import Code
from treadle.kernel.kernel import Kernel


class GpuKernel(Kernel):
    """Takes arrays on a GPU, and queues its work on their library's stream. NumPy arrays are copied there and back."""

    _call: Callable[..., Any] | None = None

    def _first_attempt(self, *args: Any) -> bool:
        return False

    def _finish(self, outcome: Any, args: Sequence[Any]) -> Any:
        if self._call is None:
            function: Any = self._function
            self._call = function.with_constants(self._constants)
        if len(args) == self._input_count:
            results = self._call(*args)
            return results[0] if len(results) == 1 else tuple(results)
        if len(args) != len(self._parameters):
            raise self._wrong_count(len(args))
        self._call(*args)
        return args[self._returned]


def kernel_of(code: Code, constants: Sequence[np.ndarray], renamed: Callable[[], Code] | None = None) -> Kernel:
    """For whichever device the code runs on."""
    return (GpuKernel if code.module.type_key == "cuda" else Kernel)(code, constants, renamed)
