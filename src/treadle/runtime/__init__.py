"""Loading and calling compiled code."""

from typing import TYPE_CHECKING, Any

from treadle.ir.container import String
from treadle.ir.node import Object
from treadle.runtime.devices import Device, cpu, cuda, device, enabled, metal, opencl, rocm, vulkan
from treadle.runtime.gpu import array as _gpu_array  # noqa: F401 (it enters the GPU's kind of NDArray)
from treadle.runtime.module import Module
from treadle.runtime.native import get_num_threads, set_num_threads
from treadle.runtime.ndarray import NDArray
from treadle.runtime.timing import BenchmarkResult

if TYPE_CHECKING:
    from treadle.runtime.loading import load_module

__all__ = [
    "BenchmarkResult", "Device", "Module", "NDArray", "Object", "String", "cpu", "cuda", "device", "enabled",
    "get_num_threads", "load_module", "metal", "opencl", "rocm", "set_num_threads", "vulkan",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Archives and subprocesses are slow to import, and a kernel from the cache needs neither."""
    if name != "load_module":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from treadle.runtime.loading import load_module

    return load_module
