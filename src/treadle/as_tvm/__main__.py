"""`python -m treadle.as_tvm script.py [arguments]` runs a classic program."""

import runpy
import sys
from pathlib import Path

if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
    problem = f"there is no file {sys.argv[1]}\n" if len(sys.argv) > 1 else ""
    sys.exit(f"{problem}usage: python -m treadle.as_tvm script.py [arguments]")
del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
runpy.run_path(sys.argv[0], run_name="__main__")
