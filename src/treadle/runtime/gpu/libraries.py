"""The libraries that GPU arrays come from, and how work on their arrays is kept in order.

DLPack lets a producer wait for nothing but its own work, and does not say on which stream it will go on.
So a kernel runs on the current stream of a library that is known here, just as that library's own operators do.
For any other, the kernel has finished when the call returns.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from treadle.runtime.gpu.driver import DEFAULT_STREAM, Context

#: For an exact type, what gives a value's layout (all that the checks depend on but its address) and its address.
PROBES: dict[type, Callable[[Any], tuple[Hashable, int]]] = {
    int: lambda value: (value, 0),
    float: lambda value: (value.hex(), 0),
}


class Library:
    """One that works on the default stream."""

    def stream(self, device: int) -> int:
        return DEFAULT_STREAM

    def allocator(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[], Any] | None:
        """What makes arrays of this library, if it is known."""
        return None

    def packed(self, value: Any) -> Any:
        """A contiguous copy, if it is known how to make one."""
        return value


class _Torch(Library):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # The public way builds a Stream object, which takes as long as a launch.
        self._stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda device: torch.cuda.current_stream(device).cuda_stream
        )

        def probe(t: Any) -> tuple[Hashable, int]:
            wants_gradient = t.requires_grad and torch.is_grad_enabled()
            return (t.shape, t.dtype, t.device, t.is_contiguous(), wants_gradient, t.is_neg()), t.data_ptr()

        PROBES[torch.Tensor] = PROBES[torch.nn.Parameter] = probe

    def stream(self, device: int) -> int:
        return self._stream(device) or DEFAULT_STREAM

    def allocator(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[], Any]:
        torch = self._torch
        return functools.partial(torch.empty, shape, dtype=getattr(torch, dtype), device=torch.device("cuda", device))

    def packed(self, value: Any) -> Any:
        return value.contiguous()


class _CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        PROBES[cupy.ndarray] = lambda a: ((a.shape, a.dtype, a.data.device_id, a.strides), a.data.ptr)

    def stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr or DEFAULT_STREAM

    def allocator(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[], Any]:
        def allocate() -> Any:
            with self._cupy.cuda.Device(device):
                return self._cupy.empty(shape, np.dtype(dtype))

        return allocate

    def packed(self, value: Any) -> Any:
        with value.device:
            return value.copy(order="C")


OWN, UNKNOWN = Library(), Library()


@functools.cache
def _library_for(kind: Any) -> Library:
    for package, name, adapter in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        if (base := getattr(sys.modules.get(package), name, None)) and issubclass(kind, base):
            return adapter(sys.modules[package]) if kind is base else _library_for(base)
    return UNKNOWN


def library_of(value: Any) -> Library:
    return _library_for(value.__class__)


@contextlib.contextmanager
def in_order(context: Context, libraries: Iterable[Library]) -> Iterator[int]:
    """A stream whose work comes after all that the libraries have queued, and before all that they queue later."""
    ranked = sorted(libraries, key=lambda library: library in (OWN, UNKNOWN)) or [OWN]
    stream, *others = dict.fromkeys(library.stream(context.number) for library in ranked)
    with context.current():
        for other in others:
            context.order(other, stream)
        try:
            yield stream
        finally:
            for other in others:
                context.order(stream, other)
            if UNKNOWN in ranked:
                context.finish(stream)
