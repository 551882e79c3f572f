"""Models that score whole states; higher is better. They rank the sketches of custom rules.

The built-in search does not need one, since it learns on the decisions behind a state. A model of the
user's own is asked to choose among its proposals.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.auto_scheduler.measure import MeasureInput, MeasureResult
from treadle.auto_scheduler.measure_record import RecordReader
from treadle.errors import ArgumentError

FEATURES, FORMAT_VERSION = 256, 1


class PythonBasedModel:
    """Subclass this and give it `predict`, and `update` if it learns."""

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Learn from measurements."""

    def predict(self, task: Any, states: Sequence[Any]) -> Any:
        raise NotImplementedError


class RandomModel(PythonBasedModel):
    def __init__(self, seed: int | None = None) -> None:
        self.generator = np.random.default_rng(seed)

    def predict(self, task: Any, states: Sequence[Any]) -> Any:
        return self.generator.random(len(states))


def _features(task: Any, state: Any) -> np.ndarray:
    """Which steps a state has and, roughly, which length stands at each level of each split."""
    row = np.zeros(FEATURES)
    row[zlib.crc32(task.workload_key.encode()) % FEATURES] = 30  # large, so that a task's own scale is learned at once
    for step in state.transform_steps:
        lengths = enumerate(step.args[2]) if step.kind == "SP" else ()
        for key in [(*step[:2], step.args[0], at, (n or 1).bit_length()) for at, n in lengths] or [step]:
            row[zlib.crc32(repr(tuple(key)).encode()) % FEATURES] += 1
    return row


class LearnedModel(RandomModel):
    """Ridge regression of log time on a state's steps. It answers at random until it has enough records."""

    def __init__(self, num_warmup_sample: int = 12, seed: int | None = None, model_file: Any = None) -> None:
        super().__init__(seed)
        self.num_warmup_sample, self.model_file, self.count = num_warmup_sample, model_file, 0
        self.gram, self.evidence = np.eye(FEATURES), np.zeros(FEATURES)
        self.best: dict[str, float] = {}

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        for inp, seconds in zip(inputs, (result.seconds for result in results)):
            if seconds is not None:
                row, key = _features(inp.task, inp.state), inp.task.workload_key
                self.gram += np.outer(row, row)
                self.evidence += row * math.log(seconds)
                self.best[key], self.count = min(seconds, self.best.get(key, math.inf)), self.count + 1
        if self.model_file:
            self.save(self.model_file)

    def predict(self, task: Any, states: Sequence[Any]) -> Any:
        """The task's best time so far, over each state's expected time."""
        if self.count <= self.num_warmup_sample or not len(states):
            return super().predict(task, states)
        times = np.exp(
            np.array([_features(task, state) for state in states]) @ np.linalg.solve(self.gram, self.evidence)
        )
        return self.best.get(task.workload_key, times.min()) / times

    def update_from_file(self, file_name: Any, n_lines: int | None = None) -> None:
        self.update(*RecordReader(file_name).read_lines(n_lines))

    def save(self, file_name: Any) -> None:
        data = {
            "version": FORMAT_VERSION,
            "gram": self.gram.tolist(),
            "evidence": self.evidence.tolist(),
            "best": self.best,
        }
        Path(file_name).write_text(json.dumps(data))

    def load(self, file_name: Any) -> None:
        """Read what `save` wrote. That ends the warm-up."""
        try:
            data = json.loads(Path(file_name).read_bytes())
            if data["version"] != FORMAT_VERSION:
                raise ValueError(f"it has version {data['version']!r}")
            self.gram, self.evidence = np.reshape(data["gram"], self.gram.shape), np.reshape(data["evidence"], FEATURES)
            self.best, self.num_warmup_sample = dict(data["best"]), -1
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ArgumentError(f"{file_name} is not a saved cost model: {error}") from None
