"""Draws a search: its tuning curve, and the winner on the machine's roofline."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.errors import ArgumentError, TreadleError


def new_figure(path: Any) -> Any:
    """An empty figure. Making it before the search finds a missing package or a bad path early."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise TreadleError("plotting needs Matplotlib; install Treadle with its `plot` extra") from None
    figure, file = Figure(figsize=(11, 4.2), layout="constrained"), Path(path)
    if file.suffix[1:].lower() not in figure.canvas.get_supported_filetypes() or not file.parent.is_dir():
        raise ArgumentError(f"cannot draw to {path}; name a .png, .svg or .pdf file in a folder that exists")
    return figure


def draw(
    figure: Any, trials: Sequence[Any], best: float, operations: float, traffic: float, peak: float, bandwidth: float
) -> None:
    """`traffic` is the bytes of the arguments; `peak` and `bandwidth` are the machine's, per second."""
    curve, roofline = figure.subplots(1, 2)
    operations = max(operations, 1)
    times, rates = np.array([(t.at, operations / t.seconds / 1e9) for t in trials if t.seconds]).reshape(-1, 2).T
    curve.plot(times, rates, ".", color="0.6", label="trial")
    curve.step(times, np.maximum.accumulate(rates), where="post", label="best so far")
    curve.set(title="Tuning curve", xlabel="seconds", ylabel="GFLOP/s", ylim=(0, None))
    curve.legend(loc="lower right")
    intensity, ridge = operations / traffic, peak / bandwidth
    span = np.geomspace(min(intensity, ridge) / 10, max(intensity, ridge) * 10, 200)
    limits = f"{peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s from memory"
    roofline.loglog(span, np.minimum(peak, span * bandwidth) / 1e9, color="0.3", label=limits)
    roofline.plot(intensity, operations / best / 1e9, "o", label=f"tuned kernel, {operations / best / 1e9:.1f} GFLOP/s")
    roofline.set(title="Roofline", xlabel="operations per byte of the arguments", ylabel="GFLOP/s")
    roofline.legend(loc="lower right")
