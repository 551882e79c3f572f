"""What `treadle.onnx.load` returns."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.kernel.kernel import compact
from treadle.model.cache import CachedModel, winner_digests
from treadle.model.executable import Executable
from treadle.model.profile import Profile, profile_of
from treadle.model.saved import write_model
from treadle.runtime.chain import Port
from treadle.runtime.files import AnyPath, as_path
from treadle.runtime.ndarray import aligned_empty, as_numpy
from treadle.target.math_mode import Math
from treadle.tuning.progress import metered

if TYPE_CHECKING:
    from treadle.codegen.c import CExport
    from treadle.graph.graph import Graph
    from treadle.model.building import Builder
    from treadle.tuning.winners import Winner

#: How many sets of values of the inputs that carry shapes stay compiled.
MAX_VARIANTS = 8

Values = Mapping[str, np.ndarray]
#: The inputs that have a default value and are fed another, with the shape of that.
Shapes = Mapping[str, tuple[int, ...]]


class Description(NamedTuple):
    inputs: list[Port]
    outputs: list[str]
    #: None until the inputs in `needs` have values.
    graph: Graph | None
    needs: list[str]
    #: The inputs that have a default value.
    optional: list[Port]


def _key(values: Values) -> tuple[bytes, ...]:
    return tuple(value.tobytes() for value in values.values())


def _checked(port: Port, value: Any) -> np.ndarray:
    try:
        array = as_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentTypeError(f"the input {port.name!r} must be a NumPy array or a DLPack tensor: {error}") from None
    if array.dtype != port.dtype:
        raise ArgumentTypeError(f"the input {port.name!r} must be {port.dtype}, got {array.dtype}; use .astype")
    if array.shape != port.shape:
        raise ArgumentError(
            f"the input {port.name!r} must have the shape {port.shape}, got {array.shape}; "
            "for another shape, load the model again with shapes="
        )
    return compact(array)


class Model:
    """A compiled graph, which `run` calls as ONNX Runtime's sessions do. Several threads may run it at once."""

    def __init__(
        self,
        source: Callable[[Values, Shapes], Description] | Executable,
        target: Any = None,
        mode: Math = Math.DEFAULT,
        verbose: bool = False,
        cached: CachedModel | None = None,
        replaced: Shapes | None = None,
    ) -> None:
        """`source` defines the graph, given the values of some inputs. It is called again to tune."""
        self._source, self._target, self._mode, self._verbose, self._cached = source, target, mode, verbose, cached
        #: Defaults are compiled in as constants, so each way of replacing some is a model of its own.
        self._replaced, self._twins = replaced or {}, dict[Any, Model]()
        self._optional: list[Port] | None = [] if isinstance(source, Executable) else None
        #: The inputs that carry shapes, the code for each set of their values, and the set that was last run.
        self._special: list[str] = []
        self._variants: dict[tuple[bytes, ...], Executable] = {}
        self._last: Values = {}
        self._lock = threading.Lock()
        if ready := source if isinstance(source, Executable) else cached and cached.load():
            self._inputs, self._outputs = list(ready.inputs), [port.name for port in ready.outputs]
            self._variants[()] = ready
        elif isinstance(builder := self._builder({}), list):
            self._special = builder
        else:
            self._build(builder, {})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_target": self._target and str(self._target)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _builder(self, values: Values) -> Builder | list[str]:
        """The graph for these values, or the names of further inputs whose values it needs."""
        from treadle.model.building import Builder

        if isinstance(self._source, Executable):
            raise ArgumentError("a saved model has no definition to tune; load its ONNX file, tune, and save again")
        self._inputs, self._outputs, graph, needs, self._optional = self._source(values, self._replaced)
        return needs if graph is None else Builder(graph, self._target, self._mode)

    def _specialised(self, values: Values, feeds: Values) -> Executable:
        while isinstance(builder := self._builder(values), list):
            self._special = [*values, *builder]
            values = {name: feeds[name].copy() for name in self._special}
        return self._build(builder, values)

    def _build(self, builder: Builder, values: Values, winners: Sequence[Winner | None] | None = None) -> Executable:
        # Before they are read, so that a later change is a miss.
        digests = winner_digests(path.name for path in builder.winner_paths())
        with metered(self._verbose) as meter:
            executable = builder.executable(builder.entries(winners, meter))
        newest = list(self._variants.items())[1 - MAX_VARIANTS :]
        self._variants, self._last = {**dict(newest), _key(values): executable}, values
        if self._cached is not None and not values:
            self._cached.store(executable, digests)
        return executable

    def _executable(self, feeds: Values) -> Executable:
        if not self._special:
            return self._variants[()]
        with self._lock:
            if not all(name in feeds for name in self._special):
                raise ArgumentError(
                    f"the model's shapes depend on the values of {self._special}; "
                    "run it once first, or make those inputs constants of the model"
                )
            values = {name: feeds[name].copy() for name in self._special}
            if (executable := self._variants.get(_key(values))) is None:
                return self._specialised(values, feeds)
            self._last = values
            return executable

    def _taking(self, given: Any) -> Model:
        """The model that has just these inputs, if they differ from this one's only by some that have defaults."""
        if not isinstance(given, Mapping) or len(given) <= len(self._inputs):
            return self
        optional = [port.name for port in self.get_overridable_initializers() if port.name in given]
        if given.keys() != {*optional, *(port.name for port in self._inputs)}:
            return self
        replaced = {name: tuple(np.shape(given[name])) for name in optional}
        with self._lock:
            if (key := tuple(replaced.items())) not in self._twins:
                twin = Model(self._source, self._target, self._mode, self._verbose, None, replaced)
                self._twins = {**dict(list(self._twins.items())[1 - MAX_VARIANTS :]), key: twin}
            return self._twins[key]

    def _feeds(self, given: Any) -> dict[str, np.ndarray]:
        if not isinstance(given, Mapping):
            raise ArgumentTypeError(f"the feeds are a dictionary of arrays by name, got {type(given).__name__}")
        if given.keys() != {port.name for port in self._inputs}:
            raise ArgumentError(f"the model's inputs are {[port.name for port in self._inputs]}, got {list(given)}")
        return {port.name: _checked(port, given[port.name]) for port in self._inputs}

    def _places(self, names: Any) -> list[int]:
        if names is None:
            return []
        if not isinstance(names, str):
            with contextlib.suppress(TypeError, ValueError):
                return list(map(self._outputs.index, names))
        raise ArgumentError(f"give None or a list of the outputs {self._outputs}, got {names!r}")

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        """The named outputs, or with None all of them, as new NumPy arrays."""
        if (taker := self._taking(input_feed)) is not self:
            return taker.run(output_names, input_feed)
        places, feeds = self._places(output_names), self._feeds(input_feed)
        executable = self._executable(feeds)
        results = [aligned_empty(port.shape, port.dtype) for port in executable.outputs]
        executable.chain(*(feeds[port.name] for port in executable.inputs), *results)
        return [results[at] for at in places] if places else results

    def get_inputs(self) -> list[Port]:
        """The name, dtype and shape of each."""
        return list(self._inputs)

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that have a default value, which `run` may be given too."""
        if self._optional is None:
            assert callable(self._source)
            self._optional = self._source({}, {}).optional
        return list(self._optional)

    def get_outputs(self) -> list[Port]:
        return list(self._executable(self._last).outputs)

    def profile(self, input_feed: Mapping[str, Any] | None = None, seconds: float = 0.5) -> Profile:
        """The time of each kernel inside whole runs, on these inputs or else on random floats and zero integers."""
        if (taker := self._taking(input_feed)) is not self:
            return taker.profile(input_feed, seconds)
        feeds = None if input_feed is None else self._feeds(input_feed)
        return profile_of(self._executable(feeds or self._last), feeds, seconds)

    def tune(
        self, seconds: float = 60.0, *, seed: int | None = None, verbose: bool = True, cluster: Any = None
    ) -> Model:
        """Search for faster kernels, giving most time to those that take most. Later loads use the winners too.

        Ctrl-C ends the search and keeps the best so far. `cluster` is the address of a Ray cluster. Returns the model.
        """
        from treadle.model.tuning import tune_kernels
        from treadle.tuning.loop import Budget

        budget = Budget(seconds or 0)
        self._executable(values := self._last)
        builder: Any = self._builder(values)
        self._build(builder, values, tune_kernels(builder, budget, seed, verbose, cluster))
        return self

    def _whole(self) -> Executable:
        if self._special:
            raise ArgumentError(
                f"the model's shapes depend on the values of {self._special}, so it has no one form to write; "
                "make those inputs constants of the model"
            )
        return self._variants[()]

    def save(self, path: AnyPath) -> None:
        """Write the code and the packed weights to one file, which `treadle.load` reads without compiling."""
        write_model(as_path(path), self._whole())

    def export_c(self, folder: AnyPath, name: str = "model", *, prefix: str = "", scalar: bool = False) -> CExport:
        """Write `name.c`, `name.h` and `name.weights` into `folder`. The options are those of `treadle.export_c`."""
        from treadle.model.export import export_model

        return export_model(self._whole(), as_path(folder), name, prefix, scalar)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in self._inputs)
        return f"<Model ({inputs}) -> ({', '.join(self._outputs)})>"


def _described(graph: Graph, values: Values, replaced: Shapes) -> Description:
    inputs = [Port(name, tensor.dtype, tuple(map(int, tensor.shape))) for name, tensor in graph.inputs.items()]  # type: ignore[arg-type]
    return Description(inputs, graph.output_names, graph, [], [])


def model_of(graph: Graph, target: Any = None, mode: Math = Math.DEFAULT) -> Model:
    return Model(functools.partial(_described, graph), target, mode)
