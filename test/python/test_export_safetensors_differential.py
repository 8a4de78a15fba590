"""Seeded decoders through the exporter of folders, with the check off, and into transformers."""

import collections

import numpy as np
import pytest
from differential import SEED
from support import may_miss_budget, relative_error

import quantopt

pytest.importorskip("compressed_tensors", reason="needs quantopt[safetensors]")

import torch
import transformers
from folder_rules import assert_loads_in_vllm

FAMILIES = """cohere gemma2 gpt_neox granite llama mistral olmo2 opt phi phi3 qwen2 qwen3 stablelm
    starcoder2""".split()  # noqa: SIM905
OPTIONS = [
    {},
    {"min_sqnr": 36, "best_effort": True},
    {"scheme": "fp8"},
    {"weights": "i4", "group_size": 32},
    {"weights": "i8", "group_size": 32},
    {"bits": 5.5},
    {"bits": 7},
]


def make_decoder(rng):
    """Its layers have gains far apart, dead channels, and rows with a part in common."""
    heads, depth = int(rng.choice([2, 4])), int(rng.choice([16, 32, 48, 64]))
    width = int(rng.choice([96, 128, 256]))
    config = transformers.AutoConfig.for_model(
        rng.choice(FAMILIES).item(),
        vocab_size=100,
        hidden_size=heads * depth,
        word_embed_proj_dim=heads * depth,
        head_dim=depth,
        intermediate_size=width,
        ffn_dim=width,
        num_hidden_layers=int(rng.integers(1, 3)),
        num_attention_heads=heads,
        num_key_value_heads=heads // int(rng.choice([1, 2])),
        tie_word_embeddings=bool(rng.integers(2)),
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        use_cache=False,
    )
    torch.manual_seed(rng.integers(1 << 30))
    module = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for part in module.base_model.modules():
        if isinstance(part, torch.nn.Linear):
            weight = part.weight.normal_(0, rng.choice([0.3, 1, 1, 2]) * part.in_features**-0.5)
            weight += torch.randn(part.in_features) * weight.std() * rng.choice([0, 0, 1])
            weight[rng.random(len(weight)) < rng.choice([0, 0, 0.2])] *= rng.choice([0, 1e-8])
            weight[:, : rng.choice([0, 0, 0, 32])] = 0
            weight *= rng.random() > 0.03
            if part.bias is not None:
                part.bias.normal_(0, 0.1)
    return module.to([torch.float32, torch.bfloat16, torch.float16][rng.choice([0, 0, 0, 1, 2])])


def try_decoder(number, folder):
    """Returns how many layers got each format."""
    rng = np.random.default_rng([SEED, number])
    module, tokens = make_decoder(rng), rng.integers(3, 100, (16, 1, 24))
    options = dict(OPTIONS[number % len(OPTIONS)])
    names = [name for name, part in module.named_modules() if isinstance(part, torch.nn.Linear)]
    if "scheme" not in options and rng.random() < 0.3:
        options["overrides"] = {rng.choice(names[:-1]).item(): "float"}
    print(number, options, module.dtype, module.config)
    model = quantopt.from_torch(module, torch.tensor(tokens[0]), check=False)
    samples = list(tokens[:8]) if "min_sqnr" in options or rng.random() < 0.7 else None
    quantized = model.quantize(samples, deploy="safetensors", **options)
    quantized.export(folder / "q", check=False)
    formats = assert_loads_in_vllm(folder / "q", module)

    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder / "q")
    exact, planned = (np.concatenate(list(map(m.compile(), tokens))) for m in (model, quantized))
    with torch.no_grad():
        rounded, actual = (m(torch.tensor(tokens[:, 0])).logits.float() for m in (module, loaded))
    # In 16-bit floats, the model is that far from QuantOpt's result to begin with.
    floor = relative_error(rounded.numpy(), exact)
    allowed = 2**0.5 * np.hypot(relative_error(planned, exact), floor) + 1e-4
    assert relative_error(actual.numpy(), exact) < allowed
    return collections.Counter(formats.values())


def try_decoders(numbers, folder):
    counts = sum((try_decoder(number, folder) for number in numbers), collections.Counter())
    assert counts.total() >= 4 * len(numbers)
    assert {"float8 channel", "int4 group", "int8 group"} <= counts.keys()


@may_miss_budget
def test_decoders(tmp_path):
    try_decoders([1, 2, 5], tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("first", range(7, 300, 35))
@may_miss_budget
def test_more_decoders(first, tmp_path):
    try_decoders(range(first, first + 35), tmp_path)
