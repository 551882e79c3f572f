"""From a stage schedule to block IR, in one go.

`graph` finds the stages that run and the box that each computes; `checks` proves their reads in range;
`plan` infers each stage's loops and the part it computes where it is attached; `nest`, `accumulate` and
`pack` write the statements; `siblings` orders the stages and `sharing` checks their common buffers; `scans`
writes time loops; `function` puts it all together.
"""

from treadle.te.translate.function import schedule_to_function

__all__ = ["schedule_to_function"]
