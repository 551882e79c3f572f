"""Mutated input for the parsers of scripts, einsum subscripts, targets, traces, logs and serialised IR."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from random import Random

from fuzz.mutations import mutated_json, mutated_script, mutated_text
from fuzz.samples import EINSUMS, samples
from fuzz.session import Session

WEIGHT = 10
BACKENDS = {"none": 1}
PARSERS = {"script": 8, "einsum": 1, "target": 2, "trace": 3, "log": 3, "ir": 3}


def _line(*args: object) -> str:
    return f"from fuzz.parsing import check; check(*{args!r})"


def draw(rng: Random, session: Session) -> None:
    (name,) = rng.choices(list(PARSERS), list(PARSERS.values()))
    text = original = rng.choice(corpus := samples(name))
    by_value = name == "trace" or (text[0] == "{" and rng.random() < 0.85)  # a trace is given as values
    if name == "script" and rng.random() < 0.5:
        text = mutated_script(rng, text, corpus)
    else:
        for _ in range(rng.choice((1, 1, 1, 2, 3))):
            text = mutated_json(rng, text) if by_value else mutated_text(rng, text, corpus)
    session.do(_line(name, text, *([EINSUMS[original]] if name == "einsum" else ())))


def smaller(line: str) -> Iterator[str]:
    """The text without one of its lines, or of its words if it is one line."""
    name, text, *rest = ast.literal_eval(line.partition("*")[2][:-1])
    gap = "\n" if name == "script" else " "
    parts = text.split(gap) if name in ("script", "target") else []
    for at in reversed(range(len(parts))):
        yield _line(name, gap.join(parts[:at] + parts[at + 1 :]), *rest)
