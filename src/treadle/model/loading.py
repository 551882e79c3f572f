"""`treadle.load`, for saved kernels and saved models alike."""

from __future__ import annotations

from typing import Any

from treadle.errors import FileError
from treadle.kernel.gpu_kernel import kernel_of
from treadle.kernel.saved import KERNEL_MAGIC, MODEL_MAGIC, read_contents
from treadle.model.model import Model
from treadle.model.saved import read_model
from treadle.runtime.files import AnyPath, as_path, read_file


def load(path: AnyPath, *, rebuild: bool = False) -> Any:
    """The kernel or the model that `save` wrote. The file holds native code, so load only one that you trust.

    With `rebuild`, its loops are compiled afresh for this computer, whatever it was saved for.
    """
    file = as_path(path)
    start = read_file(file, len(MODEL_MAGIC))
    if MODEL_MAGIC.startswith(start):
        return Model(read_model(file, rebuild)[0])
    if file.suffix.lower() == ".onnx" and not KERNEL_MAGIC.startswith(start):
        raise FileError(f"{file} is no saved kernel or model; load an ONNX file with treadle.onnx.load")
    (code,), constants, _ = read_contents(file, KERNEL_MAGIC, rebuild)
    return kernel_of(code, constants)
