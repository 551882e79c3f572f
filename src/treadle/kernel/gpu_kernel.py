"""A compiled computation that runs on a GPU."""

from __future__ import annotations

import functools
from typing import Any

from treadle.kernel.kernel import Kernel


class GpuKernel(Kernel):
    """Takes arrays on a GPU, and queues its work on their library's stream. NumPy arrays are copied there and back."""

    @functools.cached_property
    def _call(self) -> Any:
        function: Any = self.module.entry_func
        return function.with_constants(self._constants)

    def __call__(self, *args: Any) -> Any:
        if len(args) == self._input_count:
            results = self._call(*args)
            return results[0] if len(results) == 1 else tuple(results)
        if len(args) != len(self._parameters):
            raise self._wrong_count(len(args))
        self._call(*args)
        return args[self._returned]
