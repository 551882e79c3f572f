"""Where an array lives, by the classic names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from treadle.errors import ArgumentError
from treadle.target.target import Target

DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10}
_OTHER_NAMES = {"llvm": "cpu", "c": "cpu", "stackvm": "cpu", "gpu": "cuda", "nvptx": "cuda", "cl": "opencl"}


def _driver() -> Any:
    from treadle.runtime.gpu import driver

    return driver


def _gpu_fact(find: Callable[[Any, int], Any]) -> Any:
    """A property that is None unless the device is a GPU that exists."""
    return property(lambda self: find(_driver(), self.device_id) if self._is_gpu and self.exist else None)


def _gpu_figure(name: str) -> Any:
    return _gpu_fact(lambda driver, number: driver.attribute(number, name))


@dataclass(frozen=True)
class Device:
    """A place where arrays live. `device_type` is DLPack's number for it."""

    device_type: int
    device_id: int = 0

    device_name = _gpu_fact(lambda driver, number: driver.device_name(number))
    compute_version = _gpu_fact(lambda driver, number: "{}.{}".format(*driver.capability(number)))
    max_thread_dimensions = _gpu_fact(lambda driver, n: [driver.attribute(n, f"MAX_BLOCK_DIM_{x}") for x in "XYZ"])
    max_threads_per_block = _gpu_figure("MAX_THREADS_PER_BLOCK")
    max_shared_memory_per_block = _gpu_figure("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    multi_processor_count = _gpu_figure("MULTIPROCESSOR_COUNT")
    warp_size = _gpu_figure("WARP_SIZE")
    #: In kHz.
    max_clock_rate = _gpu_figure("CLOCK_RATE")

    @property
    def _is_gpu(self) -> bool:
        return self.device_type == DEVICE_TYPES["cuda"]

    @property
    def exist(self) -> bool:
        return not _driver().absence(self.device_id) if self._is_gpu else self.device_type == DEVICE_TYPES["cpu"]

    def sync(self) -> None:
        """Wait for the device's work. Kernels on the CPU have finished when they return."""
        if self._is_gpu and self.exist:
            _driver().context_of(self.device_id).finish_all()

    def __repr__(self) -> str:
        name = next((name for name, number in DEVICE_TYPES.items() if number == self.device_type), "device")
        return f"{name}({self.device_id})"


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device with this number or name, or the one that this target runs on."""
    if isinstance(dev_type, int):
        return Device(dev_type, dev_id)
    text = str(dev_type).strip()
    name = Target(text).kind.name if text.startswith("{") else (text.split() or [""])[0]
    if _OTHER_NAMES.get(name, name) not in DEVICE_TYPES:
        raise ArgumentError(f"unknown device {name!r}; choose from {', '.join(DEVICE_TYPES)}")
    return Device(DEVICE_TYPES[_OTHER_NAMES.get(name, name)], dev_id)


def cpu(dev_id: int = 0) -> Device:
    return device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return device("cuda", dev_id)


def opencl(dev_id: int = 0) -> Device:
    return device("opencl", dev_id)


def vulkan(dev_id: int = 0) -> Device:
    return device("vulkan", dev_id)


def metal(dev_id: int = 0) -> Device:
    return device("metal", dev_id)


def rocm(dev_id: int = 0) -> Device:
    return device("rocm", dev_id)


def enabled(target: Any) -> bool:
    """Whether code can be built and run for this kind of target or device."""
    name = (str(target).split() or [""])[0]
    return cuda().exist if name in ("cuda", "gpu") else name != "stackvm" and _OTHER_NAMES.get(name, name) == "cpu"


CPU = cpu()
