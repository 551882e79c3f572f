"""Kernels loaded on a device, and the launches of one call with all but the addresses worked out."""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.errors import TreadleError
from treadle.ir.launch import STATUS_WORDS, Argument, DeviceKernel, Scratch, Timeline
from treadle.runtime.gpu.driver import Context, attribute, capability, checked, error_for
from treadle.runtime.gpu.nvrtc import compile_cuda

#: A kernel must ask for more shared memory than this.
_FREE_SHARED_BYTES = 48 * 1024
_STATUS_BYTES = 8 * STATUS_WORDS


def _runs_on(arch: str, major: int, minor: int) -> bool:
    built = divmod(int(arch[3:].rstrip("af")), 10)
    return built == (major, minor) or (built[0] == major and built[1] < minor and not arch.endswith("a"))


class Code:
    """A module's machine code on one device. Code for another architecture is compiled again from its text."""

    def __init__(self, context: Context, cubin: bytes, arch: str, text: str) -> None:
        self.context, (major, minor) = context, capability(context.number)
        self._image = cubin if _runs_on(arch, major, minor) else compile_cuda(text, f"sm_{major}{minor}").cubin
        with context.current():
            self._module = checked(context.api.cuModuleLoadData(self._image))
        context.when_dropped(self, functools.partial(context.api.cuModuleUnload, self._module), True)

    def function(self, kernel: DeviceKernel) -> Any:
        api, number = self.context.api, self.context.number
        if kernel.shared_bytes > (limit := attribute(number, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
            raise TreadleError(
                f"{kernel.symbol} needs {kernel.shared_bytes} bytes of shared memory, and cuda({number}) gives a "
                f"block {limit}; build it for this GPU, with the target 'cuda'"
            )
        with self.context.current():
            function = checked(api.cuModuleGetFunction(self._module, kernel.symbol.encode()))
            if kernel.shared_bytes > _FREE_SHARED_BYTES:
                which = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(api.cuFuncSetAttribute(function, which, kernel.shared_bytes))
        return function


class Launcher:
    """The launches point into one table of words: the arguments' addresses, the scratch addresses, the scalars."""

    def __init__(self, code: Code, timeline: Timeline, count: int) -> None:
        self._code, self._context, launches = code, code.context, timeline.launches
        self._api, self._handle, self._lock = code.context.api, int(code.context.handle), threading.Lock()
        status = Scratch(timeline.workspace_bytes, _STATUS_BYTES)
        self._status = status.offset if any(launch.kernel.takes_status for launch in launches) else None
        rows = [(*launch.arguments, *[status] * launch.kernel.takes_status) for launch in launches]
        self._offsets = sorted({x.offset for row in rows for x in row if isinstance(x, Scratch)})
        self._workspace_bytes = status.offset + status.size
        self._fill = struct.Struct(f"{count + len(self._offsets)}Q").pack_into
        scalars = list[bytes]()

        def slot(x: Any) -> int:
            if isinstance(x, Argument | Scratch):
                return x.position if isinstance(x, Argument) else count + self._offsets.index(x.offset)
            scalars.append(x.tobytes().ljust(8, b"\0"))
            return count + len(self._offsets) + len(scalars) - 1

        slots = [list(map(slot, row)) for row in rows]
        self._words = ctypes.create_string_buffer(bytes(8 * (count + len(self._offsets))) + b"".join(scalars))
        self._pointers = [np.array(row, np.int64) * 8 + ctypes.addressof(self._words) for row in slots]
        kernels = {launch.kernel.symbol: launch.kernel for launch in launches}
        functions = {symbol: code.function(kernel) for symbol, kernel in kernels.items()}
        self._launches = [
            (
                functools.partial(self._api.cuLaunchKernel, functions[k.symbol], *grid, *k.block, k.shared_bytes),
                pointers.ctypes.data,
            )
            for (k, grid, _), pointers in zip(launches, self._pointers)
        ]

    def __call__(self, addresses: Sequence[int], stream: int) -> list[int] | None:
        """Queue the launches. If they check indices, wait for them, and give the status of a fault."""
        if int(self._api.cuCtxGetCurrent()[1] or 0) != self._handle:
            with self._context.current():
                return self(addresses, stream)
        if self._offsets:
            return self._with_workspace(addresses, stream)
        self._queue(addresses, stream)
        return None

    def _queue(self, addresses: Sequence[int], stream: int) -> None:
        with self._lock:
            self._fill(self._words, 0, *addresses)
            for launch, pointers in self._launches:
                if failure := launch(stream, pointers, 0)[0]:
                    raise error_for(failure)

    def _with_workspace(self, addresses: Sequence[int], stream: int) -> list[int] | None:
        context = self._context
        start = context.allocate(self._workspace_bytes, stream)
        try:
            if self._status is not None:
                checked(self._api.cuMemsetD8Async(start + self._status, 0, _STATUS_BYTES, stream))
            self._queue([*addresses, *[start + offset for offset in self._offsets]], stream)
            if self._status is None:
                return None
            status = (ctypes.c_int64 * STATUS_WORDS)()
            context.copy(ctypes.addressof(status), start + self._status, _STATUS_BYTES, stream)
            context.finish(stream)
            return list(status) if status[0] else None
        finally:
            context.free(start, stream)
