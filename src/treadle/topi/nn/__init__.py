"""The operators of neural networks."""

from treadle.topi.nn import winograd_util
from treadle.topi.nn.activation import relu, softmax
from treadle.topi.nn.convolution import conv2d_nchw
from treadle.topi.nn.padding import get_pad_tuple, pad
from treadle.topi.nn.pooling import pool2d

__all__ = [
    "conv2d_nchw", "get_pad_tuple", "pad", "pool2d", "relu", "softmax", "winograd_util",
]  # fmt: skip
