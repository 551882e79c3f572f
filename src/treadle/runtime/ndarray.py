"""The classic array type, and views of other libraries' arrays."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError, TreadleError
from treadle.ir.dtype import canonical, info
from treadle.ir.node import Object
from treadle.runtime import dlpack
from treadle.runtime.devices import CPU, DEVICE_TYPES, Device

_CUDA_MANAGED = 13
ALIGNMENT = 64
#: Results from this size on are given whole cache lines; for smaller ones that costs more than it gains.
ALIGNED_FROM_BYTES = 1 << 16


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % ALIGNMENT)


def result_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return (aligned_empty if dtype.itemsize * math.prod(shape) >= ALIGNED_FROM_BYTES else np.empty)(shape, dtype)


class NDArray(Object):
    """An array that Treadle owns. Make one with `nd.array` or `nd.empty`."""

    #: The class for each type of device. A subclass enters itself.
    kinds: ClassVar[dict[int, type[NDArray]]] = {}

    def __init__(self, data: np.ndarray, device: Device = CPU) -> None:
        self._data, self.device = data, device

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: str, device: int) -> NDArray:
        return NDArray(aligned_empty(shape, dtype), Device(CPU.device_type, device))

    @staticmethod
    def over(value: Any, may_copy: bool = False) -> NDArray:
        """The same memory as another library's array, or if that cannot be and `may_copy`, its values."""
        return NDArray(on_host(value) if may_copy else as_numpy(value))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def dtype(self) -> str:
        return self._data.dtype.name

    def numpy(self) -> np.ndarray:
        """A copy, as a NumPy array."""
        return self._data.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        source = (
            on_host(source_array)
            if isinstance(source_array, NDArray) or is_on_gpu(source_array)
            else np.asarray(source_array)
        )
        if source.shape != self.shape:
            raise ArgumentError(f"cannot copy an array of shape {source.shape} into one of shape {self.shape}")
        np.copyto(self._data, source, casting="unsafe")
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        if not isinstance(target, NDArray | Device):
            raise ArgumentTypeError(f"an array is copied to an NDArray or a device, got {type(target).__name__}")
        return (empty(self.shape, self.dtype, target) if isinstance(target, Device) else target).copyfrom(self)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __setitem__(self, where: Any, value: Any) -> None:
        if not isinstance(where, slice) or where != slice(None):
            raise ArgumentError("an NDArray can only be assigned as a whole: a[:] = value")
        self.copyfrom(value)

    def __dlpack__(self, **options: Any) -> Any:
        return _exporter(self._data).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<treadle.nd.NDArray shape={self.shape}, {self.device}>\n{self._data!r}"

    def __str__(self) -> str:
        return str(self._data)


def empty(shape: Any, dtype: str = "float32", device: Device = CPU) -> NDArray:
    """An array that holds nothing in particular yet."""
    if not isinstance(device, Device):
        raise ArgumentTypeError(f"expected a device such as treadle.cpu(), got {device!r}")
    if not (device._is_gpu or device.exist):
        raise TreadleError(f"the device {device} is not available; use treadle.cpu()")
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    except (TypeError, TreadleError):
        raise ArgumentTypeError(f"the shape of an array is made of constant integers, got {shape!r}") from None
    if min(extents, default=0) < 0:
        raise ArgumentError(f"an array cannot have the shape {extents}")
    if (kind := info(canonical(dtype))).lanes > 1 or kind.kind == "handle":
        raise ArgumentError(f"an array holds plain numbers, not {dtype}; give the lanes of a vector an axis")
    return NDArray.kinds.get(device.device_type, NDArray).empty(extents, canonical(dtype), device.device_id)


def _kind_of(value: Any) -> type[NDArray]:
    return NDArray.kinds[DEVICE_TYPES["cuda"]] if is_on_gpu(value) else NDArray


def array(arr: Any, device: Device = CPU) -> NDArray:
    """A copy of `arr`, with its dtype."""
    source = _kind_of(arr).over(arr, may_copy=True)
    return empty(source.shape, source.dtype, device).copyfrom(source)


def from_dlpack(tensor: Any) -> NDArray:
    """A view of another library's array, or of what a DLPack capsule holds."""
    tensor = dlpack.Capsule(tensor) if type(tensor).__name__ == "PyCapsule" else tensor
    return _kind_of(tensor).over(tensor)


def is_on_gpu(value: Any) -> bool:
    """Whether DLPack places it in CUDA's device memory or managed memory."""
    if isinstance(value, np.ndarray | type) or not hasattr(value, "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in (DEVICE_TYPES["cuda"], _CUDA_MANAGED)
    except (ValueError, BufferError, RuntimeError):
        return False


def on_host(value: Any) -> np.ndarray:
    """Anything like an array as a NumPy array: a copy if it is on a GPU, and else the same memory where possible."""
    if is_on_gpu(value):
        return _kind_of(value).over(value, may_copy=True).numpy()
    return as_numpy(value) if hasattr(value, "__dlpack__") else np.asarray(value)


def as_numpy(value: Any) -> np.ndarray:
    """A plain NumPy array over the same memory."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, NDArray):
        return value._data
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"got {type(value).__name__}")
    value = dlpack.detached(value)
    # PyTorch may put off a negation or a conjugation, which DLPack cannot say.
    if is_copy := hasattr(value, "resolve_neg") and (value.is_neg() or value.is_conj()):
        value = value.resolve_conj().resolve_neg()
    view = np.from_dlpack(exporter := dlpack.Recast(value, "bfloat", "uint"))
    if exporter.has_changed:
        view = view.view(info("bfloat16").scalar)
    if is_copy:  # what is written to it would be lost
        view.flags.writeable = False
        return view
    if view.flags.writeable or not view.flags.c_contiguous or not view.size or _knows_read_only(value):
        return view
    # DLPack before 1.0 has no read-only tensors, but NumPy marks all of that version's so.
    memory: Any = (ctypes.c_byte * view.nbytes).from_address(view.ctypes.data)
    memory.owner = view
    return np.ndarray(view.shape, view.dtype, memory)


def _knows_read_only(tensor: Any) -> bool:
    try:
        tensor.__dlpack__(max_version=(1, 0))
    except TypeError:
        return False
    return True


def importer_like(value: Any) -> Callable[[np.ndarray], Any] | None:
    """What turns a NumPy array into an array of `value`'s library; None for NumPy, or if it is not known."""
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        return None
    if isinstance(value, NDArray):
        return NDArray
    namespace = getattr(value, "__array_namespace__", None)
    packages = (sys.modules.get(cls.__module__.partition(".")[0]) for cls in type(value).__mro__)
    libraries: Any = [namespace()] if namespace else packages
    library = next((library for library in libraries if hasattr(library, "from_dlpack")), None)
    return library and (lambda array: library.from_dlpack(_exporter(array)))


def _exporter(array: Any) -> Any:
    is_unknown_to_numpy = isinstance(array, np.ndarray) and array.dtype.kind == "V"
    return dlpack.Recast(array.view(np.uint16), "uint", "bfloat") if is_unknown_to_numpy else array


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype.name)
    copy[...] = array
    return copy
