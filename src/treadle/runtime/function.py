"""A compiled function, callable from Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.analysis.scratch import TOO_MANY_BYTES
from treadle.errors import AllocationError, BoundsError, InternalError, TreadleError
from treadle.runtime import callback, native
from treadle.runtime.signature import Signature


def exports_of(name: str) -> tuple[str, str]:
    return f"treadle.{name}.packed", f"treadle.{name}.workspace"


def fault_error(name: str, faults: Sequence[Sequence[str]], number: int, index: int, extent: int) -> TreadleError:
    if number < 0:
        amount = f"over {TOO_MANY_BYTES}" if index >= TOO_MANY_BYTES else index
        return AllocationError(f"{name} could not allocate {amount} bytes of scratch memory")
    kind, message = faults[number - 1]
    if kind == "index":
        return BoundsError(f"{message} is out of range: the index is {index}, and the extent is {extent}")
    return TreadleError(f"{name}: {message}")


def _holding(lock: Any, entry: Callable[..., Any], *args: Any) -> Any:
    with lock:
        return entry(*args)


class Function:
    """Writes its outputs in place. Plain NumPy arrays that fit go straight to native code."""

    def __init__(self, signature: Signature, library: Any, faults: Sequence[Sequence[str]], lock: Any = None) -> None:
        """Calls hold `lock`, if there is one."""
        self.signature, self._library, self.faults = signature, library, faults
        #: Of the packed function, and of the one that gives the size of its workspace.
        self.addresses = [library[name] for name in exports_of(signature.name)]
        self._entry = native.entry_for(signature.table(*self.addresses))
        if lock is not None:
            self._entry = functools.partial(_holding, lock, self._entry)
        #: Gives None once the kernel has run; `finish` deals with anything else.
        self.attempt: Callable[..., Any] = self._entry if signature.is_checked_natively else lambda *args: False

    def __call__(self, *args: Any) -> Any:
        """Gives the value of `tir.ret`, if the function reaches one."""
        outcome = self.attempt(*args)
        return None if outcome is None else self.finish(outcome, args)

    def converted(self, args: Sequence[Any]) -> list[np.ndarray]:
        self.signature.require_count(len(args))
        return list(map(self.signature.convert, self.signature.arguments, args))

    def finish(self, outcome: Any, args: Sequence[Any]) -> Any:
        """Complete an attempt: convert arguments that were refused and try again, or raise its fault."""
        if outcome is False:
            arrays = self.converted(args)
            if (outcome := self.attempt(*arrays)) is False:
                self.signature.check(arrays)
                outcome = self._entry(*arrays)
        if outcome is False:
            raise InternalError(f"{self.signature.name}: native code refused arguments that pass every check")
        return None if outcome is None else self._ending(*outcome)

    def _ending(self, number: int, index: int, extent: int, call: int) -> Any:
        """What a kernel that stopped early returns or raises."""
        if call in callback.failures:
            raise callback.failures.pop(call)
        if number > 0 and self.faults[number - 1][0] == "return":
            return callback.scalar_in(index, self.faults[number - 1][1])
        raise fault_error(self.signature.name, self.faults, number, index, extent)
