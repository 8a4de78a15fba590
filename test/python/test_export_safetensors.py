"""Exported Hugging Face folders, as transformers runs them."""

import numpy as np
import pytest
from support import may_miss_budget, relative_error

import quantopt

pytest.importorskip("compressed_tensors", reason="needs quantopt[safetensors]")

import torch
import transformers
from folder_rules import assert_loads_in_vllm

from quantopt.exporters.safetensors import SafetensorsExporter

TOKENS = np.random.default_rng(0).integers(0, 200, (16, 1, 24))


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=200,
        hidden_size=192,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        use_cache=False,
    )
    module = transformers.LlamaForCausalLM(config).eval()
    return module, quantopt.from_torch(module, torch.tensor(TOKENS[0]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scheme": "fp8"},
        {"weights": "i4", "group_size": 64},
        {"bits": 6},
        {"overrides": {"model.layers.0.mlp.up_proj": "float"}},
    ],
)
@may_miss_budget
def test_the_folder_has_the_reported_error(llama, tmp_path, options):
    module, model = llama
    quantized = model.quantize(list(TOKENS), deploy="safetensors", **options)
    quantized.export(tmp_path / "q")
    assert_loads_in_vllm(tmp_path / "q", module)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "q")
    with torch.no_grad():
        exact, actual = (m(torch.tensor(TOKENS[:, 0])).logits.numpy() for m in (module, loaded))
    own = np.concatenate(list(map(quantized.compile(), TOKENS)))
    assert relative_error(actual, exact) == pytest.approx(relative_error(own, exact), rel=0.1)
    size = (tmp_path / "q" / "model.safetensors").stat().st_size
    assert size < 2.5 * sum(parameter.numel() for parameter in module.parameters())
    assert not hasattr(module.config, "quantization_config")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "u8"}, "give weights=i8 or weights=i4"),
        ({"weights": "i4"}, "needs a group_size"),
        ({"weights": "i4", "group_size": 128}, "group_size of at most 64"),
        ({"layers": ["model.layers.0.mlp.up_proj"]}, "add 'model.layers.0.mlp.gate_proj'"),
        ({"scheme": "int8"}, "give scheme=dynamic or scheme=fp8"),
    ],
)
def test_refusals(llama, options, message):
    with pytest.raises(quantopt.Error, match=message):
        llama[1].quantize(deploy="safetensors", **options)


@pytest.mark.parametrize(("inner", "form"), [(128, "float8 block"), (160, "float8 channel")])
def test_fp8_is_planned_as_the_folder_has_it(tmp_path, inner, form):
    """Native code takes out a part that the rows of the weights share, and a folder cannot."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": inner, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=200, num_attention_heads=2, use_cache=False, **sizes
    )
    module = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    module.model.layers[0].mlp.down_proj.weight += torch.randn(inner)
    model = quantopt.from_torch(module, torch.tensor(TOKENS[0]), check=False)
    quantized = model.quantize(deploy="safetensors", scheme="fp8")
    quantized.export(tmp_path / "q", check=False)
    assert set(assert_loads_in_vllm(tmp_path / "q", module).values()) == {form}
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "q")
    exact, actual = (m(torch.tensor(TOKENS[0])).logits.detach().numpy() for m in (module, loaded))
    own = quantized.compile()(TOKENS[0])
    assert relative_error(actual, own) < 0.2 * relative_error(own, exact)


@pytest.mark.parametrize(
    ("role", "message"),
    [
        ("weight_scale", "the first layer to differ is aten.linear 'model.layers.0.mlp.up_proj'"),
        ("scale", "transformers cannot load the exported model"),
    ],
)
def test_the_check_finds_a_fault(llama, tmp_path, monkeypatch, role, message):
    convert, spoiled = SafetensorsExporter.convert, llama[0].model.layers[0].mlp.up_proj.weight

    def spoil(self, weight, planned):
        scheme, tensors = convert(self, weight, planned)
        if torch.equal(weight, spoiled):
            tensors[role] = 2 * tensors.pop("weight_scale")
        return scheme, tensors

    monkeypatch.setattr(SafetensorsExporter, "convert", spoil)
    with pytest.raises(quantopt.Error, match=message):
        llama[1].quantize(deploy="safetensors").export(tmp_path / "q")
    assert not (tmp_path / "q").exists()


def test_a_model_inside_the_users_module(llama, tmp_path):
    class LastToken(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = llama[0]

        def forward(self, tokens):
            return self.body(tokens).logits[:, -1]

    module = LastToken()
    quantized = quantopt.from_torch(module, torch.tensor(TOKENS[0])).quantize(deploy="safetensors")
    quantized.export(tmp_path / "q")
    assert module.body is llama[0]
    assert len(assert_loads_in_vllm(tmp_path / "q", llama[0])) == 7

    (tmp_path / "q" / "consolidated.safetensors").touch()
    with pytest.raises(quantopt.Error, match=r"vLLM would load '.*consolidated"):
        quantized.export(tmp_path / "q")


def test_experts_and_their_router_stay_in_float(tmp_path):
    """To vLLM, a target of "Linear" would say that the experts are quantized too."""
    sizes = ("hidden_size", "moe_intermediate_size", "shared_expert_intermediate_size")
    config = transformers.Qwen2MoeConfig(
        **dict.fromkeys(sizes, 32),
        vocab_size=200,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts=4,
        use_cache=False,
    )
    torch.manual_seed(0)
    module = transformers.Qwen2MoeForCausalLM(config).eval()
    module.set_experts_implementation("batched_mm")
    model = quantopt.from_torch(module, torch.tensor(TOKENS[0]), check=False)
    with pytest.raises(quantopt.Error, match="float experts beside integers; give scheme=fp8"):
        model.quantize(deploy="safetensors")
    model.quantize(deploy="safetensors", scheme="fp8").export(tmp_path / "q")
    assert len(assert_loads_in_vllm(tmp_path / "q", module)) == 7
    assert '"Linear"' not in (tmp_path / "q" / "config.json").read_text()


def test_it_needs_a_model_of_transformers():
    model = quantopt.from_torch(torch.nn.Linear(8, 8), torch.ones(1, 8))
    with pytest.raises(quantopt.Error, match="needs a model of transformers"):
        model.quantize(deploy="safetensors")
