"""What stored object code takes for granted, of the CPU and of the runtime that calls it."""

from __future__ import annotations

from typing import Any

from treadle.target.cpus import architecture, lacking, needed_features, this_machine
from treadle.target.machine import AVX, AVX2, AVX512, NEON, SSE, Caches, Machine

#: The number of the calling convention, which is all that object code knows of the runtime:
#:  - the symbols `treadle.f.packed(slots, workspace, call)` and `treadle.f.workspace(slots, threads)`;
#:  - the order and meaning of the slots, given a function's interface, and a workspace aligned to 64 bytes;
#:  - the call record {launch, pool, fault number, index, extent, callback}, whose pool starts with its thread count;
#:  - `launch(pool, task, closure, steps)`, which runs `task(closure, begin, end, worker)` with worker < threads.
#: The entry table and the rest of the pool are made anew by each process, so they are free to change.
#: Raise the number with any other change, even an addition, which an older runtime would not supply.
CONVENTION = 1

_UNITS = {unit.name: unit for unit in (SSE, AVX, AVX2, AVX512, NEON)}
#: Code for these runs on every AArch64 CPU. LLVM lists too few of the others' features to compare them.
_BASELINE_ARM = ("generic", "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73")


def requirements_of(machine: Machine) -> dict[str, Any]:
    """JSON data to store beside code for `machine`."""
    return {
        "convention": CONVENTION,
        "triple": machine.triple,
        "cpu": machine.cpu,
        "switches": machine.features,
        "vector": machine.vector.name,
        "features": needed_features(machine),
    }


def machine_of(required: dict[str, Any]) -> Machine:
    return Machine(required["triple"], required["cpu"], required["switches"], _UNITS[required["vector"]], Caches())


def _platform(triple: str) -> str:
    return f"{architecture(triple)} {'macOS' if 'apple' in triple else 'Windows' if 'windows' in triple else 'Linux'}"


def unmet(required: dict[str, Any]) -> str:
    """Why this computer cannot run the code, to follow the file's name; empty if it can."""
    here, cpu = this_machine(), required["cpu"]
    if _platform(required["triple"]) != _platform(here.triple):
        return f"was built for {_platform(required['triple'])}, and this computer runs {_platform(here.triple)}"
    if missing := lacking(required["features"]):
        return f"was built for {cpu} and needs {', '.join(missing)}, which this computer lacks"
    if here.vector is NEON and cpu not in (here.cpu, *_BASELINE_ARM):
        return f"was built for {cpu}, and may use instructions that this computer's {here.cpu} lacks"
    return ""
