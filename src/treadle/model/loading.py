"""`treadle.load`, for saved kernels and saved models alike."""

from __future__ import annotations

from typing import Any

from treadle.kernel import kernel
from treadle.model.model import Model
from treadle.model.saved import MAGIC, read_model
from treadle.runtime.files import AnyPath, as_path, read_file


def load(path: AnyPath, *, rebuild: bool = False) -> Any:
    """The kernel or the model that `save` wrote. The file holds native code, so load only one that you trust.

    With `rebuild`, its loops are compiled afresh for this computer, whatever it was saved for.
    """
    if read_file(as_path(path), len(MAGIC)) == MAGIC:
        return Model(read_model(as_path(path), rebuild)[0])
    return kernel.load(path, rebuild=rebuild)
