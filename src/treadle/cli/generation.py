"""Text from a language model in a folder, as ONNX Runtime GenAI's builder or Hugging Face's exporter leaves it."""

from __future__ import annotations

import datetime
import functools
import importlib.util
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from treadle.errors import ArgumentError, FileError, TreadleError
from treadle.model.description import Stepping
from treadle.model.state import State
from treadle.onnx.loading import load_state
from treadle.runtime.files import read_file

#: A prompt is read in pieces of this many tokens, which bounds the memory between kernels.
PIECE = 256
_FEEDS = ("input_ids", "attention_mask", "position_ids")


class Sampling(NamedTuple):
    """A temperature of 0 always takes the likeliest token."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None

    def pick(self, logits: np.ndarray, random: np.random.Generator) -> int:
        if not self.temperature:
            return int(logits.argmax())
        order = np.argsort(-logits, kind="stable")[: self.top_k or None]
        shares = np.exp((logits[order].astype("float64") - logits[order[0]]) / self.temperature)
        shares = shares[: np.searchsorted(np.cumsum(shares), self.top_p * shares.sum()) + 1]
        return int(random.choice(order[: len(shares)], p=shares / shares.sum()))


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(f"the chat template refuses the prompt: {message}; try --raw")


def _tokenizer(description: str) -> tuple[Any, Callable[[int], str | None]]:
    """One that neither cuts nor pads, and a function that gives the text which each next token completes."""
    import tokenizers

    own: Any = tokenizers.Tokenizer.from_str(description)
    if hasattr(own, "compile"):  # from version 1; `transformers` still installs an older one
        own.truncation = own.padding = None
        return (own := own.compile()), own.decode_stream(skip_special_tokens=True).step
    own.no_truncation()
    own.no_padding()
    return own, functools.partial(tokenizers.decoders.DecodeStream(skip_special_tokens=True).step, own)


class Folder:
    def __init__(self, path: Path) -> None:
        if not all(map(importlib.util.find_spec, ("tokenizers", "jinja2"))):
            raise TreadleError("generating needs tokenizers and Jinja; install Treadle with its extra `generate`")
        self.path, self.tokens = path, self._settings(path / "tokenizer_config.json")
        built = self._settings(path / "genai_config.json").get("model", {})
        plain = self._settings(path / "config.json") | self._settings(path / "generation_config.json")
        names = (built.get("decoder", {}).get("filename", "model.onnx"), "onnx/model.onnx")
        self.model = next((path / name for name in names if (path / name).is_file()), path / names[0])
        for needed in (own for own in (self.model, path / "tokenizer.json") if not own.is_file()):
            raise FileError(f"there is no {needed}; give the folder that holds the ONNX model and its tokenizer")
        try:
            self.tokenizer, self.next_text = _tokenizer(read_file(path / "tokenizer.json").decode("utf-8-sig"))
        except Exception as error:  # it raises nothing narrower
            raise FileError(f"{path / 'tokenizer.json'} is damaged ({error}); copy it again") from None
        limits = built.get("context_length"), plain.get("max_position_embeddings"), plain.get("n_positions")
        self.limit: float = next(filter(None, limits), np.inf)
        ends = (
            built.get("eos_token_id"),
            plain.get("eos_token_id"),
            self.tokenizer.token_to_id(self._special("eos_token")),
        )
        self.ends = {token for own in ends for token in (own if isinstance(own, list) else [own])}

    @staticmethod
    def _settings(file: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(read_file(file))) if file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise FileError(f"{file} is no JSON object ({error}); copy it again") from None

    def _special(self, name: str) -> str:
        token = self.tokens.get(name) or ""
        return token["content"] if isinstance(token, dict) else token

    def _chat(self, template: str, prompt: str, system: str | None) -> str:
        import jinja2.sandbox

        messages = [{"role": "system", "content": system}] * (system is not None) + [
            {"role": "user", "content": prompt}
        ]
        names: dict[str, Any] = {name: self._special(name) for name in ("bos_token", "eos_token", "pad_token")}
        names |= {"raise_exception": _refuse, "strftime_now": datetime.datetime.now().strftime}
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            return jinja.from_string(template).render(messages=messages, add_generation_prompt=True, **names)
        except jinja2.TemplateError as error:
            _refuse(str(error))

    def encoded(self, prompt: str, system: str | None = None, is_raw: bool = False) -> list[int]:
        """As a user's turn of a chat, if the folder has a template."""
        file, template = self.path / "chat_template.jinja", self.tokens.get("chat_template")
        if file.is_file():
            template = read_file(file).decode("utf-8-sig", "replace")
        elif isinstance(template, list):
            template = next((own["template"] for own in template if own["name"] == "default"), None)
        if template and not is_raw:
            return self.tokenizer.encode(self._chat(template, prompt, system), add_special_tokens=False).ids
        return self.tokenizer.encode(prompt if system is None else f"{system}\n{prompt}").ids

    def state(self, is_verbose: bool = False) -> State:
        state = load_state(self.model, Stepping(last=("logits",)), is_verbose)
        inputs, outputs = ([port.name for port in side] for side in (state.get_inputs(), state.get_outputs()))
        if not set(_FEEDS).issuperset(inputs) or "logits" not in outputs:
            raise ArgumentError(
                f"a decoder takes some of {_FEEDS} and gives logits; this takes {inputs} and gives {outputs}"
            )
        return state


def step(state: State, tokens: Sequence[int], start: int) -> np.ndarray:
    """The logits that follow these tokens, which stand from `start` on."""
    end, ports = start + len(tokens), state.get_inputs()
    given = dict(zip(_FEEDS, (tokens, np.ones(end), np.arange(start, end))))
    return state.run(["logits"], {port.name: np.array([given[port.name]], port.dtype) for port in ports})[0][0, -1]


def continued(state: State, prompt: Sequence[int], sampling: Sampling) -> Iterator[int]:
    """The tokens that follow, without end."""
    random, length = np.random.default_rng(sampling.seed), len(prompt)
    for start in range(0, length, PIECE):
        logits = step(state, prompt[start : start + PIECE], start)
    while True:
        yield (token := sampling.pick(logits, random))
        logits, length = step(state, [token], length), length + 1


def generate(path: Path, prompt: str, system: str | None, is_raw: bool, most: int, sampling: Sampling) -> None:
    """Writes the text as it comes, and the speeds to the standard error."""
    tokens = (folder := Folder(path)).encoded(prompt, system, is_raw)
    if not tokens:
        raise ArgumentError("the prompt is empty")
    if len(tokens) >= folder.limit:
        raise ArgumentError(
            f"the prompt has {len(tokens)} tokens, and the model's context holds {folder.limit}; shorten it"
        )
    state = folder.state(True)
    times, is_full = [time.perf_counter()], False
    for count, token in enumerate(continued(state, tokens, sampling), 1):
        times.append(time.perf_counter())
        if token in folder.ends:
            break
        print(folder.next_text(token) or "", end="", flush=True)
        if count == most or (is_full := len(tokens) + count == folder.limit):
            break
    speeds = [f"Read {len(tokens)} tokens at {len(tokens) / (times[1] - times[0]):.0f} a second"]
    speeds += [f"wrote {count} at {(count - 1) / (times[-1] - times[1]):.1f} tokens a second"] if count > 1 else []
    print(flush=True)
    print(f"{', and '.join(speeds)}.", file=sys.stderr)
    if is_full:
        raise ArgumentError(f"the answer is cut short, since the model's context holds {folder.limit} tokens")
