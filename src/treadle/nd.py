"""Arrays for classic programs. Kernels take NumPy arrays and DLPack tensors just as well."""

from treadle.runtime.devices import cpu, cuda, device, metal, opencl, rocm, vulkan
from treadle.runtime.ndarray import NDArray, array, empty, from_dlpack

__all__ = [
    "NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "metal", "opencl", "rocm", "vulkan",
]  # fmt: skip
