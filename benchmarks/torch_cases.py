"""What `pytorch.py` times. Each case gives a module or a function, and its inputs. All weights are random."""

import torch
import transformers
from networks import ResNet18, mobilenet_v2
from torch import nn


def stencil(u):
    for _ in range(4):
        inner = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u = nn.functional.pad(inner, (1, 1, 1, 1))
    return u


def option_prices(spot, strike, years, rate=0.02, volatility=0.3):
    spread = volatility * years.sqrt()
    d1 = ((spot / strike).log() + (rate + volatility**2 / 2) * years) / spread
    above, paid = ((1 + torch.erf(d * 0.5**0.5)) / 2 for d in (d1, d1 - spread))
    return spot * above - strike * (-rate * years).exp() * paid


def pairwise_loss(scores, labels):
    margins = (1 - (scores[:, None] - scores)).relu()
    return (margins * margins * (labels[:, None] > labels)).mean()


def transformer(kind, x, **options):
    config = transformers.AutoConfig.for_model(kind, **options)
    return (transformers.AutoModelForCausalLM if "use_cache" in options else transformers.AutoModel).from_config(
        config
    ), x


def tokens(*shape):
    return torch.randint(1000, shape)


def mlp():
    return nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))


SMALL = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 6, "intermediate_size": 1536}
GPT = {
    "n_embd": 256,
    "n_layer": 4,
    "n_head": 4,
    "vocab_size": 1000,
    "use_cache": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
INFERENCE = {
    "resnet18": lambda: (ResNet18(), torch.randn(1, 3, 224, 224)),
    "mobilenetv2": lambda: (mobilenet_v2(), torch.randn(1, 3, 224, 224)),
    "vit": lambda: transformer("vit", torch.randn(1, 3, 224, 224), **SMALL),
    "bert": lambda: transformer("bert", tokens(1, 128), **SMALL),
    "gpt2": lambda: transformer("gpt2", tokens(1, 128), **GPT),
    "stencil": lambda: (stencil, torch.rand(1024, 1024)),
    "options": lambda: (option_prices, *(torch.rand(3, 1 << 20) + 0.5)),
    "pairwise": lambda: (pairwise_loss, torch.randn(2048), torch.rand(2048)),
}
TRAINING = {
    "train-gpt": lambda: transformer("gpt2", tokens(4, 128), **GPT, **NO_DROPOUT),
    "train-resnet": lambda: (ResNet18(), torch.randn(8, 3, 64, 64)),
    "train-mlp": lambda: (mlp(), torch.randn(256, 784)),
}
#: Further models, which run only when they are named.
OTHERS = {
    "llama": lambda: transformer(
        "llama", tokens(1, 64), **SMALL, num_key_value_heads=2, vocab_size=1000, use_cache=False
    ),
    "convnext": lambda: transformer("convnext", torch.randn(1, 3, 128, 128), depths=[1, 1, 2, 1]),
    "swin": lambda: transformer("swin", torch.randn(1, 3, 224, 224), depths=[2, 2], num_heads=[3, 6]),
    "lstm": lambda: (nn.LSTM(64, 128), torch.randn(8, 4, 64)),
    "train-bert": lambda: transformer("bert", tokens(4, 64), **SMALL | {"num_hidden_layers": 2}, vocab_size=1000),
}
