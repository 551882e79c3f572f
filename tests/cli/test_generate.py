"""`treadle generate`, on a tiny decoder whose words are numbers."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from support.models import decoder
from typer.testing import CliRunner

from treadle.cli.app import app
from treadle.cli.generation import Sampling


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    onnx.save(decoder(), (path := tmp_path_factory.mktemp("decoder")) / "model.onnx")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(40)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "genai_config.json").write_text(json.dumps({"model": {"context_length": 20}}), "utf-8-sig")
    (path / "chat_template.jinja").write_text("7 {{ messages[-1].content }}{% if add_generation_prompt %} 9{% endif %}")
    return path


def generate(*args):
    return CliRunner().invoke(app, ["generate", *map(str, args)])


def test_the_likeliest_tokens_follow_the_chat_template(folder):
    peer, tokens = onnxruntime.InferenceSession(folder / "model.onnx"), [7, 1, 2, 9]
    empty = {port.name: np.zeros((1, 2, 0, 16), "float32") for port in peer.get_inputs()[2:]}
    for _ in range(6):
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), "int64"), **empty}
        tokens.append(int(peer.run(None, feeds)[0][0, -1].argmax()))
    result = generate(folder, "1 2", "--max-tokens", 6)
    assert result.stdout.split() == list(map(str, tokens[4:]))
    assert "tokens a second" in result.stderr
    drawn = [generate(folder, "1 2", "--max-tokens", 9, "--temperature", 5, "--seed", n).stdout for n in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_what_is_refused(folder):
    assert "the prompt has 32 tokens, and the model's context holds 20" in str(generate(folder, "1 " * 30).exception)
    assert len((cut := generate(folder, "1 " * 15)).stdout.split()) == 3
    assert "cut short" in str(cut.exception)
    assert "the prompt is empty" in str(generate(folder, "", "--raw").exception)
    assert "there is no" in str(generate(folder / "missing", "1").exception)


@pytest.mark.parametrize(
    ("sampling", "allowed"), [(Sampling(1), {0, 1, 2}), (Sampling(1, 2), {0, 2}), (Sampling(1, 0, 0.4), {2})]
)
def test_only_the_likeliest_are_drawn(sampling, allowed):
    random = np.random.default_rng(0)
    assert {sampling.pick(np.log([0.3, 0.2, 0.5]), random) for _ in range(200)} == allowed
