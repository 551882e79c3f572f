"""DLPack capsules, read and written where NumPy cannot: those of GPU memory, and those of bfloat16."""

from __future__ import annotations

import ctypes
import math
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.ir.dtype import canonical

CUDA = 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_READ_ONLY, _IS_COPIED = 1, 2


class View(NamedTuple):
    """Where an array's elements are. The host and all GPUs share one address space."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    itemsize: int
    #: In elements; None if the array is C-contiguous.
    strides: tuple[int, ...] | None
    #: The number of the GPU; None for the host.
    device: int | None
    is_writable: bool
    #: Keeps the memory alive.
    owner: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )  # fmt: skip


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p), ("flags", ctypes.c_uint64), ("tensor", _Tensor),
    )  # fmt: skip


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _name_of(capsule) != b"dltensor_versioned":
        return _Tensor.from_address(_pointer_of(capsule, b"dltensor")), 0
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"it is of DLPack version {managed.major}, not 1")
    return managed.tensor, managed.flags


def unless_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    fits = all(n == 1 or step == math.prod(shape[at + 1 :]) for at, (n, step) in enumerate(zip(shape, strides)))
    return None if fits or 0 in shape else strides


def detached(value: Any) -> Any:
    """A PyTorch parameter as a plain tensor, which DLPack takes, if no gradient is being recorded."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or not value.requires_grad:
        return value
    if torch.is_grad_enabled():
        raise BufferError("it needs a gradient, which a kernel does not give; use torch.no_grad() or .detach()")
    return value.detach()


class Capsule:
    """An exporter of a capsule that has been made already. It can be used once."""

    def __init__(self, capsule: Any) -> None:
        if (name := _name_of(capsule)) not in (b"dltensor", b"dltensor_versioned"):
            raise ArgumentError(f"expected a DLPack capsule that has not been used yet, got one named {name!r}")
        self.capsule, self.is_versioned, tensor = capsule, name != b"dltensor", _contents(capsule)[0]
        self.device = tensor.device_type, tensor.device_id

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("max_version") and not self.is_versioned:
            raise TypeError("this capsule is older than DLPack 1.0")
        return self.capsule


class Recast:
    """An exporter of the same memory, whose 16-bit elements of one kind are declared to be of another."""

    def __init__(self, value: Any, old: str, new: str) -> None:
        self.value, self.old, self.new, self.has_changed = value, old, new, False
        self.__dlpack_device__ = getattr(value, "__dlpack_device__", None)

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.value.__dlpack__(**options)
        if (tensor := _contents(capsule)[0]).bits == 16 and _KINDS.get(tensor.code) == self.old:
            tensor.code, self.has_changed = _CODES[self.new], True
        return capsule


def imported(value: Any, stream: int) -> View:
    """Another library's array, ready for `stream` unless that is -1. The unused capsule stays its owner."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__(stream=stream)
    tensor, flags = _contents(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1:
        raise BufferError(f"its elements have DLPack's type code {tensor.code} and {tensor.lanes} lanes")
    kind, shape = _KINDS[tensor.code], tuple(tensor.shape[: tensor.ndim])
    strides = unless_contiguous(shape, tuple(tensor.strides[: tensor.ndim])) if tensor.strides else None
    dtype = kind if kind == "bool" else f"{kind}{tensor.bits}"
    is_writable = not flags & (_READ_ONLY | _IS_COPIED)
    address = tensor.data + tensor.byte_offset
    return View(address, shape, dtype, tensor.bits // 8, strides, tensor.device_id, is_writable, capsule)


def exported(view: View, max_version: tuple[int, int] | None) -> Any:
    """A capsule of a contiguous view.

    NumPy makes it, from an array that is never read, since its deleter is safe in any thread and at exit.
    """
    data = (view.address or view.itemsize, not view.is_writable)
    layout = {"version": 3, "data": data, "shape": view.shape, "typestr": f"=u{view.itemsize}"}
    options: Any = {"max_version": max_version} if max_version else {}
    capsule = np.asarray(types.SimpleNamespace(__array_interface__=layout, view=view)).__dlpack__(**options)
    tensor, kind = _contents(capsule)[0], canonical(view.dtype).rstrip("0123456789")
    tensor.data, tensor.device_type, tensor.device_id = view.address, CUDA, view.device
    tensor.code = _CODES[kind]
    return capsule
