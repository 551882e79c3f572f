"""Importing this makes `import tvm...` give Treadle's own modules.

It also works as `python -m treadle.as_tvm script.py` and as `pytest -p treadle.as_tvm`.
"""

from treadle.as_tvm.finder import install

__all__: list[str] = []
pytest_plugins = ["treadle.testing.plugin"]

install()
