"""The pretrained models that the benchmarks and the large tests use."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

import quantopt

RESNET18 = "timm/resnet18.a1_in1k"
RESNET50 = "timm/resnet50.a1_in1k"
MOBILENET = "timm/mobilenetv2_100.ra_in1k"
EFFICIENTNET = "timm/efficientnet_b0.ra_in1k"
VIT = "google/vit-base-patch16-224"
IMAGE_MODELS = [RESNET18, RESNET50, MOBILENET, EFFICIENTNET, VIT]
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DINO = "facebook/dinov2-small"
UNTUNED_IMAGES = ["timm/resnet34.a1_in1k", "timm/mobilenetv3_large_100.ra_in1k", DINO]
UNTUNED_TEXTS = ["intfloat/e5-small-v2", "google-bert/bert-base-uncased"]


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Takes a transformer's logits out of their record."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, mask: Any = None) -> Any:
        return (self.model(x) if mask is None else self.model(x, mask)).logits


class Embedding(Logits):
    """A sentence's embedding is the mean of its tokens'."""

    def forward(self, x: Any, mask: Any = None) -> Any:
        weights = mask.unsqueeze(-1).float()
        return (self.model(x, mask).last_hidden_state * weights).sum(1) / weights.sum(1)


class Pooled(Logits):
    """An image's embedding is that of its first token."""

    def forward(self, x: Any, mask: Any = None) -> Any:
        return self.model(x).pooler_output


def takes_images(name: str) -> bool:
    return name in IMAGE_MODELS or name in UNTUNED_IMAGES


def download(name: str) -> Any:
    transformers.logging.disable_progress_bar()
    if name == VIT:
        module = Logits(transformers.AutoModelForImageClassification.from_pretrained(name))
    elif name == DISTILBERT:
        module = Logits(transformers.AutoModelForSequenceClassification.from_pretrained(name))
    elif name == DISTILGPT2:
        module = Logits(transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False))
    elif name == DINO:
        module = Pooled(transformers.AutoModel.from_pretrained(name))
    elif name == MINILM or name in UNTUNED_TEXTS:
        module = Embedding(transformers.AutoModel.from_pretrained(name, add_pooling_layer=False))
    else:
        module = timm.create_model(f"hf-hub:{name}", pretrained=True)
    return module.eval()


def convert(name: str, module: Any, check: bool = True) -> quantopt.Model:
    """Text models take any batch and length, and ResNet-50 any batch."""
    batch = {0: torch.export.Dim("batch")}
    if name == RESNET50:
        return quantopt.from_torch(
            module, (torch.zeros(2, 3, 224, 224),), dynamic_shapes=[batch], check=check
        )
    if takes_images(name):
        return quantopt.from_torch(module, (torch.zeros(1, 3, 224, 224),), check=check)
    count = 1 if name == DISTILGPT2 else 2
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(count))
    sizes = batch | {1: torch.export.Dim("length", max=512)}
    return quantopt.from_torch(module, example, dynamic_shapes=[sizes] * count, check=check)


def read_photos(data: Path, name: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The photos as [N, 1, 3, 224, 224], normalized for the model, in a seeded order."""
    mean, std = (0.5, 0.5) if name == VIT else ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with zipfile.ZipFile(data / "imagenet_even.zip") as archive:
        files = np.random.default_rng(0).permutation(sorted(archive.namelist()))
        pixels = np.stack([Image.open(archive.open(file)).convert("RGB") for file in files])
    images = (pixels / np.float32(255) - np.array(mean, np.float32)) / np.array(std, np.float32)
    labels = np.array([int(Path(file).stem) for file in files])
    return images.transpose(0, 3, 1, 2)[:, np.newaxis], labels
