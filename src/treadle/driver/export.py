"""From a schedule, a function or a module to C that stands alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.codegen.c import CExport, Style, emit_module
from treadle.codegen.cuda.export import export_module
from treadle.driver.build_module import Binds, functions_of, lowered_for
from treadle.lowering.options import Options


def exported(
    functions: Mapping[str, ir.PrimFunc],
    options: Options,
    style: Style,
    folder: Any,
    constants: Sequence[np.ndarray] = (),
) -> CExport:
    """As `export_c`, with data for the first few arguments of a single function."""
    assert options.machine is not None
    lowered = lowered_for(functions, options)
    fixed = {p.var: array for _, interface in lowered.values() for p, array in zip(interface.parameters, constants)}
    if options.gpu is None:
        export, _ = emit_module(lowered, options.machine, style, fixed)
    else:
        export = export_module(lowered, options.machine, options.gpu, style, fixed)
    if folder is not None:
        export.write(folder)
    return export


def export_c(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    *,
    folder: Any = None,
    name: str = "kernel",
    binds: Binds = None,
    check_bounds: bool = True,
    convention: str = "plain",
    runtime: str = "inline",
    prefix: str = "",
    scalar: bool = False,
) -> CExport:
    """A C source file and a header for what `build` takes. With `folder`, they are also written there.

    `name` names the files, and the function too unless `inputs` are modules. `convention` is "plain" (pointers
    and sizes) or "packed" (tagged values); the latter's types are "inline" in the header or in a "header" of
    their own, as `runtime` says. `prefix` starts every symbol. `scalar` gives ISO C99 with no vectors.
    For the target "cuda" the source is `name.cu`, whose functions take device pointers, sizes and a stream.
    """
    style, wanted = (
        Style(name, convention, runtime, prefix, scalar),
        Options(check_bounds=check_bounds, scalar=scalar, for_c=True),
    )
    return exported(*functions_of(inputs, args, target, name, binds, wanted, lone_name=name), style, folder)
