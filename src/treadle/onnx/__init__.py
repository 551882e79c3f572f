"""Runs ONNX models. Needs the extra `onnx`."""

from treadle.model.model import Model
from treadle.onnx.loading import load, supported_operators

__all__ = ["Model", "load", "supported_operators"]
