"""From a stage schedule to block IR, in one go.

`graph` finds the stages that run and the box that each computes; `checks` proves their reads in range;
`plan` infers each stage's loops and the part it computes where it is attached; `siblings` orders the stages;
`storage` gives tensors their buffers and `sharing` checks the common ones; `nest` writes a stage's statement,
with `accumulate`, `pack`, `prefetch`, `tensorize`, `threads` and `scans` for their features; `function` puts
it all together.
"""

from treadle.te.translate.function import schedule_to_function

__all__ = ["schedule_to_function"]
