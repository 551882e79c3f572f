"""Makes or fetches the ONNX files that `models.py` times: `python benchmarks/networks.py FOLDER MODEL ...`.

A model that is named after a repository of Hugging Face has its weights. The others have random ones.
"""

import os
import shutil
import sys
import tempfile
import types
from pathlib import Path

import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModel

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

#: For each stage of MobileNetV2: the expansion, the channels, the blocks and the first one's stride.
MOBILE = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


def normed(inputs, outputs, size, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1 = normed(inputs, outputs, 3, outputs // inputs)
        self.conv2, self.bn2 = normed(outputs, outputs, 3)
        self.downsample = nn.Sequential(*(normed(inputs, outputs, 1, 2) if inputs != outputs else ()))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = normed(3, 64, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(n // 2, 64), n), Block(n, n)) for n in (64, 128, 256, 512)
        )
        self.average, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(512, 1000)

    def forward(self, x):
        x = self.layer4(self.layer3(self.layer2(self.layer1(self.pool(self.bn1(self.conv1(x)).relu())))))
        return self.fc(self.average(x).flatten(1))


class Inverted(nn.Sequential):
    def __init__(self, inputs, outputs, expansion, stride):
        wide = inputs * expansion
        widen = (*normed(inputs, wide, 1), nn.ReLU6()) if expansion > 1 else ()
        super().__init__(*widen, *normed(wide, wide, 3, stride, wide), nn.ReLU6(), *normed(wide, outputs, 1))
        self.adds = inputs == outputs and stride == 1

    def forward(self, x):
        return x + super().forward(x) if self.adds else super().forward(x)


def mobilenet_v2():
    layers, channels = [*normed(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, outputs, count, stride in MOBILE:
        for at in range(count):
            layers.append(Inverted(channels, outputs, expansion, 1 if at else stride))
            channels = outputs
    head = *normed(channels, 1280, 1), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    network = nn.Sequential(*layers, *head)
    with torch.no_grad():
        for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
            norm.momentum = 1  # with the statistics of one batch, the signal neither dies out nor blows up
            norm.weight.uniform_(0.8, 1.2), norm.bias.uniform_(-0.2, 0.2)
        network(torch.randn(4, 3, 224, 224))
    return network


def resnet18():
    network = ResNet18()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(*normed(inputs, outputs, 3), nn.ReLU(), *normed(outputs, outputs, 3), nn.ReLU())

        self.downs = nn.ModuleList(map(twice, (3, *widths), widths))
        self.ups = nn.ModuleList(twice(3 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, skip in zip(self.ups, reversed(skips)):
            x = up(torch.cat([nn.functional.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.words, self.tags = nn.Embedding(30000, 128), nn.Linear(512, 20)
        self.layers = kind(128, 256, 2, batch_first=True, bidirectional=True)

    def forward(self, input_ids):
        return self.tags(self.layers(self.words(input_ids))[0])


class First(nn.Module):
    """The first output of a model of `transformers`."""

    def __init__(self, model, *names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)), **self.options)[0]


class Decoder(nn.Module):
    """A language model with its cache as inputs and outputs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, *past):
        cache = transformers.DynamicCache(config=self.model.config)
        for at, layer in enumerate(cache.layers):
            layer.lazy_initialization(*past[2 * at : 2 * at + 2])
            layer.keys, layer.values = past[2 * at : 2 * at + 2]
        logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))


def export(network, path, inputs, outputs=None):
    """`inputs` has an example of each, and the names of its open axes."""
    examples, axes = zip(*inputs.values())
    shapes = torch.export.ShapesCollection()
    for example, own in inputs.values():
        shapes[example] = dict.fromkeys(own, torch.export.Dim.DYNAMIC)
    options = {"input_names": list(inputs), "output_names": outputs, "verbose": False}
    program = torch.onnx.export(
        network.eval(), examples, dynamic_shapes=shapes.dynamic_shapes(network, examples), **options
    )
    ports = zip(program.model.graph.inputs, axes)
    program.rename_axes({port.shape[at]: name for port, own in ports for at, name in own.items() if name})
    program.save(path, external_data=True)


def traced(network, path, example, axes=()):
    """By the older exporter. Batch norms stay in the file, for each runtime to fold."""
    options = {"opset_version": 17, "do_constant_folding": False, "dynamo": False}
    ((name, value),) = example.items()
    torch.onnx.export(network.eval(), value, path, input_names=[name], dynamic_axes={name: dict(axes)}, **options)


def images(size=224, axes=("batch", "height", "width")):
    return {"input": (torch.randn(2, 3, size, size), dict(zip((0, 2, 3), axes)))}


def tokens(length=9, name="sequence_length"):
    return torch.ones(2, length, dtype=torch.long), {0: "batch_size", 1: name}


def decoder(model, path, heads, width):
    names = [f"{at}.{half}" for at in range(model.config.num_hidden_layers) for half in ("key", "value")]
    inputs = {"input_ids": tokens(3), "attention_mask": tokens(8, "total_length")}
    inputs |= {f"past_key_values.{n}": (torch.randn(2, heads, 5, width), {0: "", 2: "past_length"}) for n in names}
    export(Decoder(model), path, inputs, ["logits", *(f"present.{name}" for name in names)])


def fetched(repository, *names):
    def fetch(path):
        for name, suffix in zip(names, (".onnx", ".onnx.json")):
            shutil.copyfile(hf_hub_download(repository, name), path.with_suffix(suffix))

    return fetch


def optimised_minilm(path):
    from onnxruntime.transformers.optimizer import optimize_model

    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimize_model(published, "bert", 12, 384).save_model_to_file(str(path))


def narrow_minilm(path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    onnx.save(convert_float_to_float16(published, keep_io_types=True), path)


def few_bit_minilm(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    published = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    (quantizer := MatMulNBitsQuantizer(published, block_size=32, is_symmetric=True)).process()
    quantizer.model.save_model_to_file(str(path))


def calibrated(make):
    """In QDQ form: uint8 activations, and int8 weights with a scale for each channel."""

    def made(path):
        from onnxruntime import quantization

        samples = iter({"input": image.numpy()} for image in torch.randn(4, 1, 3, 224, 224))
        reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
        with tempfile.TemporaryDirectory() as folder:
            make(plain := Path(folder, "plain.onnx"))
            onnx.save(onnx.load(plain), plain)
            quantization.quant_pre_process(plain, ready := Path(folder, "ready.onnx"), skip_symbolic_shape=True)
            quantization.quantize_static(
                ready, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
            )

    return made


def kokoro(path):
    """Its waveform turns on the signs of rounding errors, so what it is made from become outputs too."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    sources = (
        node.input[0] for node in model.graph.node if node.name.endswith(("generator/ups.0/ConvTranspose", "CumSum"))
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sources)
    onnx.save(model, path)


def vision(repository, **sizes):
    def make(path):
        model = transformers.AutoModelForImageClassification.from_pretrained(repository)
        export(First(model, "pixel_values"), path, images(**sizes))

    return make


def whisper(path):
    encoder = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    export(First(encoder, "input_features"), path, {"input": (torch.randn(2, 80, 3000), {0: "batch"})})


def wav2vec2(path):
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(First(model, "input_values"), path, {"input": (torch.randn(2, 16000), {0: "batch", 1: "samples"})})


def causal(repository):
    return transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)


def configured(config):
    return First(AutoModel.from_config(config), "pixel_values")


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MAKERS = {
    "resnet18": lambda path: traced(resnet18(), path, {"input": torch.zeros(1, 3, 224, 224)}),
    "mobilenetv2": lambda path: traced(mobilenet_v2(), path, {"input": torch.zeros(1, 3, 224, 224)}, {0: "batch"}),
    "minilm": fetched("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-optimised": optimised_minilm,
    "minilm-float16": narrow_minilm,
    "resnet50": vision("microsoft/resnet-50"),
    "vit": vision("google/vit-base-patch16-224", axes=["batch"]),
    "whisper": whisper,
    "distilgpt2": lambda path: decoder(causal("distilbert/distilgpt2"), path, 12, 64),
    "unet": lambda path: export(UNet(), path, images(64)),
    "lstm": lambda path: export(Tagger(nn.LSTM), path, {"input_ids": tokens()}),
    "piper": fetched("rhasspy/piper-voices", VOICE, VOICE + ".json"),
    "kokoro": kokoro,
    "wav2vec2": wav2vec2,
    "dinov2": lambda path: export(
        First(AutoModel.from_pretrained("facebook/dinov2-small"), "pixel_values"), path, images()
    ),
    "convnext": lambda path: export(configured(transformers.ConvNextConfig()), path, images()),
    "segformer": lambda path: export(configured(transformers.SegformerConfig()), path, images(128)),
    "smollm": lambda path: decoder(causal("HuggingFaceTB/SmolLM2-135M-Instruct"), path, 3, 64),
    "gru": lambda path: traced(Tagger(nn.GRU), path, {"input_ids": tokens()[0][:1]}, tokens()[1]),
}
MAKERS |= {
    "minilm-int8": fetched("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "minilm-4bit": few_bit_minilm,
    "resnet50-qdq": calibrated(MAKERS["resnet50"]),
    "mobilenetv2-qdq": calibrated(MAKERS["mobilenetv2"]),
}

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        torch.manual_seed(0)
        MAKERS[name](folder / f"{name}.onnx")
