"""The shapes of a model's inputs, from what it declares and what the user gives."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.errors import ArgumentError
from treadle.graph.graph import TYPICAL_SIZE
from treadle.onnx.files import kind_of
from treadle.runtime.plan import Port

#: Names that exporters give to every open dimension alike.
_NO_NAMES = ("", "?", "-1", "None", "none")
#: What to plan for where no hint says more: for the sides of an image, and for the first axis of several.
TYPICAL_SIDE, TYPICAL_BATCH = 224, 1


def declared_port(value: Any) -> Port:
    """With no extents if it declares no shape."""
    if not value.type.HasField("tensor_type"):
        raise ArgumentError(f"only tensors are supported as inputs and outputs, and {value.name!r} is none")
    own = value.type.tensor_type
    dims = (d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in own.shape.dim)
    return Port(value.name, kind_of(own.elem_type), tuple(None if d in _NO_NAMES else d for d in dims))


def _extents(option: str, name: str, given: Any) -> list[int]:
    try:
        extents = list(map(operator.index, given))
    except TypeError:
        extents = [-1]
    if min(extents, default=0) < 0:
        raise ArgumentError(
            f"{option} gives an input its extents, and a dimension one size; got {given!r} for {name!r}"
        )
    return extents


def filled(ports: Sequence[Port], given: Mapping[str, Any], option: str, unranked: Sequence[str] = ()) -> list[Port]:
    """The ports, with the extents that `given` has by the name of an input or of a dimension."""
    shapes = {port.name: port.shape for port in ports}
    symbols = dict.fromkeys(d for own in shapes.values() for d in own if isinstance(d, str))
    sizes: dict[str, int] = {}
    for name, value in given.items():
        if name in shapes:
            extents = _extents(option, name, value)
            wanted = extents if name in unranked else shapes[name]
            pairs = [(sizes.setdefault(d, n) if d in symbols else d, n) for d, n in zip(wanted, extents)]
            if len(wanted) != len(extents) or any(d not in (None, n) for d, n in pairs):
                known = ", ".join(f"{d}={sizes[d]}" if d in sizes else "?" if d is None else str(d) for d in wanted)
                raise ArgumentError(f"the input {name!r} has the shape ({known}), so it cannot be {tuple(extents)}")
            shapes[name] = tuple(extents)
        elif name not in symbols:
            raise ArgumentError(f"{option} names {name!r}, but the inputs and dimensions are {[*shapes, *symbols]}")
        elif sizes.setdefault(name, *_extents(option, name, [value])) != value:
            raise ArgumentError(f"{option} gives {name!r} both the size {sizes[name]} and {value}")
    return [port._replace(shape=tuple(sizes.get(d, d) for d in shapes[port.name])) for port in ports]


def input_ports(
    declared: Sequence[Any], shapes: Mapping[str, Any], hints: Mapping[str, Any]
) -> tuple[list[Port], list[Port]]:
    """The inputs, and the same with every extent at its typical size."""
    ports = list(map(declared_port, declared))
    unranked = [value.name for value in declared if not value.type.tensor_type.HasField("shape")]
    if missing := [name for name in unranked if name not in shapes and name not in hints]:
        raise ArgumentError(
            f"the model does not say how many axes {missing[0]!r} has; "
            f'give hints={{"{missing[0]}": (...)}} or shapes=, or --shape {missing[0]}=...'
        )
    hinted = filled(ports, hints, "hints", unranked)
    ports = [
        port._replace(shape=(None,) * len(own.shape)) if port.name in unranked else port
        for port, own in zip(ports, hinted)
    ]
    ports, typical = filled(ports, shapes, "shapes", unranked), dict[Any, int]()

    def guess(port: Port, hint: Sequence[Any], axis: int) -> int:
        if isinstance(extent := port.shape[axis], int):
            return extent
        is_image = len(port.shape) == 4 and axis > 0 and sum(not isinstance(n, int) for n in port.shape[1:]) > 1
        usual = TYPICAL_SIDE if is_image else TYPICAL_BATCH if axis == 0 and len(port.shape) > 1 else TYPICAL_SIZE
        return typical.setdefault(
            extent or (port.name, axis), max(hint[axis], 1) if isinstance(hint[axis], int) else usual
        )

    guessed = {
        port.name: [guess(port, own.shape, axis) for axis in range(len(port.shape))]
        for port, own in sorted(zip(ports, hinted), key=lambda pair: -len(pair[0].shape))
    }
    return ports, [port._replace(shape=tuple(guessed[port.name])) for port in ports]
