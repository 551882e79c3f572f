"""Passes over modules, and the context that configures them, `lower` and `build`.

`compile`, `tune` and `einsum` never read the context, so what they keep on disk does not depend on it.
"""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from treadle.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from treadle.ir.expr import IntImm
from treadle.ir.function import IRModule
from treadle.ir.node import Object

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "Sequential", "module_pass"]


@dataclasses.dataclass(frozen=True)
class UnrollLoopConfig:
    #: Unroll innermost loops that run at most this many statements in all.
    auto_max_step: int = 0
    #: But not a loop with more than this many unrolled loops nested in it.
    auto_max_depth: int = 8
    #: Also unroll innermost loops of at most this many steps.
    auto_max_extent: int = 0
    #: If false, `lower` marks such loops and does not write them out.
    explicit_unroll: bool = True


@dataclasses.dataclass(frozen=True)
class LoopPartitionConfig:
    #: Have `lower` cut the tail off loops of constant extent too.
    partition_const_loop: bool = False


class ConfigError(UnknownNameError, ArgumentError):
    """A key of a context's `config` is unknown, or its value is of the wrong kind."""


def _integer(key: str, value: Any) -> int:
    if not isinstance(value, int | IntImm):
        raise ConfigError(f"{key} takes an integer, got {value!r}")
    return int(value)


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, int | IntImm) or int(value) not in (0, 1):
        raise ConfigError(f"{key} takes True or False, got {value!r}")
    return bool(int(value))


def _record(kind: Any) -> Callable[[str, Any], Any]:
    readers = {f.name: _flag if isinstance(f.default, bool) else _integer for f in dataclasses.fields(kind)}

    def read(key: str, value: Any) -> Any:
        if isinstance(value, kind):
            return value
        if not isinstance(value, Mapping) or not readers.keys() >= value.keys():
            raise ConfigError(f"{key} takes a dict with keys among {', '.join(readers)}; got {value!r}")
        return kind(**{name: readers[name](f"{key}.{name}", item) for name, item in value.items()})

    return read


def _phased_passes(key: str, value: Any) -> tuple[tuple[int, Pass], ...]:
    entries: Any = value if isinstance(value, list | tuple) else [None]
    for entry in entries:
        is_pair = isinstance(entry, list | tuple) and len(entry) == 2
        if not (is_pair and isinstance(entry[0], int | IntImm) and int(entry[0]) >= 0 and isinstance(entry[1], Pass)):
            raise ConfigError(
                f"{key} takes a list of (phase, pass), with phases from 0 and passes made by prim_func_pass or "
                f"module_pass; got {value!r}"
            )
    return tuple((int(phase), run) for phase, run in value)


_READERS: dict[str, Callable[[str, Any], Any]] = {
    "tir.noalias": _flag,
    "tir.disable_vectorize": _flag,
    "tir.disable_assert": _flag,
    "tir.instrument_bound_checkers": _flag,
    "tir.UnrollLoop": _record(UnrollLoopConfig),
    "tir.LoopPartition": _record(LoopPartitionConfig),
    "tir.add_lower_pass": _phased_passes,
}

_entered: contextvars.ContextVar[tuple[PassContext, ...]] = contextvars.ContextVar("pass_contexts", default=())


def _names(what: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list | tuple | set | None) or not all(isinstance(name, str) for name in names or ()):
        raise ArgumentTypeError(f"{what} is a list of names of passes, got {names!r}")
    return tuple(names or ())


class PassContext(Object):
    """Settings for the passes, `lower`, `build` and `export_c` inside a `with` block, in this thread.

    An instrument is an object with any of the methods `enter_pass_ctx()`, `exit_pass_ctx()`,
    `should_run(mod, info)`, `run_before_pass(mod, info)` and `run_after_pass(mod, info)`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level, self.instruments = int(opt_level), tuple(instruments or ())
        self.required_pass = _names("required_pass", required_pass)
        self.disabled_pass = _names("disabled_pass", disabled_pass)
        given = dict(config or {})
        for key in (key for key in given if key not in _READERS):
            raise ConfigError(f"{key!r} is not a key of a pass context; the keys are {', '.join(_READERS)}")
        self.config: Mapping[str, Any] = MappingProxyType({key: _READERS[key](key, given[key]) for key in given})

    @staticmethod
    def current() -> PassContext:
        """The innermost context that has been entered, or one with the defaults."""
        return (_entered.get() or (PassContext(),))[-1]

    def __enter__(self) -> PassContext:
        self.notify("enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])
        self.notify("exit_pass_ctx")

    def notify(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each instrument that has it."""
        return [getattr(item, method)(*args) for item in self.instruments if hasattr(item, method)]

    def enables(self, info: PassInfo) -> bool:
        """Whether a sequence runs this pass."""
        wanted = info.name in self.required_pass or info.opt_level <= self.opt_level
        return wanted and info.name not in self.disabled_pass

    def __repr__(self) -> str:
        return f"PassContext(opt_level={self.opt_level}, config={dict(self.config)})"


class PassInfo(NamedTuple):
    opt_level: int
    name: str
    #: The passes that should have run before. It is a note for readers: nothing runs them.
    required: Sequence[str] = ()


class Pass(Object):
    """Maps a module to a new module, and leaves the given one as it was."""

    info: PassInfo

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        raise NotImplementedError

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise ArgumentTypeError(
                f"the pass {self.info.name} takes an IRModule, got {type(mod).__name__}; "
                "wrap a function with IRModule.from_expr"
            )
        context = PassContext.current()
        if self.info.name not in context.required_pass and not all(context.notify("should_run", mod, self.info)):
            return mod
        context.notify("run_before_pass", mod, self.info)
        result = self._run(IRModule(mod.by_name), context)
        context.notify("run_after_pass", result, self.info)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name} at opt_level {self.info.opt_level}>"


class FunctionalPass(Pass):
    """A pass that a user's function carries out."""

    def __init__(self, pass_func: Callable[..., Any], info: PassInfo) -> None:
        self._pass_func, self.info = pass_func, info

    def _checked(self, result: Any, kind: type) -> Any:
        if not isinstance(result, kind):
            raise ArgumentTypeError(
                f"the pass {self.info.name} must return the new {kind.__name__}, got {type(result).__name__}"
            )
        return result

    @classmethod
    def decorator(cls, method: str, pass_func: Any, opt_level: int | None, name: str | None, required: Any) -> Any:
        """Make a pass of a function, or a class of passes of a class with `method`."""
        if opt_level is None:
            raise ArgumentError("a pass needs an opt_level; with opt_level=0 it runs in every context")

        def wrap(given: Any) -> Any:
            if not callable(given) or (isinstance(given, type) and not hasattr(given, method)):
                raise ArgumentTypeError(f"a pass is made of a function or a class with {method}, got {given!r}")
            own_name = name or getattr(given, "__name__", type(given).__name__)
            info = PassInfo(int(opt_level), own_name, _names("required", required))
            return _pass_class(cls, given, method, info) if isinstance(given, type) else cls(given, info)

        return wrap if pass_func is None else wrap(pass_func)


def _pass_class(base: type[FunctionalPass], given: type, method: str, info: PassInfo) -> type:
    """A class whose instances are passes, each of which holds an instance of `given` and shows its attributes."""

    def create(self: Any, *args: Any, **keywords: Any) -> None:
        self._instance = given(*args, **keywords)
        base.__init__(self, getattr(self._instance, method), info)

    def forward(self: Any, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_instance"), name)

    members = {"__init__": create, "__getattr__": forward, "__doc__": given.__doc__, "__module__": given.__module__}
    return type(given.__name__, (base,), members)


class ModulePass(FunctionalPass):
    """What `module_pass` makes."""

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return self._checked(self._pass_func(mod, context), IRModule)


def module_pass(
    pass_func: Any = None, opt_level: int | None = None, name: str | None = None, required: Sequence[str] | None = None
) -> Any:
    """Make a pass of `f(mod, ctx)`, or of a class with `transform_module`. Also a decorator."""
    return ModulePass.decorator("transform_module", pass_func, opt_level, name, required)


class Sequential(Pass):
    """Runs in order those of `passes` that the current context enables."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        self.passes, self.info = tuple(passes or ()), PassInfo(opt_level, name, _names("required", required))
        for item in (item for item in self.passes if not isinstance(item, Pass)):
            raise ArgumentTypeError(f"a sequence holds passes made by prim_func_pass or module_pass, got {item!r}")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for run in self.passes:
            mod = run(mod) if context.enables(run.info) else mod
        return mod
