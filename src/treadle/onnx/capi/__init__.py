"""The path under which clients of ONNX Runtime import its errors."""
