"""Transform steps: the unit of a schedule that a log records and replays."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.errors import ArgumentError
from treadle.target.math_mode import Math

#: The fields of each kind of step, after its stage. A loop or stage is named by its position just before the
#: step. n: an integer; l: a list of integers; o: a list of integers or None; s: a string.
FIELDS = {
    "SP": "nnon",  # split: loop, extent (only a hint), lengths, whether they are the inner ones
    "FSP": "nnn",  # follow split: loop, source step, number of splits
    "FFSP": "nlnn",  # follow fused split: loop, source steps, level, whether it is a factor
    "FU": "l",  # fuse: loops
    "RE": "l",  # reorder: all loops
    "AN": "nn",  # annotate: loop, annotation
    "PR": "ns",  # pragma: loop, text
    "SA": "nnn",  # storage align: loop, factor, offset
    "CA": "nn",  # compute at: target stage, its loop
    "CR": "",  # compute root
    "CI": "",  # compute inline
    "CHR": "sl",  # cache read: scope, readers
    "CHW": "s",  # cache write: scope
    "RF": "nn",  # rfactor: loop, position of the new axis
    "IR": "n",  # inline reduction: reader
    "ACC": "nl",  # accumulate: loop, partial loops
    "KAC": "nl",  # accumulate, compensated
    "PK": "nnnln",  # pack: source stage, its output, loop (-1 none, -2 once), layout (may be empty), read or -1
    "TL": "ns",  # set tail: loop, policy
    "PF": "nnnn",  # prefetch: source stage, its output, loop, offset
    "HS": "n",  # hoist: whether to take reciprocals
    "SEP": "",  # separate
    "WG": "n",  # Winograd: tile size
    "GWG": "n",  # Winograd behind its guard: tile size
    "WD": "",  # widen
    "DOT": "s",  # tensorize dot: operator
    "MX": "lln",  # as matrices: the tile, for each side whether its reduction axis comes last, whether to stay narrow
    "SC": "s",  # set scope: scope
    "PL": "nn",  # pipeline: loop, copies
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
        fields = FIELDS.get(kind) if isinstance(kind, str) else None
        if fields is None or len(args) != len(fields) or not all(map(_fits, "n" + fields, (stage_id, *args))):
            raise ArgumentError(f"{record!r} is not a transform step")
        return Step(kind, stage_id, tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args))


def _fits(field: str, value: Any) -> bool:
    if field in "lo":
        return isinstance(value, list) and all(isinstance(x, int) or (x is None and field == "o") for x in value)
    return isinstance(value, int if field == "n" else str)
