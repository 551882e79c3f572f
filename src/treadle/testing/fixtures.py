"""Test parameters declared as module variables: `size = parameter(1, 10)` gives tests an argument `size`."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from treadle.errors import ArgumentError

_numbers = itertools.count()


def parameter(*values: Any, ids: Sequence[str] | None = None) -> Any:
    """Each test that takes it runs once for each value."""
    import pytest

    return pytest.fixture(params=values, ids=ids, scope="session")(lambda request: request.param)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """Several parameters that vary together, one for each place in the tuples."""
    import pytest

    if len(widths := set(map(len, value_sets))) != 1:
        raise ArgumentError(f"parameters takes one or more tuples of the same length, got {value_sets!r}")
    # pytest finds fixtures among a module's variables, and their inputs by the names in their signatures.
    row = f"_parameters_{next(_numbers)}"
    sys._getframe(1).f_globals[row] = parameter(*value_sets, ids=ids)

    def column(at: int) -> Any:
        def pick(**given: Any) -> Any:
            return given[row][at]

        vars(pick)["__signature__"] = inspect.Signature([inspect.Parameter(row, inspect.Parameter.KEYWORD_ONLY)])
        return pytest.fixture(pick)

    return [column(at) for at in range(widths.pop())]


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. It runs for each test, whatever `cache_return_value` says."""
    import pytest

    return pytest.fixture() if func is None else pytest.fixture(func)
