"""Tuning tries other layouts and groups for a whole graph."""

import json

import numpy as np
import onnx
import pytest
from support.models import convolutional, require_match, transformer

import treadle
from treadle.graph.choices import CHANGES, Choices
from treadle.model import building, tuning
from treadle.model.choices import load_choices, store_choices


@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("make", [convolutional, pytest.param(lambda: transformer(1), marks=pytest.mark.slow)])
def test_every_choice_gives_the_same_results(monkeypatch, make, change):
    monkeypatch.setattr(building, "load_choices", lambda _: Choices()._replace(**change))
    require_match(model := treadle.onnx.load(proto := make()), proto, model.sample_feeds())


@pytest.mark.parametrize("ratio, is_kept", [(0.5, True), (0.995, False)])
def test_a_graph_that_is_clearly_faster_serves_later_loads(monkeypatch, tmp_path, ratio, is_kept):
    def kernels(model):
        return [row.explanation for row in model.profile(seconds=0).rows]

    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "CHANGES", CHANGES[-1:])
    monkeypatch.setattr(tuning, "run_times", lambda *_: np.array([[1, ratio]] * 5))
    monkeypatch.setattr(tuning, "explore", lambda *_: None)
    monkeypatch.setattr(tuning, "FINAL_SHARE", 0)
    onnx.save(proto := convolutional(), path := tmp_path / "model.onnx")
    before = kernels(model := treadle.onnx.load(path))
    model.tune(600, verbose=False)
    assert (kernels(model) != before) == is_kept
    later = treadle.onnx.load(path)
    assert kernels(later) == kernels(model)
    require_match(later, proto, later.sample_feeds())


def test_a_file_of_choices_that_is_damaged_or_newer_is_ignored(tmp_path):
    store_choices(path := tmp_path / "graph", tuned := Choices(False, 2))
    whole = path.read_text()
    assert json.loads(whole) == {"version": 1, "moves_axes": False, "fusion": 2}
    assert load_choices(path) == tuned
    for text in (whole[:-4], whole.replace("1", "2"), whole.replace("2", "7"), "[]"):
        path.write_text(text)
        assert load_choices(path) == Choices()
