"""The shapes of a model's inputs, from what it declares and what the user gives."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from treadle.errors import ArgumentError
from treadle.onnx.files import dtype_of
from treadle.runtime.chain import Port


def _extents(name: str, given: Any) -> list[int]:
    try:
        extents = list(map(operator.index, given))
    except TypeError:
        extents = [-1]
    if min(extents, default=0) < 0:
        raise ArgumentError(f"shapes gives an input its extents, and a dimension one size; got {given!r} for {name!r}")
    return extents


def input_ports(declared: list[Any], shapes: Mapping[str, Any]) -> list[Port]:
    """The inputs, with every extent known."""
    if others := [value.name for value in declared if not value.type.HasField("tensor_type")]:
        raise ArgumentError(f"only tensors are supported as inputs, and {others[0]!r} is none")
    types = {value.name: value.type.tensor_type for value in declared}
    dims = {
        name: [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in own.shape.dim]
        for name, own in types.items()
    }
    symbols = dict.fromkeys(d for own in dims.values() for d in own if d and isinstance(d, str))
    sizes: dict[str, int] = {}
    for name, given in shapes.items():
        if name in types:
            extents = _extents(name, given)
            wanted = dims[name] if types[name].HasField("shape") else extents
            pairs = [(sizes.setdefault(d, n) if d in symbols else d, n) for d, n in zip(wanted, extents)]
            if len(wanted) != len(extents) or any(d not in ("", n) for d, n in pairs):
                known = ", ".join(f"{d}={sizes[d]}" if d in sizes else str(d) if d != "" else "?" for d in wanted)
                raise ArgumentError(f"the input {name!r} has the shape ({known}), so it cannot be {tuple(extents)}")
            dims[name] = extents
        elif name not in symbols:
            raise ArgumentError(f"shapes names {name!r}, but the inputs and dimensions are {[*types, *symbols]}")
        elif sizes.setdefault(name, *_extents(name, [given])) != given:
            raise ArgumentError(f"shapes gives {name!r} both the size {sizes[name]} and {given}")
    missing, open_inputs = {}, []
    for name, own in dims.items():
        if is_unranked := not types[name].HasField("shape") and name not in shapes:
            missing[f"the shape of {name!r}"] = f'"{name}": (...)'
        for at, d in enumerate(own):
            if d == "":
                missing[f"axis {at} of {name!r}"] = f'"{name}": (...)'
            elif isinstance(d, str) and d not in sizes:
                missing[f"the dimension {d!r}"] = f'"{d}": ...'
        if is_unranked or any(isinstance(sizes.get(d, d), str) for d in own):
            open_inputs.append(name)
    if missing:
        asked = ", ".join(dict.fromkeys(missing.values()))
        options = " ".join(f"--shape {name}=..." for name in open_inputs)
        raise ArgumentError(f"the model leaves open {', '.join(missing)}; give shapes={{{asked}}}, or {options}")
    return [Port(n, dtype_of(types[n].elem_type), tuple(sizes.get(d, d) for d in own)) for n, own in dims.items()]
