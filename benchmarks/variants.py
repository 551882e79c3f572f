"""Further contenders that any race can have: Treadle under `fast_math`, and another checkout of it."""

import os
from pathlib import Path


def add_variants(parser):
    parser.add_argument("--fast-math", action="store_true", help="also race Treadle with fast_math=True")
    parser.add_argument(
        "--beside", type=Path, metavar="FOLDER", help="also race the checkout of Treadle in this folder"
    )


def environment_for(checkout):
    return {**os.environ, **({"PYTHONPATH": str(checkout.resolve() / "src")} if checkout else {})}
