"""A module that was built for a GPU."""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle.errors import ArgumentError, TreadleError
from treadle.ir.launch import Plan
from treadle.runtime.devices import Device, cuda
from treadle.runtime.files import AnyPath, as_path, write_file
from treadle.runtime.gpu.driver import context_of
from treadle.runtime.gpu.function import GpuFunction
from treadle.runtime.gpu.launcher import Code
from treadle.runtime.gpu.nvrtc import Usage, compile_cuda, compile_ptx
from treadle.runtime.module import Module, signatures_in
from treadle.runtime.requirements import requirements_of
from treadle.runtime.signature import Signature
from treadle.runtime.threads import shared_property
from treadle.runtime.timing import BenchmarkResult
from treadle.target.machine import Machine


class CudaModule(Module):
    """What `build(target="cuda")` returns. It touches the GPU only when a function is called."""

    type_key = "cuda"
    format_version = 2
    _source_formats = ("cu", "ptx", "cubin")

    def __init__(
        self,
        machine: Machine,
        arch: str,
        source: str,
        signatures: Sequence[Signature],
        faults: Sequence[Sequence[str]],
        plans: Mapping[str, Plan],
        compiled: tuple[bytes, dict[str, Usage]] | None = None,
    ) -> None:
        cubin, self._report = compiled or compile_cuda(source, arch)
        super().__init__(machine, source, signatures, faults, cubin)
        self.arch, self.plans, self.cubin = arch, dict(plans), cubin
        self._code_on = functools.cache(lambda device: Code(context_of(device), cubin, arch, source))
        # Classic programs look for the device's code in a module of its own.
        device_part = object.__new__(CudaModule)
        vars(device_part).update(vars(self))
        self.imported_modules = [device_part]

    def report(self) -> dict[str, Usage]:
        """For each kernel's symbol: its registers, spills and stack."""
        return dict(self._report)

    def to_record(self) -> tuple[dict[str, Any], bytes]:
        data, plans = super().to_record()[0], {name: plan.to_record() for name, plan in self.plans.items()}
        extra = {"arch": self.arch, "text": data.pop("source"), "plans": plans, "report": self._report}
        return {**data, "cuda": extra}, self.cubin

    @staticmethod
    def from_record(machine: Machine, data: dict[str, Any], code: bytes) -> CudaModule:
        own = data["cuda"]
        plans = {name: Plan.from_record(record) for name, record in own["plans"].items()}
        report = {symbol: Usage(*row) for symbol, row in own["report"].items()}
        cubin = base64.b64decode(data["cubin"]) if "cubin" in data else code
        return CudaModule(
            machine, own["arch"], own["text"], signatures_in(data), data["faults"], plans, (cubin, report)
        )

    def requirements(self) -> dict[str, Any]:
        return {**requirements_of(self._machine), "cpu": "generic", "switches": "", "features": []}

    def _description(self, machine: Machine) -> dict[str, Any]:
        """The object file holds no code for the CPU, only this."""
        return {
            **super()._description(machine),
            "needs": self.requirements(),
            "cubin": base64.b64encode(self.cubin).decode(),
        }

    def _host_source(self) -> str:
        return ""

    def _symbols(self) -> dict[str, str]:
        return {}

    def _link(self) -> Any:
        return {}

    @shared_property
    def _functions(self) -> dict[str, Any]:
        return {
            name: GpuFunction(signature, self.plans[name], self._faults, self._code_on)
            for name, signature in self._signatures.items()
        }

    def get_source(self, fmt: str = "") -> str:
        """The CUDA text (`"cu"`, the default) or its PTX (`"ptx"` or `"asm"`)."""
        if fmt not in ("", "cu", "cuda", "ptx", "asm"):
            raise ArgumentError(f"unknown source format {fmt!r}; choose 'cu' or 'ptx'")
        return compile_ptx(self._source, self.arch) if fmt in ("ptx", "asm") else self._source

    def save(self, file_name: AnyPath, fmt: str = "") -> None:
        """Write an object file for `load_module` (`"o"`), or the kernels alone (`"cu"`, `"ptx"` or `"cubin"`)."""
        if (fmt or as_path(file_name).suffix[1:]) == "cubin":
            return write_file(as_path(file_name), [self.cubin])
        return super().save(file_name, fmt)

    def _timer(self, name: str, dev: Any, timing: Callable[..., BenchmarkResult]) -> Callable[..., BenchmarkResult]:
        if not isinstance(dev, Device) or dev != cuda(dev.device_id):
            raise TreadleError(f"the module runs on a GPU, so it cannot be timed on {dev}; use treadle.cuda()")
        function: Any = self.get_function(name)
        return lambda *args: timing(args, *function.timed(args, dev.device_id))
