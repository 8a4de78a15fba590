"""Mixtures of experts and recurrent layers, in small random models, against transformers."""

import subprocess

import numpy as np
import pytest
from small_transformers import (
    DECODERS,
    MAX_LENGTH,
    RECURRENT,
    TOKENS,
    WITH_EXPERTS,
    WORDS,
    load,
    make,
    sample,
    torch,
    transformers,
)
from support import relative_error
from test_transformers import feed

import quantopt


@pytest.mark.parametrize("kind", sample(*WITH_EXPERTS, *RECURRENT, always=["qwen3_next", "mamba2"]))
def test_logits_and_tokens(kind):
    source, _, run = load(kind)
    np.testing.assert_allclose(feed(run), source(TOKENS).logits, atol=2e-4)
    padded = TOKENS[:, :18].view(2, 9) * (torch.arange(9) >= torch.tensor([[0], [3]]))
    for options in {}, {"num_beams": 2}:
        options |= {"attention_mask": padded != 0, "max_new_tokens": 20}
        assert run.generate(padded, **options).equal(source.generate(padded, **options))


def test_recurrent_state_is_forked_or_starts_again(tmp_path):
    source, model, _ = load("mamba2")
    model.export(tmp_path, "host")
    run = quantopt.load_compiled(tmp_path)
    run(TOKENS[:, :20])
    other = run.fork()
    with pytest.raises(quantopt.Error, match="recurrent layers cannot go back"):
        run.truncate(10)
    for prompt in TOKENS[:, :25], TOKENS[:, :10].repeat(1, 3):
        expected = source.generate(prompt, max_new_tokens=9)
        np.testing.assert_array_equal(run.generate(prompt, max_new_tokens=9), expected)
    np.testing.assert_allclose(other(TOKENS[:, 20:]), source(TOKENS).logits[:, -1:], atol=1e-4)
    with pytest.raises(quantopt.Error, match=f"holds at most {MAX_LENGTH}"):
        other(TOKENS)


@pytest.mark.parametrize("kind", sample(*RECURRENT, always=["mamba2"]))
def test_recurrent_models_quantize(kind):
    source, model, _ = load(kind)
    quantized = model.quantize(torch.randint(WORDS, (8, 40), generator=torch.Generator()))
    assert "quantopt.matmul" in str(quantized)
    error = relative_error(feed(quantized.compile()), source(TOKENS).logits.numpy())
    assert -20 * np.log10(error) > quantized.sqnr - 5


@pytest.mark.parametrize("form", ["eager", "batched_mm"])
def test_experts_in_any_form_are_layers(form):
    source = make(
        "granitemoe",
        num_hidden_layers=1,
        hidden_size=256,
        tie_word_embeddings=True,
        logits_scaling=6.0,
    )
    source.set_experts_implementation(form)
    text = str(quantopt.from_transformers(source, check=False).quantize(TOKENS.view(2, 20), bits=8))
    assert source.config._experts_implementation == form
    assert '"model.layers.0.block_sparse_moe.experts.down_proj.3"' in text
    # The factor on the logits must not part the last layer from the embedding table.
    assert f"tensor<{WORDS}x256x" not in text


@pytest.mark.parametrize("kind", sample(*DECODERS, *WITH_EXPERTS, *RECURRENT, always=["qwen3_moe"]))
def test_a_saved_module_has_its_bits(kind, tmp_path):
    # In narrower models, the normalizations' weights alone would be over 5%.
    wider = {"hidden_size": 512, "num_heads": 64, "ffn_dim": 512, "word_embed_proj_dim": 512}
    wider |= dict.fromkeys(["intermediate_size", "moe_intermediate_size"], 256)
    own = (DECODERS | WITH_EXPERTS | RECURRENT)[kind]
    source = make(kind, **{name: size for name, size in wider.items() if name in own})
    model = quantopt.from_transformers(source, MAX_LENGTH, check=False)
    quantized = model.quantize(TOKENS.view(2, 20), bits=4.5)
    quantized.save(tmp_path / "q.mlirbc")
    bare = ["--emit-bytecode", "--elide-resource-data-from-bytecode"]
    graph = subprocess.check_output(["quant-opt", tmp_path / "q.mlirbc", *bare])
    bits = 8 * ((tmp_path / "q.mlirbc").stat().st_size - len(graph)) / source.num_parameters()
    assert bits == pytest.approx(4.5, rel=0.05)


def test_a_layer_that_cannot_load_is_named_in_one_line():
    config = transformers.MambaConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=1)
    with pytest.raises(quantopt.Error, match=r"^[^\n]*layers of the type 'MambaMixer'[^\n]*$"):
        quantopt.from_transformers(transformers.MambaForCausalLM(config))
