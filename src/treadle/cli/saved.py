"""`treadle run`, for a kernel or a model that `save` wrote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import treadle
from treadle.cli import models
from treadle.cli.arrays import Arrays, show_results
from treadle.cli.report import best_times, console, duration
from treadle.cli.workload import parse_sizes, require_sizes
from treadle.errors import ArgumentError
from treadle.ir.traverse import variables
from treadle.kernel.kernel import Kernel
from treadle.model.profile import sample_feeds
from treadle.runtime.plan import Port
from treadle.runtime.signature import result_shape


def is_saved(spec: str) -> bool:
    return spec.lower().endswith(".treadle") or (not spec.lower().endswith(".py") and Path(spec).is_file())


def _sample_inputs(kernel: Kernel, sizes: dict[str, int]) -> list[Any]:
    """Random inputs. `sizes` has the symbolic sizes and the scalars."""
    scalars = [parameter.var for parameter in kernel.inputs if parameter.shape is None]
    named = {*scalars, *variables(*(extent for parameter in kernel.inputs for extent in parameter.shape or ()))}
    require_sizes(sizes, sorted({var.name for var in named}), [])
    known = {var: (sizes[var.name], "") for var in named}
    ports = [Port(str(at), p.dtype, result_shape(p, known)) for at, p in enumerate(kernel.inputs)]
    return [
        sizes[p.name] if p.shape is None else array for p, array in zip(kernel.inputs, sample_feeds(ports).values())
    ]


def in_order(kernel: Kernel, arrays: Arrays) -> list[Any]:
    """The arrays have the inputs' names, or those that `np.savez(file, a, b)` gives by position."""
    names = [parameter.name for parameter in kernel.inputs]
    for keys in (names, [f"arr_{at}" for at in range(len(names))]):
        if sorted(keys) == sorted(arrays):
            return [arrays[key] for key in keys]
    raise ArgumentError(f"the kernel's inputs are {names}, and --inputs has {list(arrays)}")


def call(kernel: Kernel, inputs: Sequence[Any]) -> Callable[[], object]:
    """Show the results for these inputs, and give the call."""
    run = functools.partial(kernel, *inputs)
    results = run()
    show_results([parameter.name for parameter in kernel.outputs], results if type(results) is tuple else [results])
    return run


def run(path: str, sizes: Sequence[str], arrays: Arrays | None, explain: bool) -> None:
    loaded = treadle.load(path)
    console.print(f"Loaded {loaded!r}")
    if not isinstance(loaded, Kernel):
        require_sizes(parse_sizes(sizes), [], [])
        return models.report(loaded, None, explain, arrays)
    if explain:
        console.print(loaded.explain())
    inputs = _sample_inputs(loaded, parse_sizes(sizes)) if arrays is None else in_order(loaded, arrays)
    (seconds,) = best_times([call(loaded, inputs)])
    console.print(f"A call takes {duration(seconds)}.")
