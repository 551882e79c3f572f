"""The commands, for an ONNX file."""

from __future__ import annotations

import importlib.util
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from treadle.cli.arrays import Arrays, show_results
from treadle.cli.report import best_times, console, duration
from treadle.cli.workload import parse_sizes
from treadle.errors import ArgumentError
from treadle.model.model import Model
from treadle.reference.check import WrongResult

#: How far a result may be from ONNX Runtime's, as a share of the largest one, by the bytes of its floats.
TOLERANCES = {2: 2e-2, 4: 1e-3, 8: 1e-3}


def is_model(spec: str) -> bool:
    return spec.lower().endswith(".onnx")


def _shapes(sizes: Sequence[str], shapes: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = parse_sizes(sizes)
    for entry in shapes:
        name, _, extents = entry.rpartition("=")
        if not name or not re.fullmatch(r"(\d{1,18}([x×,]\d{1,18})*)?", extents := extents.replace(" ", "").lower()):
            raise ArgumentError(f"--shape gives an input its extents, as in input=1x3x224x224; got {entry!r}")
        found[name] = tuple(map(int, re.findall(r"\d+", extents)))
    return found


def load(
    spec: str,
    sizes: Sequence[str],
    shapes: Sequence[str],
    hints: Sequence[str],
    target: str,
    arrays: Arrays | None = None,
) -> Model:
    """`arrays` give the shapes of the inputs that they are for."""
    start, known = time.perf_counter(), {name: array.shape for name, array in (arrays or {}).items()}
    typical = parse_sizes(hints)
    model = treadle.onnx.load(spec, {**known, **_shapes(sizes, shapes)}, hints=typical, target=target, verbose=True)
    console.print(f"Loaded in {duration(time.perf_counter() - start)}: {model!r}")
    return model


def _peer(path: Path, feeds: dict[str, np.ndarray]) -> Any:
    """ONNX Runtime's session, if that is installed and can run the model."""
    if importlib.util.find_spec("onnxruntime") is None:
        console.print("The results are not checked, since ONNX Runtime is not installed.")
        return None
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = treadle.get_num_threads(), 4
    try:
        (session := onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])).run(None, feeds)
    except Exception as error:  # its errors share no narrower base
        console.print(f"ONNX Runtime cannot run this model: {error}")
        return None
    return session


def _require_agreement(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
    bound = TOLERANCES[theirs.itemsize] * largest if largest else 0
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=bound, equal_nan=True):
        raise WrongResult(f"the output {name!r} differs from ONNX Runtime's")


def report(model: Model, path: Path | None, explain: bool = False, arrays: Arrays | None = None) -> None:
    """Run on these inputs or else random ones, and show where the time goes. `path` is any ONNX file."""
    feeds = model.sample_feeds() if arrays is None else arrays
    profile = model.profile(feeds)
    for row in {row.kernel: row for row in profile.rows}.values() if explain else ():
        console.print(f"Kernel {row.kernel}, {row.label}\n{row.explanation}\n")
    console.print(repr(profile))
    if arrays is not None or path is None:
        show_results([port.name for port in model.get_outputs()], model.run(None, feeds))
    if path is not None and (peer := _peer(path, feeds)) is not None:
        for port, ours, theirs in zip(model.get_outputs(), model.run(None, feeds), peer.run(None, feeds)):
            _require_agreement(port.name, ours, theirs)
        own, other = best_times([lambda: model.run(None, feeds), lambda: peer.run(None, feeds)])
        console.print(f"The results match ONNX Runtime's. A run takes {duration(own)}: {other / own:.2f}× its speed.")
