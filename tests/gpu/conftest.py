from pathlib import Path

import pytest

import treadle


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if Path(__file__).parent in item.path.parents):
        item.add_marker(pytest.mark.gpu)
        if not treadle.cuda().exist:
            item.add_marker(pytest.mark.skip(reason="there is no NVIDIA GPU here"))
