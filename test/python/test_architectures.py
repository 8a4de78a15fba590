"""Many architectures with random weights, from PyTorch and from ONNX, with a dynamic batch.

Run with `scripts/test -m large -k architectures`, and quantopt[large].
"""

import inspect

import numpy as np
import pytest
import torch
from support import count_layers, relative_error

import quantopt

pytestmark = pytest.mark.large

# With the side of an image.
TORCHVISION = {
    **dict.fromkeys(["alexnet", "convnext_tiny", "densenet121", "efficientnet_b0"], 64),
    **dict.fromkeys(["googlenet", "mnasnet0_5", "mobilenet_v3_small", "regnet_y_400mf"], 64),
    **dict.fromkeys(["resnet18", "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1"], 64),
    **dict.fromkeys(["deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"], 64),
    "swin_t": 224,
}
TIMM = {
    **dict.fromkeys(["edgenext_xx_small", "ghostnet_050", "mobilevit_xxs", "nf_regnet_b0"], 64),
    **dict.fromkeys(["poolformer_s12", "pvt_v2_b0", "repvgg_a0", "resnest14d"], 64),
    **dict.fromkeys(["tf_efficientnet_lite0", "xcit_nano_12_p16_224"], 64),
    **dict.fromkeys(["deit_tiny_patch16_224", "levit_128s", "resmlp_12_224"], 224),
}
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = SMALL | {"intermediate_size": 128}
TEXT = ENCODER | {"vocab_size": 500, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
BOTH = {"d_model": 64} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
}
SPEECH = ENCODER | {"conv_dim": (32,) * 7, "num_conv_pos_embeddings": 16}
# With the settings of its configuration, and the kinds of its inputs.
TRANSFORMERS = {
    "AlbertForSequenceClassification": (TEXT, "text"),
    "BertForQuestionAnswering": (TEXT, "text"),
    "DebertaV2Model": (TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, "text"),
    "MPNetModel": (TEXT, "text"),
    "RobertaForMaskedLM": (TEXT, "text"),
    "BloomForCausalLM": (SMALL | {"vocab_size": 500}, "text"),
    "GPT2LMHeadModel": (SMALL | {"vocab_size": 500}, "text"),
    "Gemma2ForCausalLM": (DECODER, "text"),
    "LlamaForCausalLM": (DECODER, "text"),
    "Qwen3ForCausalLM": (DECODER, "text"),
    "BartForConditionalGeneration": (BOTH | {"vocab_size": 500}, "text answer"),
    "T5ForConditionalGeneration": (
        SMALL | {"vocab_size": 500, "num_decoder_layers": 2},
        "text answer",
    ),
    "CLIPVisionModel": (ENCODER | {"image_size": 64, "patch_size": 16}, "image"),
    "Dinov2Model": (SMALL | {"image_size": 96, "patch_size": 16}, "image"),
    "SegformerForSemanticSegmentation": ({"depths": [1] * 4}, "image"),
    "HubertModel": (SPEECH, "sound"),
    "Wav2Vec2ForCTC": (SPEECH, "sound"),
    "WhisperModel": (BOTH | {"max_source_positions": 50}, "spectrum answer"),
}


def make_model(name):
    """Returns the module, and a function from the size of a batch to its inputs."""
    torch.manual_seed(0)
    if name in TRANSFORMERS:
        kind = getattr(pytest.importorskip("transformers"), name)
        settings, needs = TRANSFORMERS[name]
        return kind(kind.config_class(**settings)), lambda batch: make_inputs(needs, batch)
    if name in TIMM:
        module = pytest.importorskip("timm").create_model(name)
    else:
        settings = {"weights_backbone": None} if "large" in name else {}
        module = pytest.importorskip("torchvision").models.get_model(name, **settings)
    side = (TORCHVISION | TIMM)[name]
    key = next(iter(inspect.signature(module.forward).parameters))
    return module, lambda batch: {key: torch.randn(batch, 3, side, side)}


def make_inputs(needs, batch):
    mask = (torch.arange(12) < torch.randint(6, 13, (batch, 1))).long()
    kinds = {
        "text": {"input_ids": torch.randint(3, 500, (batch, 12)), "attention_mask": mask},
        "answer": {"decoder_input_ids": torch.randint(3, 500, (batch, 5))},
        "image": {"pixel_values": torch.randn(batch, 3, 64, 64)},
        "sound": {"input_values": torch.randn(batch, 4000)},
        "spectrum": {"input_features": torch.randn(batch, 80, 100)},
    }
    return {key: value for need in needs.split() for key, value in kinds[need].items()}


class FirstResult(torch.nn.Module):
    """As users wrap a model for the ONNX exporter."""

    def __init__(self, module, names):
        super().__init__()
        self.module, self.names = module, list(names)

    def forward(self, *inputs):
        result = self.module(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, torch.Tensor) else next(iter(result.values()))


def import_model(module, example, route, folder):
    sizes = {name: {0: torch.export.Dim.DYNAMIC} for name in example}
    if route == "torch":
        return quantopt.from_torch(module, example, dynamic_shapes=sizes)
    # With its fused attention, the exporter fails on T5.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        torch.onnx.export(
            FirstResult(module, example).eval(),
            tuple(example.values()),
            folder / "m.onnx",
            input_names=list(example),
            dynamic_shapes=[tuple(sizes.values())],
        )
    return quantopt.load(folder / "m.onnx")


@pytest.mark.parametrize("route", ["torch", "onnx"])
@pytest.mark.parametrize("name", [*TORCHVISION, *TIMM, *TRANSFORMERS])
def test_architecture(name, route, tmp_path):
    module, make_batch = make_model(name)
    # Some layers start at zero, which would hide all that comes before them.
    for weights in module.eval().parameters():
        if not weights.any():
            torch.nn.init.normal_(weights, std=0.02)
    model = import_model(module, make_batch(2), route, tmp_path)
    quantized = model.quantize([make_batch(4) for _ in range(2)])
    assert count_layers(quantized)
    functions = {model.compile(): 1e-3, quantized.compile(): 0.2}
    for batch in (1, 3):
        inputs = make_batch(batch)
        with torch.no_grad():
            expected = FirstResult(module, inputs)(*inputs.values()).numpy()
        for function, tolerance in functions.items():
            results = function(**inputs)
            first = results if isinstance(results, np.ndarray) else results[0]
            assert relative_error(first, expected) < tolerance
