"""Treadle's errors, under the names that clients of ONNX Runtime catch."""

from treadle import errors

Fail = RuntimeException = errors.TreadleError
InvalidArgument = InvalidGraph = errors.ArgumentError
InvalidProtobuf = NoSuchFile = errors.FileError
