"""Download or export the ONNX models that the importer is checked and timed on.

    python export.py FOLDER [MODEL ...]

NAME.onnx comes from PyTorch's default exporter, and NAME-torchscript.onnx from its older one. A
file that is there already is kept. resnet18, mobilenet and unet have random weights.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from inputs import DOWNLOADED, EXPORTED, GPT2_LAYERS, inputs
from torch import Tensor, nn


class Positional(nn.Module):
    """A model that takes and gives only tensors."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors: Tensor) -> Any:
        return self.call(self.model, *tensors)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        wide, narrow = widths[:0:-1], widths[-2::-1]
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in narrow)
        self.merge = nn.ModuleList(map(self.block, wide, narrow))
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(before: int, after: int) -> nn.Module:
        first, second = (nn.Conv2d(n, after, 3, padding=1, bias=False) for n in (before, after))
        return nn.Sequential(
            first, nn.BatchNorm2d(after), nn.ReLU(), second, nn.BatchNorm2d(after), nn.ReLU()
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)


def calibrated(model: nn.Module) -> nn.Module:
    """With the batch statistics of noise, so that random weights neither vanish nor explode."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(4, 3, 96, 96))
    return model


def classify(model: nn.Module, pixels: Tensor) -> Tensor:
    return model(pixels).logits


def transcribe(model: nn.Module, features: Tensor, ids: Tensor) -> Tensor:
    return model(input_features=features, decoder_input_ids=ids).logits


def decode(model: nn.Module, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
    cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
    logits = model(input_ids=ids, past_key_values=cache, use_cache=True).logits
    return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def network(name: str) -> nn.Module:
    images = transformers.AutoModelForImageClassification
    match name:
        case "resnet18":
            config = transformers.ResNetConfig(
                layer_type="basic",
                depths=[2, 2, 2, 2],
                hidden_sizes=[64, 128, 256, 512],
                num_labels=1000,
            )
            return Positional(calibrated(images.from_config(config)), classify)
        case "mobilenet":
            config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
            return Positional(calibrated(images.from_config(config)), classify)
        case "unet":
            return Positional(calibrated(UNet()), nn.Module.__call__)
        case "resnet50":
            return Positional(images.from_pretrained("microsoft/resnet-50"), classify)
        case "vit":
            return Positional(images.from_pretrained("google/vit-base-patch16-224"), classify)
        case "whisper":
            speech = transformers.WhisperForConditionalGeneration
            return Positional(speech.from_pretrained("openai/whisper-tiny"), transcribe)
        case "distilgpt2":
            text = transformers.AutoModelForCausalLM
            return Positional(text.from_pretrained("distilbert/distilgpt2"), decode)
    raise SystemExit(f"no model {name!r}; there are {', '.join([*DOWNLOADED, *EXPORTED])}")


def symbolic_axes(model: str, argument: str) -> dict[int, str]:
    if argument.endswith("input_ids"):
        return {0: "batch", 1: "tokens"}
    if argument.startswith("past"):
        return {0: "batch", 2: "past"}
    return {0: "batch"} if model != "unet" else {0: "batch", 2: "height", 3: "width"}


def export(name: str, path: Path, dynamo: bool) -> None:
    torch.manual_seed(0)
    model = network(name).eval()
    given = inputs(name, batch=2, tokens=3)  # A size of 1 would be taken for a constant.
    axes = {argument: symbolic_axes(name, argument) for argument in given}
    cached = range(GPT2_LAYERS if name == "distilgpt2" else 0)
    outputs = ["logits", *(f"present.{n}.{part}" for n in cached for part in ("key", "value"))]
    options = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, given.values())),
        path,
        input_names=[*given],
        output_names=outputs,
        dynamo=dynamo,
        verbose=False,
        **options,
    )


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in names or [*DOWNLOADED, *EXPORTED]:
        for suffix in [""] if name in DOWNLOADED else ["", "-torchscript"]:
            if (path := folder / f"{name}{suffix}.onnx").exists():
                continue
            if name in DOWNLOADED:
                shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", DOWNLOADED[name]), path)
            else:
                export(name, path, dynamo=not suffix)
            print(path, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
