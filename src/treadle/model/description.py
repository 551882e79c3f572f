"""What a model asks of a front end, and what it gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.runtime.plan import Port

if TYPE_CHECKING:
    from treadle.graph.graph import Graph

Values = Mapping[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]


class Stepping(NamedTuple):
    """How a model keeps a state."""

    #: Inputs and their outputs, beyond those whose names pair them.
    pairs: tuple[tuple[str, str], ...] = ()
    #: The outputs that are worked out for the last position only.
    last: tuple[str, ...] = ()


class Variant(NamedTuple):
    """What a model's graph is defined for."""

    #: The inputs whose values must be known.
    values: Values
    #: The inputs that have a default value and are fed another, with the shape of that.
    replaced: Shapes
    #: The shapes of a call that broke a guess. They are then the typical ones, and no broadcast is guessed at.
    seen: Shapes | None


class Description(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    #: None until the inputs in `needs` have values.
    graph: Graph | None
    needs: Sequence[str] = ()
    #: The inputs that have a default value.
    optional: Sequence[Port] = ()
    #: What the model says of itself.
    about: Mapping[str, Any] = {}
