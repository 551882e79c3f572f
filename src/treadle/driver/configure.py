"""Reads the current pass context, and users' rules for operators, into options for lowering."""

from __future__ import annotations

import dataclasses

from treadle.ir.op_rules import lowering_rules
from treadle.ir.transform import LoopPartitionConfig, PassContext
from treadle.lowering.options import Options

#: A function with this attribute is built the same in every context. All that may go into the disk cache have it.
IGNORES_CONTEXT = "treadle.ignores_context"


def configured(options: Options, with_passes: bool = True) -> Options:
    """`options` as the user has adjusted them."""
    context = PassContext.current()
    config = context.config
    passes = config.get("tir.add_lower_pass", ()) if with_passes else ()
    return dataclasses.replace(
        options,
        check_bounds=options.check_bounds or config.get("tir.instrument_bound_checkers", False),
        vectorize=not config.get("tir.disable_vectorize", False),
        asserts=not config.get("tir.disable_assert", False),
        unroll=config.get("tir.UnrollLoop", options.unroll),
        cut_constant_loops=config.get("tir.LoopPartition", LoopPartitionConfig()).partition_const_loop,
        passes=[(phase, run) for phase, run in passes if context.enables(run.info)],
        rules=lowering_rules("cuda" if options.gpu else "c" if options.for_c else "llvm"),
    )


def promises_no_aliases() -> bool:
    return bool(PassContext.current().config.get("tir.noalias", True))
