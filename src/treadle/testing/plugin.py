"""The pytest plugin: a test that takes `target` runs for each target that can run here, and `dev` is its device."""

from __future__ import annotations

from typing import Any

import pytest

from treadle.runtime import Device, device
from treadle.testing.marks import enabled_targets


@pytest.fixture
def dev(target: Any) -> Device:
    return device(target)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    given = (
        mark.args[0] if mark.args else mark.kwargs["argnames"]
        for mark in metafunc.definition.iter_markers("parametrize")
    )
    names = {name for own in given for name in (own.replace(",", " ").split() if isinstance(own, str) else own)}
    if "target" in metafunc.fixturenames and "target" not in {*names, *metafunc._arg2fixturedefs}:
        metafunc.parametrize("target", [name for name, _ in enabled_targets()])
