"""The inputs that each model of `networks.py` is timed on, from small to large."""

import functools

import numpy as np


def _random():
    return np.random.default_rng(0)


def floats(*shape):
    return {"input": _random().standard_normal(shape, "float32")}


def ids(*shape, below=30000):
    return {"input_ids": _random().integers(1, below, shape)}


def sentences(batch, length):
    mask = np.tile(np.arange(length) < length - length // 16, (batch, 1)).astype("int64")
    return {**ids(batch, length), "attention_mask": mask, "token_type_ids": 0 * mask}


def decoding(layers, heads, batch, length, past):
    names = (f"past_key_values.{at}.{half}" for at in range(layers) for half in ("key", "value"))
    cache = {name: floats(batch, heads, past, 64)["input"] for name in names}
    return {**ids(batch, length), "attention_mask": np.ones((batch, past + length), "int64"), **cache}


def phonemes(length):
    """With no noise, so that runs can be compared."""
    given = ids(1, length, below=100)["input_ids"]
    return {"input": given, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], "float32")}


def speech(length):
    return {**ids(1, length, below=150), "style": floats(1, 256)["input"] / 8, "speed": np.ones(1, "float32")}


SENTENCES, IMAGES = [(1, 16), (1, 128), (8, 256)], [(1, 3, 96, 128), (1, 3, 224, 224), (4, 3, 256, 320)]
STEPS, WORDS = [(1, 1, 200), (1, 64, 0), (4, 100, 28)], [(1, 9), (1, 100), (16, 64)]
#: For each model, what makes its inputs and the sizes to give that.
FEEDS = {
    **dict.fromkeys(("resnet18", "mobilenetv2"), (floats, IMAGES[1:2])),
    **dict.fromkeys(("minilm", "minilm-optimised", "minilm-float16"), (sentences, SENTENCES)),
    "resnet50": (floats, IMAGES),
    "vit": (floats, [(batch, 3, 224, 224) for batch in (1, 2, 5)]),
    "whisper": (floats, [(batch, 80, 3000) for batch in (1, 2, 3)]),
    "distilgpt2": (functools.partial(decoding, 6, 12), STEPS),
    "unet": (floats, [(1, 3, 64, 48), (1, 3, 256, 256), (2, 3, 250, 333)]),
    "lstm": (ids, WORDS),
    "piper": (phonemes, [(11,), (51,), (151,)]),
    "kokoro": (speech, [(8,), (20,), (50,)]),
    "wav2vec2": (floats, [(1, 8000), (1, 48000), (2, 80000)]),
    "dinov2": (floats, [(1, 3, 98, 126), (1, 3, 224, 224), (2, 3, 336, 280)]),
    **dict.fromkeys(("convnext", "segformer"), (floats, IMAGES)),
    "smollm": (functools.partial(decoding, 30, 3), STEPS),
    **dict.fromkeys(("minilm-int8", "minilm-4bit"), (sentences, SENTENCES[::2])),
    **dict.fromkeys(("resnet50-qdq", "mobilenetv2-qdq"), (floats, [(batch, 3, 224, 224) for batch in (1, 8)])),
    "gru": (ids, WORDS),
}
#: How far an output may be from ONNX Runtime's, as a share of its largest element, where that is not 1e-3.
TOLERANCES = {"minilm-float16": 1e-2}
#: The first output that is compared, where that is not the first of all.
COMPARED = {"kokoro": 1}
#: The float original of each quantised model. The error that counts is the distance from that, over ONNX Runtime's.
ORIGINALS = {name: name.partition("-")[0] for name in ("minilm-int8", "minilm-4bit", "resnet50-qdq", "mobilenetv2-qdq")}
