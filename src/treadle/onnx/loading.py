"""`load`: from a file to a model."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Mapping
from typing import Any

from treadle.errors import TreadleError
from treadle.model.model import Model


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise TreadleError("reading ONNX needs the onnx package; install Treadle with its extra `onnx`")


def supported_operators() -> list[str]:
    from treadle.onnx.operators import OPERATORS

    return sorted(OPERATORS)


def load(
    path: Any,
    shapes: Mapping[str, Any] | None = None,
    *,
    target: Any = None,
    strict: bool = False,
    verbose: bool = False,
) -> Model:
    """Compile an ONNX model, given as a file or a `ModelProto`.

    `shapes` gives the shape of an input by its name, or the size of a symbolic dimension by that one's name. Every
    dimension must be known. `strict` forbids the rewrites that change rounding, and `verbose` shows progress.
    """
    _require_onnx()
    from treadle.onnx.importer import imported

    return Model(functools.partial(imported, path, dict(shapes or {})), target, strict, verbose)
