"""Mixtures of experts and recurrent layers, in small random models, against transformers."""

import numpy as np
import pytest
from small_transformers import (
    MAX_LENGTH,
    RECURRENT,
    TOKENS,
    WITH_EXPERTS,
    WORDS,
    load,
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
    assert source.config._experts_implementation != "batched_mm"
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
def test_recurrent_models_quantize(kind, recwarn):
    source, model, _ = load(kind)
    quantized = model.quantize(torch.randint(WORDS, (8, 40), generator=torch.Generator()))
    assert any("experts hold" in str(w.message) for w in recwarn) == (kind == "qwen3_next")
    assert "quantopt.matmul" in str(quantized)
    error = relative_error(feed(quantized.compile()), source(TOKENS).logits.numpy())
    assert -20 * np.log10(error) > quantized.sqnr - 5


def test_a_layer_that_cannot_load_is_named_in_one_line():
    config = transformers.MambaConfig(vocab_size=WORDS, hidden_size=16, num_hidden_layers=1)
    with pytest.raises(quantopt.Error, match=r"^[^\n]*layers of the type 'MambaMixer'[^\n]*$"):
        quantopt.from_transformers(transformers.MambaForCausalLM(config))
