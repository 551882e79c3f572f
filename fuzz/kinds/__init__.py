"""The kinds of case. Each public module here that has a `draw` is one, and defines:

- `WEIGHT`: its share of a run.
- `BACKENDS`: a weight for each back end that it suits. With `"none"` or `"onnx"`, a case has only steps.
- `draw(rng, session)`: takes steps with `session.do`. They leave the thing to build in the variable `kernel`,
  `func`, `sch` or `s`, and may set `check_bounds` and a `target`. Or they leave `run`, a function of all the arrays.
  `tame` keeps float inputs small, `widens` lets narrow floats go unrounded, and `lowers_first` calls `lower` first.
- Optionally `program(rng, budget)`, to draw its own computations; `ALLOWED`, the exception types that count as
  refusals beside `TreadleError`; and `smaller(line)`, simpler versions of a step for the shrinker to try.
"""

import functools
import importlib
import pkgutil
from types import ModuleType


@functools.cache
def kinds() -> dict[str, ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(__path__)]
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "WEIGHT")}
