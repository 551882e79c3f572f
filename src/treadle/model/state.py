"""A model that keeps some of its outputs from one step to the next."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.errors import ArgumentError
from treadle.runtime.files import AnyPath
from treadle.runtime.plan import Port
from treadle.runtime.runner import NoRoom

if TYPE_CHECKING:
    from treadle.codegen.c import CExport
    from treadle.model.model import Model
    from treadle.model.profile import Profile

#: The positions that a cache has room for at first. That doubles whenever a step needs more.
FIRST_ROOM = 64


class _Kept(NamedTuple):
    input: str
    output: str
    #: Each extent is a number, or the name of another input and its axis.
    first_shape: Sequence[Any]
    #: A `graph.state.Growth`, if it is updated in place.
    growth: Sequence[Any] | None


class State:
    """What `Model.stateful` returns. Steps from several threads take turns."""

    def __init__(self, model: Model) -> None:
        """`model` is defined with a `Stepping`."""
        self._model, self._lock = model, threading.Lock()
        self._kept = [_Kept(*own) for own in model.about["kept"]]
        self._grown = {own.input: own.growth for own in self._kept if own.growth}
        #: The output that comes back as each input.
        self._sources = {own.input: own.output for own in self._kept if not own.growth}
        self._sources.update((before, after) for _, before, after in self._grown.values())
        self._inputs = [port for port in model.get_inputs() if port.name not in {*self._grown, *self._sources}]
        self._outputs = [port for port in model.get_outputs() if port.name not in self._sources.values()]
        self._arrays: dict[str, np.ndarray] = {}

    def get_inputs(self) -> list[Port]:
        """Those that a step takes."""
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)

    def reset(self) -> None:
        """Start again, with empty caches and zeros."""
        with self._lock:
            self._arrays = {}

    def _first(self, feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        for port in (port for port in self._inputs if np.ndim(feeds[port.name]) != len(port.shape)):
            raise ArgumentError(f"the input {port.name!r} must have the shape {port.shape}")
        arrays, ports = {}, {port.name: port for port in self._model.get_inputs()}
        for name, _, first_shape, growth in self._kept:
            shape = [n if isinstance(n, int) else np.shape(feeds[n[0]])[n[1]] for n in first_shape]
            if growth:
                shape[growth[0]], arrays[growth[1]] = FIRST_ROOM, np.zeros((0, 0), "uint8")
            arrays[name] = np.zeros(shape, ports[name].dtype)
        return arrays

    def _double(self, arrays: dict[str, np.ndarray]) -> None:
        for name, (axis, length, _) in self._grown.items():
            old, filled = arrays[name], (*[slice(None)] * axis, slice(len(arrays[length])))
            arrays[name] = np.zeros([n * (1 + (at == axis)) for at, n in enumerate(old.shape)], old.dtype)
            arrays[name][filled] = old[filled]

    def _checked(self, feeds: Any) -> Mapping[str, Any]:
        if not isinstance(feeds, Mapping) or feeds.keys() != {port.name for port in self._inputs}:
            given = list(feeds) if isinstance(feeds, Mapping) else type(feeds).__name__
            raise ArgumentError(f"a step takes the inputs {[port.name for port in self._inputs]}, got {given}")
        return feeds

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        """One step: the named outputs, or with None all that the state does not keep."""
        feeds, own = self._checked(input_feed), [port.name for port in self._outputs]
        names = own if output_names is None else output_names
        if not isinstance(names, list | tuple) or any(name not in own for name in names):
            raise ArgumentError(f"give None or a list of the outputs {own}, got {output_names!r}")
        with self._lock:
            arrays, names = dict(self._arrays or self._first(feeds)), names or own
            while True:
                try:
                    results = self._model.run([*names, *self._sources.values()], {**feeds, **arrays})
                    break
                except NoRoom:
                    self._double(arrays)
            self._arrays = arrays | dict(zip(self._sources, results[len(names) :]))
        return results[: len(names)]

    def profile(self, input_feed: Mapping[str, Any], seconds: float = 0.5) -> Profile:
        """The time of each kernel in such a step. The state stays as it is."""
        with self._lock:
            arrays = dict(self._arrays or self._first(self._checked(input_feed)))
            while True:
                try:
                    return self._model.profile({**input_feed, **arrays}, seconds)
                except NoRoom:
                    self._double(arrays)

    def export_c(self, folder: AnyPath, name: str = "model", *, prefix: str = "", scalar: bool = False) -> CExport:
        """As `Model.export_c`. The C function does one step, on caches that its caller holds."""
        return self._model.export_c(folder, name, prefix=prefix, scalar=scalar)

    def __repr__(self) -> str:
        return f"<State ({', '.join(map(str, self._inputs))}) -> ({', '.join(port.name for port in self._outputs)})>"
