"""Makes or fetches the ONNX files that `models.py` times: `python benchmarks/networks.py FOLDER`.

ResNet-18 has the weights of timm/resnet18.a1_in1k, and MiniLM is Xenova/all-MiniLM-L6-v2, both from Hugging Face.
MobileNetV2 has random weights. Batch norms stay in the exported files, for each runtime to fold.
"""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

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


def main(folder):
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    resnet = ResNet18()
    resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    for name, network in (("resnet18", resnet), ("mobilenetv2", mobilenet_v2())):
        options = {"input_names": ["input"], "opset_version": 17, "do_constant_folding": False, "dynamo": False}
        torch.onnx.export(network.eval(), torch.zeros(1, 3, 224, 224), folder / f"{name}.onnx", **options)
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
