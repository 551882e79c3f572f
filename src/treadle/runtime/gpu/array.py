"""Arrays in a GPU's memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.errors import ArgumentError
from treadle.ir.dtype import canonical
from treadle.runtime import dlpack
from treadle.runtime.devices import Device
from treadle.runtime.dlpack import View
from treadle.runtime.gpu.driver import DEFAULT_STREAM, Memory, context_of
from treadle.runtime.gpu.libraries import OWN, PROBES, UNKNOWN, Library, in_order, library_of
from treadle.runtime.ndarray import NDArray, as_numpy, importer_like, is_on_gpu


class GpuArray(NDArray):
    """A contiguous array on a GPU. Work on it keeps the order of the library that its memory is from."""

    def __init__(self, view: View, library: Library = OWN) -> None:
        assert view.device is not None and view.strides is None
        self.view, self.library, self.device = view, library, Device(dlpack.CUDA, view.device)
        self.probed = (library, view.shape, view.dtype, view.device, view.is_writable), view.address
        self._context = context_of(view.device)

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: str, device: int) -> GpuArray:
        itemsize = np.dtype(dtype).itemsize
        memory = Memory(context_of(device), math.prod(shape) * itemsize)
        return GpuArray(View(memory.address, shape, dtype, itemsize, None, device, True, memory))

    @staticmethod
    def over(value: Any, may_copy: bool = False) -> GpuArray:
        view, library = view_of(packed(value) if may_copy else value)
        if view.strides is not None:
            raise ArgumentError(f"an array on a GPU must be C-contiguous, got element strides {view.strides}")
        return GpuArray(view._replace(dtype=canonical(view.dtype)), library)

    @property
    def _data(self) -> np.ndarray:  # type: ignore[override]
        raise TypeError(f"got an array on {self.device}; copy it with .numpy()")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> str:
        return self.view.dtype

    def overlaps(self, other: GpuArray) -> bool:
        return -self.view.nbytes < self.view.address - other.view.address < other.view.nbytes

    def _settle(self) -> None:
        """Wait for the libraries that this memory was exported to."""
        if isinstance(self.view.owner, Memory) and self.view.owner.is_shared:
            self._context.finish_all()

    def _transfer(self, to: int, source: int) -> None:
        self._settle()
        with in_order(self._context, [self.library]) as stream:
            self._context.copy(to, source, self.view.nbytes, stream)
            self._context.finish(stream)

    def numpy(self) -> np.ndarray:
        result = np.empty(self.shape, self.dtype)
        self._transfer(result.ctypes.data, self.view.address)
        return result

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        if not self.view.is_writable:
            raise ArgumentError("cannot copy into a read-only array")
        if is_on_gpu(source_array):
            source_array = source = GpuArray.over(packed(source_array))
            is_alike = (source.shape, source.dtype, source.device) == (self.shape, self.dtype, self.device)
            if is_alike and not self.overlaps(source):
                self._settle()
                source._settle()
                with in_order(self._context, [self.library, source.library]) as stream:
                    self._context.copy(self.view.address, source.view.address, self.view.nbytes, stream)
                return self
        staged = NDArray(np.empty(self.shape, self.dtype)).copyfrom(source_array)
        self._transfer(self.view.address, as_numpy(staged).ctypes.data)
        return self

    def __dlpack__(  # type: ignore[override]
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the array is on {self.device}; move it with .copyto(device) or .numpy()")
        if copy:
            return self.copyto(self.device).__dlpack__(stream=stream, max_version=max_version)
        if isinstance(self.view.owner, Memory):
            self.view.owner.share()
        if stream != -1:
            with in_order(self._context, [self.library]) as own:
                self._context.order(own, stream or DEFAULT_STREAM)
        return dlpack.exported(self.view, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def __repr__(self) -> str:
        return f"<treadle.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())


NDArray.kinds[dlpack.CUDA] = GpuArray
PROBES[GpuArray] = lambda array: array.probed


def view_of(value: Any) -> tuple[View, Library]:
    """An array on a GPU. It is ready on its library's stream."""
    if isinstance(value, GpuArray):
        return value.view, value.library
    library = library_of(value)
    if library is not UNKNOWN and hasattr(value, "is_neg") and value.is_neg():
        raise BufferError("its negation is still pending; use .resolve_neg()")
    with context_of(value.__dlpack_device__()[1]).current():
        return dlpack.imported(dlpack.detached(value), DEFAULT_STREAM if library is UNKNOWN else -1), library


def packed(value: Any) -> Any:
    """An array on a GPU, contiguous if its library is known."""
    view, library = view_of(value)
    return value if view.strides is None else library.packed(value)


def in_memory_order(value: Any) -> tuple[GpuArray, tuple[int, ...]]:
    """A contiguous array, and for each of its axes the one of `value` that it is. A transpose is not copied."""
    view, library = view_of(value)
    order, steps = tuple(range(view.ndim)), view.strides
    if steps is not None:
        by_stride = tuple(sorted(order, key=lambda axis: -steps[axis]))
        shape, strides = (tuple(row[axis] for axis in by_stride) for row in (view.shape, steps))
        if dlpack.unless_contiguous(shape, strides) is not None:
            return GpuArray.over(library.packed(value)), order
        view, order = view._replace(shape=shape, strides=None), by_stride
    return GpuArray(view._replace(dtype=canonical(view.dtype)), library), order


def allocator_like(value: Any, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[], Any]:
    """What makes arrays on a GPU: of `value`'s library if it is known, and else Treadle's."""
    allocate = library_of(value).allocator(shape, dtype, device)
    return allocate or functools.partial(GpuArray.empty, shape, dtype, device)


def handed_to(value: Any, result: Any) -> Any:
    """A result from `allocator_like`, once it is written, as an array of `value`'s library."""
    importer = isinstance(result, GpuArray) and not isinstance(value, GpuArray) and importer_like(value)
    return importer(result) if importer else result
