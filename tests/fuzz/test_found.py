"""Cases that once failed, as the fuzzer shrank them. Each script starts with what went wrong."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("script", sorted(Path(__file__).with_name("found").glob("*.py")), ids=lambda path: path.stem)
def test_a_case_matches_numpy(script):
    runpy.run_path(script)
