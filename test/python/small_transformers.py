"""Small random models of transformers, each imported once for all tests."""

import functools
import string

import pytest

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")

WORDS, MAX_LENGTH = 96, 48
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
PAIRED = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 64)]
} | {"d_model": 32, "init_std": 0.2}
DECODERS = {
    "llama": GATED,
    "gpt2": SIZES,
    "mistral": GATED | {"sliding_window": 6},
    "qwen3": GATED,
    "gemma2": GATED | {"sliding_window": 6},
    "gpt_neox": SIZES | {"intermediate_size": 128},
    "opt": SIZES | {"ffn_dim": 128, "word_embed_proj_dim": 64},
    "phi3": GATED,
}
EXPERTS = GATED | {"num_experts_per_tok": 2, "intermediate_size": 32}
NARROW_EXPERTS = EXPERTS | {"moe_intermediate_size": 32}
WITH_EXPERTS = {
    **dict.fromkeys(["mixtral", "granitemoe"], EXPERTS | {"num_local_experts": 4}),
    "gpt_oss": EXPERTS | {"num_local_experts": 4, "sliding_window": 6},
    "qwen3_moe": NARROW_EXPERTS | {"num_experts": 4},
    "deepseek_v3": NARROW_EXPERTS
    | {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
    | {"kv_lora_rank": 16, "q_lora_rank": 16, "num_key_value_heads": 4, "head_dim": 8}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16},
}
RECURRENT = {
    "lfm2": GATED | {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"hidden_size": 32, "num_hidden_layers": 1, "num_heads": 4, "head_dim": 16}
    | {"n_groups": 2, "state_size": 8, "chunk_size": 16},
    "qwen3_next": NARROW_EXPERTS
    | {"layer_types": ["linear_attention", "full_attention"], "num_experts": 4}
    | {"shared_expert_intermediate_size": 32, "linear_num_key_heads": 2}
    | {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 16},
}
WITH_ENCODERS = {
    "whisper": PAIRED
    | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
    "bart": PAIRED,
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 2},
}
TOKENS = torch.randint(3, WORDS, (1, 40), generator=torch.Generator().manual_seed(0))


# Whisper's words end with its special tokens, and then a timestamp for each position.
WHISPER_SETTINGS = {
    "lang_to_id": {"<|en|>": 68, "<|fr|>": 69},
    "task_to_id": {"translate": 70, "transcribe": 71},
    "prev_sot_token_id": 72,
    "no_timestamps_token_id": 74,
    "suppress_tokens": [1, 68, 69, 70, 71, 72, 73],
    "is_multilingual": True,
    "alignment_heads": [[0, 0]],
    "max_initial_timestamp_index": 1,
    "max_length": 12,
    "_from_model_config": False,
}


def make(kind, **changes):
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    settings = (DECODERS | WITH_EXPERTS | RECURRENT | WITH_ENCODERS)[kind] | special | changes
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=WORDS, initializer_range=0.1, **settings
    )
    task = (
        "SpeechSeq2Seq"
        if kind == "whisper"
        else "Seq2SeqLM"
        if kind in WITH_ENCODERS
        else "CausalLM"
    )
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    if kind == "whisper":
        vars(model.generation_config).update(WHISPER_SETTINGS)
    return model.eval().requires_grad_(False)


TEMPLATE = """
{%- for message in messages %}
  {% if message.role not in ("system", "user", "assistant") %}
    {{- raise_exception("unknown role " + message.role) }}
  {% endif %}
  {{- bos_token + message.role[0] }} {% generation %}{{ message.content }}{% endgeneration %}
  {{- eos_token }}
{%- endfor %}
{% if tools %}{{ tools | tojson }}{% endif %}
{% if add_generation_prompt %}{{ bos_token }}a{% endif %}"""


def make_tokenizer():
    """Like Llama's, it marks the starts of words, and spells other characters in bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    words = ["<pad>", "<s>", "</s>", "<unk>", *'▁\n.,?{}[]:"', *string.ascii_lowercase]
    words += [f"<0x{byte:02X}>" for byte in sorted(set("é日本\x1b".encode()))]
    merges = [("▁", letter) for letter in string.ascii_lowercase]
    merges += [(letter, "e") for letter in string.ascii_lowercase]
    merges = merges[: WORDS - len(words)]
    ids = {word: number for number, word in enumerate([*words, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=TEMPLATE, **special
    )


@functools.cache
def load(kind):
    source = make(kind)
    model = quantopt.from_transformers(source, MAX_LENGTH, tokenizer=make_tokenizer())
    return source, model, model.compile()


def count_tokens(monkeypatch):
    """Returns a list that gets the number of tokens in each call of compiled code."""
    counts, original = [], quantopt.Function._allocate_results

    def count(self, session, inputs):
        counts.append(inputs[0].size)
        return original(self, session, inputs)

    monkeypatch.setattr(quantopt.Function, "_allocate_results", count)
    return counts


def sample(*kinds, always):
    return [k if k in always else pytest.param(k, marks=pytest.mark.large) for k in kinds]
