"""From a target's `-mtriple`, `-mcpu` and `-mattr` to a `Machine`."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable

from treadle.errors import ArgumentError
from treadle.target.machine import AVX, AVX2, AVX512, NEON, SSE, Caches, Machine, VectorUnit, host_caches

# LLVM ends the process on a CPU name that it does not know, so only these reach it.
X86_CPUS: dict[str, VectorUnit] = {
    **dict.fromkeys("x86-64 x86-64-v2 core2 penryn nehalem corei7 westmere silvermont goldmont tremont".split(), SSE),
    **dict.fromkeys("sandybridge corei7-avx ivybridge core-avx-i btver2".split(), AVX),
    **dict.fromkeys("x86-64-v3 haswell core-avx2 broadwell skylake alderlake raptorlake meteorlake".split(), AVX2),
    **dict.fromkeys("arrowlake lunarlake sierraforest znver1 znver2 znver3".split(), AVX2),
    **dict.fromkeys("x86-64-v4 skylake-avx512 skx cascadelake cooperlake cannonlake icelake-client".split(), AVX512),
    **dict.fromkeys("icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids".split(), AVX512),
    **dict.fromkeys("znver4 znver5".split(), AVX512),
}
ARM_CPUS = (
    *(f"cortex-a{number}" for number in (53, 55, 57, 72, 73, 75, 76, 77, 78, 510, 710, 720)),
    *(f"neoverse-{name}" for name in ("n1", "n2", "v1", "v2")),
    *(f"apple-m{number}" for number in (1, 2, 3, 4)),
    *("cortex-x1", "cortex-x2", "ampere1", "a64fx", "carmel"),
)
#: The x86 units from the narrowest up, each with the features that it adds.
_X86_LADDER = ((AVX, ("avx",)), (AVX2, ("avx2", "fma")), (AVX512, ("avx512f",)))


@functools.cache
def host() -> tuple[str, str, str]:
    """This machine's triple, CPU name and feature list."""
    import llvmlite.binding as llvm

    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def architecture(triple: str) -> str:
    name = triple.split("-")[0].replace("arm64", "aarch64")
    if name not in ("x86_64", "aarch64") or not re.fullmatch(r"[\w.-]+", triple):
        raise ArgumentError(f"unsupported triple {triple!r}; use x86_64-linux-gnu or aarch64-linux-gnu")
    return name


def x86_features(unit: VectorUnit) -> list[str]:
    """The features that code for `unit` takes for granted."""
    reached = [step for step, _ in _X86_LADDER].index(unit) + 1 if unit is not SSE else 0
    return [name for _, names in _X86_LADDER[:reached] for name in names]


def _x86_unit(cpu: str, features: list[str]) -> VectorUnit:
    switches = dict.fromkeys(x86_features(X86_CPUS.get(cpu, SSE)), True)
    switches.update((feature[1:], feature[0] == "+") for feature in features)
    unit = SSE
    for at, (step, names) in enumerate(_X86_LADDER):
        if any(switches.get(name) is False for name in names):
            break
        above = [name for _, later in _X86_LADDER[at + 1 :] for name in later if name != "fma"]
        if all(switches.get(name) for name in names) or any(switches.get(name) for name in above):
            unit = step
    return unit


def _require_features(triple: str, features: list[str]) -> None:
    """LLVM only warns of a feature that it does not know, and tells those that it knows only on standard error."""
    import difflib

    from treadle.target import llvm_backend
    from treadle.target.programs import run_program

    listing = run_program([sys.executable, "-P", llvm_backend.__file__, triple], "LLVM cannot list its features").stderr
    known = re.findall(r"^  (\S+) +- ", listing.partition("Available features")[2], re.MULTILINE)
    for feature in features:
        if feature[1:] not in known:
            close = " or ".join(feature[0] + name for name in difflib.get_close_matches(feature[1:], known))
            raise ArgumentError(
                f"unknown -mattr={feature} for {triple}" + (f"; did you mean {close}?" if close else "")
            )


@functools.cache
def describe(triple: str, cpu: str, attrs: tuple[str, ...]) -> Machine:
    """With no triple and no CPU named, the machine is this one, changed by `attrs`."""
    for feature in attrs:
        if not re.fullmatch(r"[+-][\w.-]+", feature):
            raise ArgumentError(f"-mattr lists features such as +avx2 or -avx512f, got {feature!r}")
    host_triple, host_cpu, host_features = host()
    triple = triple or host_triple
    is_x86 = architecture(triple) == "x86_64"
    listed = {feature[1:] for feature in host_features.split(",")} if triple == host_triple else set()
    if unlisted := [feature for feature in attrs if feature[1:] not in listed]:
        _require_features(triple, unlisted)
    is_native = architecture(triple) == architecture(host_triple) and cpu in ("", "native")
    features = [*filter(None, host_features.split(",") if is_native else ()), *attrs]
    known = X86_CPUS if is_x86 else ARM_CPUS
    if is_native:
        cpu = host_cpu
    elif cpu in ("", "generic"):
        cpu = "x86-64" if is_x86 else "generic"
    elif cpu not in known:
        raise ArgumentError(f"unknown -mcpu={cpu} for {triple}; choose from {', '.join(known)}")
    unit = _x86_unit(cpu, features) if is_x86 else NEON
    return Machine(triple, cpu, ",".join(features), unit, host_caches() if is_native else Caches())


def needed_features(machine: Machine) -> list[str]:
    """The features whose instructions code for `machine` may hold."""
    switches = dict.fromkeys(x86_features(machine.vector) if machine.vector is not NEON else (), True)
    implied = (name for name, owners in (*_OWNERS.items(), *_OTHER_OWNERS.items()) if machine.cpu in owners)
    switches.update((name, True) for name in implied if machine.vector is AVX512 or not name.startswith("avx512"))
    switches.update((feature[1:], feature[0] == "+") for feature in machine.features.split(",") if feature)
    return [name for name, needed in switches.items() if needed and name not in _SYSTEM_FEATURES]


def lacking(features: Iterable[str]) -> list[str]:
    """Those of `features` that this computer does not have."""
    here = this_machine().features.split(",")
    return [name for name in features if f"-{name}" in here]


def this_machine() -> Machine:
    return describe("", "", ())


def missing_features(machine: Machine) -> list[str]:
    """What code for `machine` needs and this computer lacks."""
    if architecture(machine.triple) != architecture(host()[0]):
        return [architecture(machine.triple)]
    return lacking(needed_features(machine))


#: Instructions for operating systems, which no arithmetic compiles to and which virtual machines often hide.
_SYSTEM_FEATURES = frozenset(
    "cldemote clflushopt clwb clzero enqcmd fsgsbase hreset invpcid kl lwp movdir64b movdiri mwaitx pconfig pku "
    "ptwrite rdpid rdpru rdrnd rdseed rtm serialize sgx shstk tsxldtrk uintr usermsr waitpkg wbnoinvd widekl xsave "
    "xsavec xsaveopt xsaves".split()
)
_VNNI = "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake"
_BF16 = "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5"
_HYBRID = "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest"
#: The named CPUs that have each feature which the vector unit does not imply.
_OWNERS = {
    "sse2": list(X86_CPUS),
    "avx2": [name for name, unit in X86_CPUS.items() if unit in (AVX2, AVX512)],
    "avx512bw": [name for name, unit in X86_CPUS.items() if unit is AVX512],
    "avx512vnni": f"{_VNNI} {_BF16}".split(),
    "avx512bf16": _BF16.split(),
    "avxvnni": _HYBRID.split(),
    "dotprod": [
        name for name in ARM_CPUS if name not in "cortex-a53 cortex-a57 cortex-a72 cortex-a73 a64fx carmel".split()
    ],
}
_ICE_LAKE = (
    "icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5"
)
#: More features that LLVM uses unasked on a named CPU, though no schedule depends on them.
_OTHER_OWNERS = {
    name: owners
    for names, owners in (
        ("ssse3", [name for name in X86_CPUS if name != "x86-64"]),
        ("sse4.1", [name for name in X86_CPUS if name not in ("x86-64", "core2")]),
        ("sse4.2 popcnt", [name for name in X86_CPUS if name not in ("x86-64", "core2", "penryn")]),
        ("sse4a", [name for name in X86_CPUS if name.startswith(("btver", "znver"))]),
        ("f16c", ["ivybridge", "core-avx-i", "btver2", *_OWNERS["avx2"]]),
        ("bmi lzcnt", ["btver2", *_OWNERS["avx2"]]),
        ("movbe", ["silvermont", "goldmont", "tremont", "btver2", *_OWNERS["avx2"]]),
        ("bmi2", _OWNERS["avx2"]),
        ("avx512cd avx512dq avx512vl", _OWNERS["avx512bw"]),
        ("avx512ifma avx512vbmi", f"cannonlake {_ICE_LAKE}".split()),
        ("avx512bitalg avx512vbmi2 avx512vpopcntdq", _ICE_LAKE.split()),
        ("gfni", f"tremont {_ICE_LAKE} {_HYBRID}".split()),
        ("avx512fp16", "sapphirerapids emeraldrapids graniterapids".split()),
        ("avxvnni", "sapphirerapids emeraldrapids graniterapids znver5".split()),
        ("avxifma avxneconvert avxvnniint8", "arrowlake lunarlake sierraforest".split()),
    )
    for name in names.split()
}


def has_feature(machine: Machine, name: str) -> bool:
    switches = [feature[0] == "+" for feature in machine.features.split(",") if feature[1:] == name]
    return switches[-1] if switches else machine.cpu in _OWNERS[name]
