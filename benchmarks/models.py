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

VIT = "google/vit-base-patch16-224"
IMAGE_MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    VIT,
]
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2 = "distilbert/distilgpt2"


def download(name: str) -> Any:
    transformers.logging.disable_progress_bar()
    if name == VIT:
        return transformers.AutoModelForImageClassification.from_pretrained(name)
    if name == DISTILBERT:
        return transformers.AutoModelForSequenceClassification.from_pretrained(name)
    if name == DISTILGPT2:
        return transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()


def convert(name: str, module: Any) -> quantopt.Model:
    """Image models get batch 1; text models get any batch and length."""
    if name in IMAGE_MODELS:
        return quantopt.from_torch(module, (torch.zeros(1, 3, 224, 224),))
    names = ["input_ids", "attention_mask"] if name == DISTILBERT else ["input_ids"]
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in names)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    return quantopt.from_torch(module, example, dynamic_shapes=[sizes] * len(names))


def read_photos(data: Path, name: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The photos as [N, 1, 3, 224, 224], normalized for the model, in a seeded order."""
    mean, std = (0.5, 0.5) if name == VIT else ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with zipfile.ZipFile(data / "imagenet_even.zip") as archive:
        files = np.random.default_rng(0).permutation(sorted(archive.namelist()))
        pixels = np.stack([Image.open(archive.open(file)).convert("RGB") for file in files])
    images = (pixels / np.float32(255) - np.array(mean, np.float32)) / np.array(std, np.float32)
    labels = np.array([int(Path(file).stem) for file in files])
    return images.transpose(0, 3, 1, 2)[:, np.newaxis], labels
