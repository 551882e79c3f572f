"""What `treadle.onnx.load` returns."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.kernel.kernel import compact
from treadle.model.cache import CachedModel, winner_digests
from treadle.model.description import Description, Shapes, Stepping, Values, Variant
from treadle.model.entropy import Draws
from treadle.model.executable import Executable
from treadle.model.profile import Profile, profile_of, sample_feeds, typical_ports
from treadle.model.saved import write_model
from treadle.model.state import State
from treadle.runtime.files import AnyPath, as_path
from treadle.runtime.native import Team
from treadle.runtime.ndarray import as_numpy
from treadle.runtime.plan import Port
from treadle.runtime.runner import WrongGuess
from treadle.runtime.threads import rare_collections
from treadle.target.math_mode import Math
from treadle.tuning.progress import metered

if TYPE_CHECKING:
    from treadle.codegen.c import CExport
    from treadle.graph.graph import Graph
    from treadle.model.building import Builder
    from treadle.tuning.winners import Winner

#: How many variants stay compiled: for values of the inputs that carry axes, and for calls that break a guess.
MAX_VARIANTS = 8


def _key(values: Values) -> tuple[Any, ...]:
    return tuple((value.shape, value.tobytes()) for value in values.values())


def _from_list(port: Port, value: Any) -> np.ndarray:
    """Python's numbers have no width, so they take the input's type if that holds them."""
    try:
        given, array = np.array(value), np.array(value, port.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentTypeError(f"the input {port.name!r} must be an array of {port.dtype}: {error}") from None
    if given.dtype.kind not in "biuf" or ("float" not in port.dtype and not np.array_equal(given, array)):
        raise ArgumentTypeError(f"the input {port.name!r} must be {port.dtype}, which cannot hold these values")
    return array


def _checked(port: Port, value: Any) -> np.ndarray:
    if type(value) in (list, tuple, int, float, bool):
        return _from_list(port, value)
    try:
        array = value if type(value) is np.ndarray else as_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentTypeError(f"the input {port.name!r} must be a NumPy array or a DLPack tensor: {error}") from None
    if array.dtype is not (dtype := np.dtype(port.dtype)):
        if array.dtype != dtype:
            raise ArgumentTypeError(f"the input {port.name!r} must be {port.dtype}, got {array.dtype}; use .astype")
        array = array.view(dtype)
    return compact(array)


class Model:
    """A compiled graph, which `run` calls as ONNX Runtime's sessions do. Several threads may run it at once."""

    def __init__(
        self,
        source: Callable[[Variant], Description] | Executable,
        target: Any = None,
        mode: Math = Math.DEFAULT,
        verbose: bool = False,
        cached: CachedModel | None = None,
        replaced: Shapes | None = None,
        stepping: Stepping | None = None,
    ) -> None:
        """`source` defines the graph. It is called again to tune, and for each further variant."""
        self._source, self._target, self._mode, self._verbose, self._cached = source, target, mode, verbose, cached
        #: Defaults are compiled in as constants, so each way of replacing some is a model of its own.
        self._replaced, self._twins = replaced or {}, dict[Any, Model]()
        self._stepping, self._steppers = stepping, dict[Stepping, Model]()
        #: The inputs whose values must be known, the code for each set of their values, and the set that was last run.
        self._special: list[str] = []
        self._variants: dict[tuple[Any, ...], Executable] = {}
        self._last: Values = {}
        #: The code for calls that broke a guess, each with the key of its values.
        self._fallbacks: list[tuple[tuple[Any, ...], Executable]] = []
        self._lock, self._draws = threading.Lock(), Draws()
        #: The threads to run on, or 0 for the process's count.
        self.threads: int | Team = 0
        self._optional: Sequence[Port] = ()
        self.about: Mapping[str, Any] = {}
        if ready := source if isinstance(source, Executable) else cached and cached.load():
            self._inputs, self._outputs, self._variants[()] = list(ready.plan.inputs), list(ready.plan.outputs), ready
            if cached is not None:
                self._optional = [Port(name, dtype, tuple(shape)) for name, dtype, shape in cached.facts["optional"]]
                self.about = cached.facts["about"]
        elif isinstance(builder := self._builder({}), list):
            self._special = builder
        else:
            self._build(builder, {})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_target": self._target and str(self._target)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _builder(self, values: Values, seen: Shapes | None = None) -> Builder | list[str]:
        """The graph for these values, or the names of further inputs whose values it needs."""
        from treadle.model.building import Builder
        from treadle.model.stepping import stepped

        if isinstance(self._source, Executable):
            raise ArgumentError("a saved model has no definition to tune; load its ONNX file, tune, and save again")
        with rare_collections():
            own = self._source(Variant(values, self._replaced, seen))
            own = own if self._stepping is None else stepped(own, self._stepping)
            self._inputs, self._outputs, graph, needs, self._optional, self.about = own
            return list(needs) if graph is None else Builder(graph, own.inputs, own.outputs, self._target, self._mode)

    def _specialised(self, values: Values, feeds: Values) -> Executable:
        while isinstance(builder := self._builder(values), list):
            self._special = [*values, *builder]
            values = {name: feeds[name].copy() for name in self._special}
        return self._build(builder, values)

    def _compiled(self, builder: Builder, winners: Sequence[Winner | None] | None = None) -> Executable:
        with metered(self._verbose) as meter:
            return builder.executable(builder.entries(winners, meter), self._cached is not None)

    def _build(self, builder: Builder, values: Values, winners: Sequence[Winner | None] | None = None) -> Executable:
        # Before they are read, so that a later change is a miss.
        digests = winner_digests(path.name for path in builder.winner_paths())
        executable, newest = self._compiled(builder, winners), list(self._variants.items())[1 - MAX_VARIANTS :]
        self._variants, self._last = {**dict(newest), _key(values): executable}, values
        if self._cached is not None and not values:
            self._cached.store(executable, digests, {"optional": self._optional, "about": self.about})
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

    def _results(self, executable: Executable, feeds: Values) -> list[np.ndarray]:
        plan = executable.plan
        entropy = self._draws.next() if plan.entropy else {}
        return executable.runner([feeds[port.name] for port in plan.inputs], entropy, self.threads)

    def _after_wrong_guess(self, error: WrongGuess, feeds: Values) -> tuple[Executable, list[np.ndarray]]:
        if isinstance(self._source, Executable):
            raise ArgumentError(f"{error}. A saved model cannot compile for that; load its ONNX file") from None
        key = _key(values := {name: feeds[name].copy() for name in self._special})
        with self._lock:
            for executable in (own for other, own in self._fallbacks if other == key):
                with contextlib.suppress(WrongGuess):
                    return executable, self._results(executable, feeds)
            builder: Any = self._builder(values, {name: array.shape for name, array in feeds.items()})
            self._fallbacks = [*self._fallbacks[1 - MAX_VARIANTS :], (key, executable := self._compiled(builder))]
        return executable, self._results(executable, feeds)

    def _ran(self, feeds: Values) -> tuple[Executable, list[np.ndarray]]:
        try:
            return (executable := self._executable(feeds)), self._results(executable, feeds)
        except WrongGuess as error:
            wrong = error
        return self._after_wrong_guess(wrong, feeds)

    def _taking(self, given: Any) -> Model:
        """The model that has just these inputs, if they differ from this one's only by some that have defaults."""
        if not isinstance(given, Mapping) or len(given) <= len(self._inputs):
            return self
        optional = [port.name for port in self._optional if port.name in given]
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
        outputs = [port.name for port in self._outputs]
        if not isinstance(names, str):
            with contextlib.suppress(TypeError, ValueError):
                return list(map(outputs.index, names))
        raise ArgumentError(f"give None or a list of the outputs {outputs}, got {names!r}")

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        """The named outputs, or with None all of them, as new NumPy arrays."""
        if (taker := self._taking(input_feed)) is not self:
            return taker.run(output_names, input_feed)
        places, feeds = self._places(output_names), self._feeds(input_feed)
        results = self._ran(feeds)[1]
        return [results[at] for at in places] if places else results

    def run_in_order(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """All the outputs, for a front end whose arrays are compact and have the dtypes of the inputs."""
        return self._ran({port.name: array for port, array in zip(self._inputs, arrays, strict=True)})[1]

    def kernel_labels(self) -> list[str]:
        return [call.label for call in self._executable(self._last).plan.calls]

    def stateful(self, pairs: Mapping[str, str] | None = None) -> State:
        """A new state, in which each input `past_key_values.*` is the last step's output `present.*`.

        `pairs` gives further inputs their outputs. The first state is compiled, and later ones share its code.
        """
        if not isinstance(pairs, Mapping | None) or not all(
            isinstance(n, str) for own in (pairs or {}).items() for n in own
        ):
            raise ArgumentTypeError(f'pairs is a dictionary such as {{"h_in": "h_out"}}, got {pairs!r}')
        if isinstance(self._source, Executable):
            raise ArgumentError("a saved model has no definition to compile a state from; load its ONNX file")
        with self._lock:
            if (key := Stepping(tuple((pairs or {}).items()))) not in self._steppers:
                cached = self._cached and self._cached.under(key)
                self._steppers[key] = Model(self._source, self._target, self._mode, self._verbose, cached, None, key)
            self._steppers[key].threads = self.threads
            return State(self._steppers[key])

    def get_inputs(self) -> list[Port]:
        """The name, dtype and shape of each."""
        return list(self._inputs)

    def get_overridable_initializers(self) -> list[Port]:
        """The inputs that have a default value, which `run` may be given too."""
        return list(self._optional)

    def get_outputs(self) -> list[Port]:
        return list(self._executable(self._last).plan.outputs if self._variants else self._outputs)

    def profile(self, input_feed: Mapping[str, Any] | None = None, seconds: float = 0.5) -> Profile:
        """The time of each kernel inside whole runs, on these inputs or else on random floats and zero integers."""
        if (taker := self._taking(input_feed)) is not self:
            return taker.profile(input_feed, seconds)
        if input_feed is None:
            return profile_of(self._executable(self._last), None, seconds)
        return profile_of(self._ran(feeds := self._feeds(input_feed))[0], feeds, seconds)

    def sample_feeds(self) -> dict[str, np.ndarray]:
        """Random floats and zero integers, with each open extent at its typical size."""
        return {**sample_feeds(typical_ports(self._executable(self._last).plan)), **self._last}

    def tune(
        self,
        seconds: float = 60.0,
        *,
        feeds: Mapping[str, Any] | None = None,
        seed: int | None = None,
        verbose: bool = True,
        cluster: Any = None,
    ) -> Model:
        """Try other layouts and groups, then search for faster kernels. Later loads use the winners too.

        `feeds` are inputs to time it on, where random ones would not do.
        Ctrl-C ends the search and keeps the best so far. `cluster` is the address of a Ray cluster. Returns the model.
        """
        from treadle.model.tuning import tune_model
        from treadle.tuning.loop import Budget

        budget = Budget(seconds or 0)
        given = None if feeds is None else self._feeds(feeds)
        self._executable(given or self._last)
        values = self._last
        builder: Any = self._builder(values)
        builder, winners = tune_model(builder, given, budget, seed, verbose, cluster)
        self._build(builder, values, winners)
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
        return f"<Model ({', '.join(map(str, self._inputs))}) -> ({', '.join(port.name for port in self._outputs)})>"


def described(graph: Graph, variant: Variant) -> Description:
    def port(name: str, tensor: Any) -> Port:
        return Port(name, tensor.dtype, tuple(getattr(n, "value", getattr(n, "name", None)) for n in tensor.shape))

    inputs = [port(*own) for own in graph.inputs.items()]
    return Description(inputs, list(map(port, graph.output_names, graph.outputs)), graph)


def model_of(graph: Graph, target: Any = None, mode: Math = Math.DEFAULT) -> Model:
    return Model(functools.partial(described, graph), target, mode)
