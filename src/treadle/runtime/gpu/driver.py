"""The CUDA driver: whether it is there, and each device's context and memory.

Addresses and streams are plain integers. Contexts are the primary ones, which PyTorch and CuPy use too.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from treadle.errors import AllocationError, TreadleError
from treadle.runtime.gpu.nvrtc import INSTALL

#: The major version of the compiler and the bindings, whose code and calls an older driver does not know.
OLDEST_CUDA = 13
#: The legacy default stream, as both the driver and DLPack number it.
DEFAULT_STREAM = 1
#: The part of a device's memory that the pool keeps for reuse when it is not needed.
_KEPT_SHARE = 1 / 16


@functools.cache
def _started() -> tuple[Any, int, str]:
    """The driver's functions, how many devices there are, and why there are none."""
    try:
        from cuda.bindings import driver
    except ImportError:
        return None, 0, f"the package cuda-core is missing; {INSTALL}"
    try:
        (failure,) = driver.cuInit(0)
    except RuntimeError:
        return None, 0, "no NVIDIA driver is installed on this computer"
    if failure and failure != driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return None, 0, f"the NVIDIA driver could not start ({failure.name})"
    if (version := driver.cuDriverGetVersion()[1]) < 1000 * OLDEST_CUDA:
        own = f"{version // 1000}.{version % 1000 // 10}"
        return None, 0, f"the NVIDIA driver is for CUDA {own}, and Treadle needs one for CUDA {OLDEST_CUDA}; update it"
    count = 0 if failure else driver.cuDeviceGetCount()[1]
    return driver, count, "" if count else "the NVIDIA driver finds no GPU"


def absence(number: int) -> str:
    """Why the GPU with this number cannot be used; empty if it can."""
    _, count, reason = _started()
    return reason or ("" if 0 <= number < count else f"the GPUs here are numbered from 0 to {count - 1}")


def error_for(failure: Any) -> TreadleError:
    if failure.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return AllocationError("the GPU is out of memory")
    meaning = (_started()[0].cuGetErrorString(failure)[1] or b"").decode()
    return TreadleError(f"the GPU reported {failure.name}: {meaning}")


def checked(outcome: tuple[Any, ...]) -> Any:
    """What a function of the driver gave, unless it failed."""
    if outcome[0]:
        raise error_for(outcome[0])
    return outcome[-1]


def attribute(number: int, name: str) -> int:
    """A figure of a device that exists, such as WARP_SIZE."""
    api = _started()[0]
    which = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return checked(api.cuDeviceGetAttribute(which, checked(api.cuDeviceGet(number))))


def capability(number: int) -> tuple[int, int]:
    return attribute(number, "COMPUTE_CAPABILITY_MAJOR"), attribute(number, "COMPUTE_CAPABILITY_MINOR")


def device_name(number: int) -> str:
    api = _started()[0]
    return checked(api.cuDeviceGetName(256, checked(api.cuDeviceGet(number)))).partition(b"\0")[0].decode()


class Context:
    """One device. Methods that take a stream need the context to be `current`."""

    def __init__(self, number: int) -> None:
        self.number, self.api = number, _started()[0]
        self._device = checked(self.api.cuDeviceGet(number))
        self.handle = checked(self.api.cuDevicePrimaryCtxRetain(self._device))
        with self.current():
            self._pool = self._new_pool()

    def _new_pool(self) -> Any:
        api, wanted = self.api, self.api.CUmemPoolProps()
        wanted.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type, wanted.location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self.number
        pool = checked(api.cuMemPoolCreate(wanted))
        kept = api.cuuint64_t(int(checked(api.cuDeviceTotalMem(self._device)) * _KEPT_SHARE))
        checked(api.cuMemPoolSetAttribute(pool, api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept))
        return pool

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """A thread that has no context keeps that of device 0, which is what other libraries take it to have."""
        if self.number == 0 and not int(checked(self.api.cuCtxGetCurrent())):
            checked(self.api.cuCtxSetCurrent(self.handle))
        checked(self.api.cuCtxPushCurrent(self.handle))
        try:
            yield
        finally:
            self.api.cuCtxPopCurrent()

    def allocate(self, size: int, stream: int) -> int:
        failure, address = self.api.cuMemAllocFromPoolAsync(min(max(size, 1), 2**62), self._pool, stream)
        if failure == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise AllocationError(f"cuda({self.number}) could not allocate {size} bytes")
        return int(checked((failure, address)))

    def free(self, address: int, stream: int) -> None:
        self.api.cuMemFreeAsync(address, stream)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        """Either address may be the host's."""
        if size:
            checked(self.api.cuMemcpyAsync(to, source, size, stream))

    def finish(self, stream: int) -> None:
        checked(self.api.cuStreamSynchronize(stream))

    def finish_all(self) -> None:
        with self.current():
            checked(self.api.cuCtxSynchronize())

    @contextlib.contextmanager
    def _event(self, stream: int, is_timed: bool) -> Iterator[Any]:
        flags = self.api.CUevent_flags
        event = checked(self.api.cuEventCreate(flags.CU_EVENT_DEFAULT if is_timed else flags.CU_EVENT_DISABLE_TIMING))
        try:
            checked(self.api.cuEventRecord(event, stream))
            yield event
        finally:
            self.api.cuEventDestroy(event)

    def order(self, first: int, then: int) -> None:
        """Later work on the stream `then` waits for what `first` has been given so far."""
        if first != then:
            with self._event(first, False) as event:
                checked(self.api.cuStreamWaitEvent(then, event, 0))

    def seconds(self, work: Callable[[], object], stream: int) -> float:
        """How long the GPU takes over what `work` puts on the stream."""
        with self._event(stream, True) as start:
            work()
            with self._event(stream, True) as end:
                checked(self.api.cuEventSynchronize(end))
                return checked(self.api.cuEventElapsedTime(start, end)) / 1e3

    def when_dropped(self, owner: object, release: Callable[[], object], is_shared: bool) -> weakref.finalize:
        """Call `release` once `owner` is gone; if any stream may be using it, only when all have finished."""

        def run() -> None:
            with contextlib.suppress(TreadleError), self.current():
                if is_shared:
                    self.finish_all()
                release()

        finalizer = weakref.finalize(owner, run)
        finalizer.atexit = False
        return finalizer


_contexts: dict[int, Context] = {}
_lock = threading.Lock()


def context_of(number: int) -> Context:
    if number not in _contexts:
        if reason := absence(number):
            raise TreadleError(f"the device cuda({number}) is not available: {reason}")
        with _lock:
            _contexts[number] = _contexts.get(number) or Context(number)
    return _contexts[number]


class Memory:
    """An allocation that is made and freed in the order of the default stream."""

    def __init__(self, context: Context, size: int) -> None:
        self._context, self.is_shared = context, False
        with context.current():
            self.address = context.allocate(size, DEFAULT_STREAM)
        self._release = functools.partial(context.free, self.address, DEFAULT_STREAM)
        self._finalizer = context.when_dropped(self, self._release, False)

    def share(self) -> None:
        """From now on, streams that nobody keeps track of may use it."""
        if self._finalizer.detach():
            self.is_shared, self._finalizer = True, self._context.when_dropped(self, self._release, True)
