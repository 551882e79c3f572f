"""`tvm._ffi`. Its `base` has the error class."""
