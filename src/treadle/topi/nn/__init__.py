"""The operators of neural networks."""

from treadle.ops.activations import gelu, leaky_relu, relu
from treadle.ops.normalization import log_softmax, softmax
from treadle.ops.padding import dilate, get_pad_tuple, pad
from treadle.topi.image import upsampling
from treadle.topi.nn import winograd_util
from treadle.topi.nn.convolution import (
    conv1d,
    conv1d_transpose_ncw,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_NCHWc,
    conv2d_nhwc,
    conv2d_transpose_nchw,
    conv2d_winograd_nchw,
    conv3d_ncdhw,
    conv3d_ndhwc,
    conv3d_transpose_ncdhw,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from treadle.topi.nn.layers import batch_matmul, dense, layer_norm
from treadle.topi.nn.pooling import global_pool, pool2d

__all__ = [
    "batch_matmul", "conv1d", "conv2d", "conv2d_NCHWc", "conv2d_hwcn", "conv2d_nchw", "conv2d_nhwc",
    "conv2d_winograd_nchw", "dense", "depthwise_conv2d_nchw", "depthwise_conv2d_nhwc", "dilate", "gelu",
    "get_pad_tuple", "global_pool", "group_conv2d_nchw", "group_conv2d_nhwc", "layer_norm", "leaky_relu",
    "log_softmax", "pad", "pool2d", "relu", "softmax", "winograd_util", "conv1d_transpose_ncw",
    "conv2d_transpose_nchw", "conv3d_ncdhw", "conv3d_ndhwc", "conv3d_transpose_ncdhw", "upsampling",
]  # fmt: skip
