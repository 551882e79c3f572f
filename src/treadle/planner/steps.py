"""Transform steps: the unit of a schedule that a log records and replays."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.errors import ArgumentError
from treadle.target.math_mode import Math


class Primitive(NamedTuple):
    """A kind of step. Unless `Replay` has a method for it, it is a call of `te.Stage` or `te.Schedule`.

    `fields` has a letter for each value after the stage. A loop or a stage is named by its position just before
    the step. n: an integer; l: integers; o: integers or None; s: a string; i: a loop; I: loops; r: a stage, and
    "rv" one of its tensors.
    """

    method: str
    fields: str = ""
    #: A keyword that the call sets to True.
    option: str = ""


#: By the name that logs give each.
PRIMITIVES = {
    "SP": Primitive("split", "inon"),  # then its extent (only a hint), the lengths, whether they are the inner ones
    "FSP": Primitive("follow_split", "inn"),  # the source step, the number of splits
    "FFSP": Primitive("follow_fused_split", "ilnn"),  # the source steps, the level, whether it is a factor
    "FU": Primitive("fuse", "I"),
    "RE": Primitive("reorder", "I"),
    "AN": Primitive("annotate", "in"),
    "PR": Primitive("pragma", "is"),
    "SA": Primitive("storage_align", "inn"),
    "CA": Primitive("compute_at", "rn"),  # a loop of that stage
    "CR": Primitive("compute_root"),
    "CI": Primitive("compute_inline"),
    "CHR": Primitive("cache_read", "sl"),  # the scope, the readers
    "CHW": Primitive("cache_write", "s"),
    "RF": Primitive("rfactor", "in"),
    "IR": Primitive("inline_reduction", "r"),
    "ACC": Primitive("accumulate", "iI"),
    "KAC": Primitive("accumulate", "iI", "compensated"),
    "PK": Primitive("pack", "rvnIn"),  # a loop (-1 for none, -2 for once), the layout, the read or -1
    "TL": Primitive("set_tail", "is"),
    "PF": Primitive("prefetch", "rvin"),
    "SM": Primitive("skip_masked"),
    "HS": Primitive("hoist", "n"),
    "SEP": Primitive("separate"),
    "WG": Primitive("winograd", "n"),
    "GWG": Primitive("winograd", "n", "guarded"),
    "WD": Primitive("widen"),
    "DOT": Primitive("tensorize_dot", "s"),
    "MX": Primitive("as_matrices", "lln"),
    "SC": Primitive("set_scope", "s"),
    "PL": Primitive("pipeline", "in"),
}
#: The steps that add a stage.
INSERTING = ("CHR", "CHW", "RF")


class Step(NamedTuple):
    kind: str
    stage_id: int
    args: tuple[Any, ...]

    @property
    def math(self) -> Math:
        """The least freedom that allows it."""
        if self.kind == "WG" or (self.kind, *self.args) == ("HS", 1):
            return Math.FAST
        uses_tensor_cores = self.kind == "PR" and str(self.args[1]).startswith("tensor_core")
        is_default = uses_tensor_cores or self.kind == "GWG" or (self.kind, *self.args) == ("DOT", "bf16")
        return Math.DEFAULT if is_default else Math.STRICT

    def to_record(self) -> list[Any]:
        return [self.kind, self.stage_id, *(list(arg) if isinstance(arg, tuple) else arg for arg in self.args)]

    @staticmethod
    def from_record(record: Any) -> Step:
        kind, stage_id, *args = record
        fields = PRIMITIVES[kind].fields if isinstance(kind, str) and kind in PRIMITIVES else None
        if fields is None or len(args) != len(fields) or not all(map(_fits, "n" + fields, (stage_id, *args))):
            raise ArgumentError(f"{record!r} is not a transform step")
        return Step(kind, stage_id, tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args))


def _fits(field: str, value: Any) -> bool:
    if field in "loI":
        return isinstance(value, list) and all(isinstance(x, int) or (x is None and field == "o") for x in value)
    return isinstance(value, str if field == "s" else int)
