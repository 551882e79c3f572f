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
from treadle.model.model import Description, Model, Shapes, Values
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
    from treadle.onnx.operators import OPERATORS

    return sorted(OPERATORS)


def _plain(size: object) -> object:
    return size.tolist() if isinstance(size, np.generic | np.ndarray) else repr(size)


def _described(
    source: Any, sizes: dict[str, Any], cached: CachedModel | None, values: Values, replaced: Shapes
) -> Description:
    from treadle.onnx.files import ModelFile  # a model from the cache does not pay for loading these
    from treadle.onnx.importer import imported

    return imported(ModelFile(source, cached.require_unchanged if cached else lambda _: None), sizes, values, replaced)


def load(
    path: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    target: Any = None,
    strict: bool = False,
    fast_math: bool = False,
    verbose: bool = False,
) -> Model:
    """Compile an ONNX model, given as a file or a `ModelProto`.

    `shapes` gives the shape of an input by its name, or the size of a symbolic dimension by that one's name. Every
    dimension must be known. `strict` and `fast_math` are those of `compile`, and `verbose` shows progress.
    """
    _require_onnx()
    if not isinstance(shapes, Mapping | None):
        raise ArgumentTypeError(f'shapes is a dictionary such as {{"input": (1, 3, 224, 224)}}, got {shapes!r}')
    sizes, target, cached = copy.deepcopy(dict(shapes or {})), resolve(target), None
    mode = Math.of(strict, fast_math)
    if isinstance(path, bytes):
        raise ArgumentTypeError("expected a path or a ModelProto, got bytes; use onnx.load_model_from_string")
    if type(path).__name__ == "ModelProto":
        path = copy.deepcopy(path)  # it is read again to tune or to specialise, and the caller's may change
    else:
        path = as_path(path).absolute()
        listed = json.dumps({str(name): size for name, size in sizes.items()}, sort_keys=True, default=_plain)
        cached = CachedModel(path, (listed, str(target), target.machine, get_num_threads(), mode), data_file)
    return Model(functools.partial(_described, path, sizes, cached), target, mode, verbose, cached)
