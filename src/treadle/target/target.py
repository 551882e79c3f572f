"""Targets: what to compile for."""

from __future__ import annotations

import contextvars
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from treadle.errors import ArgumentError
from treadle.target.cpus import describe
from treadle.target.gpu import Gpu, describe_gpu
from treadle.target.machine import Machine

_COMMON = {"keys": list, "libs": list, "device": str, "model": str, "tag": str}
_CPU = {**_COMMON, "mcpu": str, "mattr": list, "mtriple": str, "link-params": int, "system-lib": int}
_GPU = {**_COMMON, "arch": str, "mcpu": str, "max_num_threads": int, "thread_warp_size": int}

#: For each kind: its options with their types, its default keys and its default option values.
_KINDS: dict[str, tuple[Mapping[str, type], tuple[str, ...], dict[str, Any]]] = {
    "llvm": ({**_CPU, "mfloat-abi": str, "num-cores": int}, ("cpu",), {}),
    "c": ({**_CPU, "march": str}, ("cpu",), {}),
    "cuda": (
        {**_GPU, "max_shared_memory_per_block": int, "max_threads_per_block": int, "registers_per_block": int},
        ("cuda", "gpu"),
        {"max_num_threads": 1024, "thread_warp_size": 32},
    ),
}

_entered: contextvars.ContextVar[tuple[Target, ...]] = contextvars.ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"the target {text!r} is not valid JSON: {error}") from None
    kind, *words = text.split() or [""]
    config: dict[str, Any] = {"kind": kind}
    for word in words:
        if not word.startswith("-"):
            raise ArgumentError(f"an option of a target looks like -mcpu=haswell, got {word!r} in {text!r}")
        name, has_value, value = word.lstrip("-").partition("=")
        config[name] = value if has_value else "1"
    return config


def _option(name: str, value: Any, kind: type) -> Any:
    if kind is list and isinstance(value, str | list | tuple):
        return [str(item) for item in (value.split(",") if isinstance(value, str) else value) if item]
    if kind is int and isinstance(value, int | str):
        if not (0 <= value < 10**18 if isinstance(value, int) else value.isdecimal() and len(value) <= 18):
            raise ArgumentError(f"the target option -{name} takes a value of type int, from 0 to 10**18, got {value!r}")
        return int(value)
    if kind is str and isinstance(value, str):
        return value
    raise ArgumentError(f"the target option -{name} takes a value of type {kind.__name__}, got {value!r}")


class Target:
    """A kind of device with options, such as `"llvm -mcpu=skylake-avx512"`. Bare `"llvm"` is this machine.

    Inside `with Target(...):` it is the default for `build`.
    """

    kind: TargetKind
    attrs: dict[str, Any]

    def __init__(self, target: str | Mapping[str, Any] | Target, host: Any = None) -> None:
        if isinstance(target, Target):
            config = {"kind": target.kind.name, "keys": target.keys, "host": target.host, **target.attrs}
        elif isinstance(target, str | Mapping):
            config = _parse(target) if isinstance(target, str) else dict(target)
        else:
            raise ArgumentError(f"a target is a string, a dict or a Target, got {type(target).__name__}")
        name, own_host = config.pop("kind", None), config.pop("host", None)
        if not isinstance(name, str) or name not in _KINDS:
            raise ArgumentError(f"unknown target {name!r}; choose from {', '.join(_KINDS)}")
        options, keys, defaults = _KINDS[name]
        if unknown := [key for key in config if key not in options]:
            raise ArgumentError(f"target {name} has no option -{unknown[0]}; it has {', '.join(options)}")
        self.kind = TargetKind(name)
        self.attrs = {**defaults, **{key: _option(key, value, options[key]) for key, value in config.items()}}
        self.keys: list[str] = self.attrs.pop("keys", list(keys))
        self.host: Target | None = Target(host or own_host) if host or own_host else None

    mcpu = property(lambda self: self.attrs.get("mcpu", ""))
    mattr = property(lambda self: self.attrs.get("mattr", []))
    libs = property(lambda self: self.attrs.get("libs", []))
    model = property(lambda self: self.attrs.get("model", "unknown"))
    device_name = property(lambda self: self.attrs.get("device", ""))
    max_num_threads = property(lambda self: self.attrs.get("max_num_threads", 1))
    thread_warp_size = property(lambda self: self.attrs.get("thread_warp_size", 1))

    @property
    def machine(self) -> Machine:
        """The CPU that the code will run on."""
        cpu = "" if self.kind.name == "cuda" else self.mcpu  # there it names the GPU
        return describe(self.attrs.get("mtriple", ""), cpu, tuple(self.mattr))

    @property
    def gpu(self) -> Gpu | None:
        """The GPU that the kernels will run on, if this is such a target."""
        return describe_gpu(self.attrs) if self.kind.name == "cuda" else None

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise ArgumentError("no target is current; pass one, or wrap the call in `with Target(...):`")
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        options = {"keys": self.keys, **dict(sorted(self.attrs.items()))}
        words = [f"-{key}={','.join(v) if isinstance(v, list) else v}" for key, v in options.items()]
        items = [item for v in options.values() if isinstance(v, list) for item in v]
        if any(word.split() != [word] for word in words) or any("," in item for item in items):
            return json.dumps({"kind": self.kind.name, **options})  # the short form would read back differently
        return " ".join((self.kind.name, *words))


def resolve(target: Any) -> Target:
    """The given target, else the current one, else this machine."""
    return Target(target) if target is not None else Target.current() or Target("llvm")


def cuda(model: str = "unknown", arch: str | None = None) -> Target:
    return Target({"kind": "cuda", "model": model, **({"arch": arch} if arch else {})})
