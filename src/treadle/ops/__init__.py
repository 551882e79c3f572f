"""Each operator's maths, once, with NumPy's semantics. `topi` and the front ends are tables over these."""

from treadle.ops import activations, convolution, normalization, padding, pooling, resize  # noqa: F401
from treadle.ops.derived import *  # noqa: F403
from treadle.ops.elementwise import *  # noqa: F403
from treadle.ops.indexing import *  # noqa: F403
from treadle.ops.normalization import log_softmax, softmax  # noqa: F401
from treadle.ops.products import *  # noqa: F403
from treadle.ops.reductions import *  # noqa: F403
from treadle.ops.scatters import *  # noqa: F403
from treadle.ops.shapes import *  # noqa: F403
from treadle.ops.sorting import *  # noqa: F403
