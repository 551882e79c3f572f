"""One race: Treadle's definition, and the peers' ways to the same result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Case:
    name: str
    group: str
    #: Gives the tensors: inputs, then the result.
    define: Callable
    #: For each peer, a function of the inputs and the output array that gives the call to time, or several.
    peers: dict = field(default_factory=dict)
    #: For each further Treadle contender, a function that gives what `peers` has for a peer.
    variants: dict = field(default_factory=dict)
    #: The positions of the inputs that are constant for every contender.
    constants: tuple = ()


def calling(kernel):
    return lambda *args: functools.partial(kernel, *args)
