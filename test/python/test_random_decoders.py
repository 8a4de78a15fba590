"""Seeded decoders, whose attention and caches every target must run as `reference` does.

One runs for every ten of `QUANTOPT_GRAPHS`.
"""

import os

import numpy as np
import pytest
from emulator import compile_for
from support import VECTOR_TARGETS, VNNI_TARGETS, relative_error

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")

WORDS = 50
#: Against transformers, by the type of the cache.
TOLERANCES = {"f32": 1e-4, "f16": 5e-3, "int8": 0.1}


def feed(run, pieces):
    return np.concatenate([run(piece, range(piece.shape[1])) for piece in pieces], axis=1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUANTOPT_GRAPHS", "12")) // 10))
def test_pieces_through_a_cache(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    torch.manual_seed(seed)
    key_heads = pick(1, 2, 3)
    config = transformers.MistralConfig(
        vocab_size=WORDS,
        hidden_size=pick(36, 72, 144),
        intermediate_size=pick(40, 64),
        num_hidden_layers=1,
        num_key_value_heads=key_heads,
        num_attention_heads=key_heads * pick(1, 2, 3),
        head_dim=pick(2, 8, 20, 32, 64),
        sliding_window=pick(None, 5, 40),
        initializer_range=0.1,
    )
    source = transformers.MistralForCausalLM(config).eval().requires_grad_(False)
    lengths = [pick(1, 1, 2, 7, 16, 33, 70) for _ in range(6)]
    tokens = torch.randint(WORDS, (1, sum(lengths)))
    pieces, cache = tokens.split(lengths, 1), pick(*TOLERANCES)
    # The last piece fills the cache.
    model = quantopt.from_transformers(source, sum(lengths), cache=cache, check=False)
    exact = source(tokens).logits.numpy()
    for target in (*VECTOR_TARGETS, VNNI_TARGETS[seed % 2], "sm_80"):
        run = compile_for(model, target, 1 + seed % 2)
        assert relative_error(feed(run, pieces), exact) < TOLERANCES[cache]
        with pytest.raises(quantopt.Error, match="full"):
            run(pieces[0])

    # A float sum in another order can move a value to the next code.
    options = pick({}, {"bits": 7}, {"weights": "nf4"}, {"scheme": "dynamic"})
    quantized = model.quantize([tokens], min_sqnr=-999, **options)
    expected = feed(quantized.compile("reference"), pieces)
    quantized.export(tmp_path / "m.so")
    library = quantopt.load_compiled(tmp_path / "m.so")
    for run in (
        quantized.compile(pick(*VECTOR_TARGETS)),
        compile_for(quantized, "sm_90"),
        lambda tokens, positions: library(tokens.numpy(), np.array(positions)),
    ):
        assert relative_error(feed(run, pieces), expected) < relative_error(expected, exact)
