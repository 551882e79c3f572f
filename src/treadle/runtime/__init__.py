"""Loading and calling compiled code."""

from treadle.runtime.module import BenchmarkResult, Module
from treadle.runtime.native import get_num_threads, set_num_threads
from treadle.runtime.ndarray import Device, NDArray, cpu, cuda, device

__all__ = [
    "BenchmarkResult", "Device", "Module", "NDArray", "cpu", "cuda", "device", "get_num_threads",
    "set_num_threads",
]  # fmt: skip
