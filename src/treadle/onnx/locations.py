"""Finds a model's external data, and keeps a model from naming any other file."""

from __future__ import annotations

import os
from pathlib import Path

from treadle.errors import FileError


def data_file(model: Path, location: str) -> Path:
    """It must really lie in the folder of the model's path or, if that is a link, of the file behind it."""
    folder, real_model, real = (Path(os.path.realpath(x)) for x in (model.parent, model, model.parent / location))
    is_named_inside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
    if not is_named_inside or not (real.is_relative_to(folder) or real.is_relative_to(real_model.parent)):
        raise FileError(
            f"{model} keeps data in {location!r}, which is outside the model's folder; "
            "only files in that folder are read, so save the model with its data beside it"
        )
    return real
