"""`load`: from a file to a model."""

from __future__ import annotations

import copy
import functools
import importlib.util
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from treadle.errors import ArgumentTypeError, TreadleError
from treadle.model.cache import CachedModel
from treadle.model.description import Description, Stepping, Variant
from treadle.model.model import Model
from treadle.model.state import State
from treadle.onnx.locations import data_file
from treadle.runtime.files import as_path
from treadle.runtime.native import get_num_threads
from treadle.target.math_mode import Math
from treadle.target.target import resolve


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise TreadleError("reading ONNX needs the onnx package; install Treadle with its extra `onnx`")


def supported_operators() -> list[str]:
    _require_onnx()
    from treadle.onnx.expansions import EXPANDED
    from treadle.onnx.operators import OPERATORS

    return sorted({*OPERATORS, *EXPANDED})


def _plain(size: object) -> object:
    return size.tolist() if isinstance(size, np.generic | np.ndarray) else repr(size)


def _sizes(option: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ArgumentTypeError(f'{option} is a dictionary such as {{"input": (1, 3, 224, 224)}}, got {given!r}')
    return copy.deepcopy(dict(given or {}))


def _described(source: Any, sizes: list[dict[str, Any]], cached: CachedModel | None, variant: Variant) -> Description:
    from treadle.onnx.files import ModelFile  # a model from the cache does not pay for loading these
    from treadle.onnx.importer import imported

    return imported(
        ModelFile(source, cached.require_unchanged if cached else lambda _: None), sizes[0], sizes[1], variant
    )


def load(
    path: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    hints: Mapping[str, Any] | None = None,
    target: Any = None,
    strict: bool = False,
    fast_math: bool = False,
    verbose: bool = False,
) -> Model:
    """Compile an ONNX model, given as a file, its bytes or a `ModelProto`. Open dimensions stay open.

    `shapes` fixes some: it gives the shape of an input by its name, or the size of a dimension by that one's name.
    `hints` gives typical sizes in the same way. `strict` and `fast_math` are those of `compile`, and `verbose` shows
    progress.
    """
    sizes = [_sizes("shapes", shapes), _sizes("hints", hints)]
    return _model(path, sizes, target, Math.of(strict, fast_math), verbose)


def load_state(path: Any, stepping: Stepping, verbose: bool = False) -> State:
    """As `load(path).stateful()`, without compiling the model that has no state."""
    return State(_model(path, [{}, {}], None, Math.DEFAULT, verbose, stepping))


def _model(
    path: Any, sizes: list[dict[str, Any]], target: Any, mode: Math, verbose: bool, stepping: Stepping | None = None
) -> Model:
    _require_onnx()
    target, cached = resolve(target), None
    if type(path).__name__ == "ModelProto":
        path = copy.deepcopy(path)  # it is read again to tune or to specialise, and the caller's may change
    else:
        path = bytes(path) if isinstance(path, bytes | bytearray | memoryview) else as_path(path).absolute()
        listed = json.dumps(
            [{str(name): size for name, size in own.items()} for own in sizes], sort_keys=True, default=_plain
        )
        cached = CachedModel(path, (listed, str(target), target.machine, get_num_threads(), mode, stepping), data_file)
    return Model(functools.partial(_described, path, sizes, cached), target, mode, verbose, cached, None, stepping)
