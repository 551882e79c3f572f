"""Arrays for classic programs. Kernels take NumPy arrays and DLPack tensors just as well."""

from treadle.runtime.ndarray import NDArray, array, cpu, cuda, device, empty, from_dlpack, metal, opencl, rocm, vulkan

__all__ = [
    "NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "metal", "opencl", "rocm", "vulkan",
]  # fmt: skip
