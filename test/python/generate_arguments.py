"""Seeded values for the arguments of transformers' `generate`."""

import functools
import inspect

import tokenizers
import torch
import transformers
from small_transformers import WORDS, make

#: For an argument that a later transformers adds.
ANY_VALUES = [True, 2]
NUM_FRAMES = 40

#: Values by the names that take them.
PLAIN_VALUES = {
    "do_sample early_stopping remove_invalid_values renormalize_logits output_attentions "
    "output_hidden_states output_logits output_scores return_dict_in_generate disable_compile "
    "low_memory use_mtp is_assistant return_timestamps condition_on_prev_tokens return_segments "
    "return_token_timestamps force_unique_generate_call is_multilingual token_healing": [True],
    "use_cache": [False, True],
    "synced_gpus": [False],
    "max_length": [14, 20],
    "max_new_tokens min_new_tokens": [1, 4, 9],
    "min_length": [12],
    "max_time": [1e3],
    "max_cache_len": [64],
    "num_beams num_return_sequences num_beam_groups top_k no_repeat_ngram_size "
    "encoder_no_repeat_ngram_size prompt_lookup_num_tokens prefill_chunk_size": [2, 3],
    "logits_to_keep": [0, 1, 2],
    "assistant_early_exit": [1],
    "cache_implementation": ["dynamic", "static", "quantized"],
    "cache_config": [{"nbits": 4}],
    "temperature top_p min_p top_h typical_p penalty_alpha assistant_confidence_threshold "
    "assistant_ensemble_weight time_precision time_precision_features": [0.3, 0.8],
    "epsilon_cutoff eta_cutoff no_speech_threshold": [0.003, 0.01, 0.02],
    "repetition_penalty encoder_repetition_penalty length_penalty guidance_scale "
    "diversity_penalty compression_ratio_threshold": [0.7, 1.5],
    "logprob_threshold": [-3.0, 0.0],
    "bad_words_ids force_words_ids": [[[5], [7, 9]]],
    "sequence_bias": [[[[5], 3.0], [[5, 7], 9.0]]],
    "suppress_tokens begin_suppress_tokens": [list(range(3, 50))],
    "forced_bos_token_id forced_eos_token_id pad_token_id bos_token_id decoder_start_token_id": [
        0,
        4,
        11,
    ],
    "eos_token_id": [None, 5, list(range(20, 40))],
    "exponential_decay_length_penalty": [(2, 1.6)],
    "watermarking_config": [transformers.WatermarkingConfig(bias=4.0)],
    "stop_strings": [list("0123456789abcdef")],
    "num_assistant_tokens_schedule": ["constant"],
    "speculation_type": ["dflash"],
    "dola_layers": ["high"],
    "compile_config": [transformers.CompileConfig()],
    "language": ["en", "french"],
    "task": ["transcribe", "translate"],
    "prompt_condition_type": ["first-segment", "all-segments"],
    "prompt_ids": [torch.tensor([72, 8, 9])],
}
#: What an argument needs to have any effect, by the names that need it.
COMPANIONS = {
    "temperature top_k top_p min_p top_h typical_p epsilon_cutoff eta_cutoff "
    "num_return_sequences": ["do_sample"],
    "early_stopping length_penalty num_beam_groups": ["num_beams"],
    "output_attentions output_hidden_states output_scores": ["return_dict_in_generate"],
    "stop_strings token_healing": ["tokenizer"],
    "negative_prompt_ids negative_prompt_attention_mask": ["guidance_scale", "negative_prompt_ids"],
    "decoder_attention_mask decoder_position_ids": ["decoder_input_ids"],
    "no_speech_threshold": ["logprob_threshold", "temperature"],
    "logprob_threshold compression_ratio_threshold": ["temperature"],
    "prompt_condition_type": ["prompt_ids", "condition_on_prev_tokens"],
}


def look_up(table, name, default):
    return next((value for names, value in table.items() if name in names.split()), default)


def list_names(model):
    """All that `generate`, its configuration and the model's `forward` take, but the prompt."""
    names = {*vars(transformers.GenerationConfig()), "tokenizer", "past_key_values"}
    for function in (transformers.GenerationMixin.generate, model.generate, model.forward):
        names |= set(inspect.signature(function).parameters)
    others = {"self", "kwargs", "inputs", "transformers_version", model.main_input_name}
    return sorted(name for name in names - others if not name.startswith("_"))


@functools.cache
def make_tokenizer():
    """Each token is a character."""
    vocabulary = {chr(ord("!") + word): word for word in range(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    special = dict(zip(["pad_token", "bos_token", "eos_token"], vocabulary, strict=False))
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, **special)


class Recorder(list):
    """A streamer."""

    def put(self, tokens):
        self.append(tokens.clone())

    def end(self):
        self.append("end")


class Draw:
    """The arguments of one call. A method gives the value for the argument of its name."""

    def __init__(self, model, rng):
        self.model, self.rng = model, rng
        self.rows, self.length = self.pick(1, 1, 2, 3), self.pick(1, 5, 8)
        self.takes_sound = model.main_input_name != "input_ids"
        self.frames = self.pick(NUM_FRAMES, NUM_FRAMES, 100)
        self.arguments = {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, name):
        if name in self.arguments:
            return
        if hasattr(self, name):
            self.arguments[name] = getattr(self, name)()
        else:
            self.arguments[name] = self.pick(*look_up(PLAIN_VALUES, name, ANY_VALUES))
        for other in look_up(COMPANIONS, name, []):
            self.add(other)

    def make_tokens(self, length):
        return torch.from_numpy(self.rng.integers(3, 60, (self.rows, length)))

    def make_floats(self, *shape):
        return torch.from_numpy(self.rng.standard_normal((self.rows, *shape), "float32"))

    def make_mask(self, length):
        mask = torch.ones(self.rows, length, dtype=torch.long)
        place = self.pick("before", "before", "between", "after")
        for row in mask:
            count = self.rng.integers(length // 2 + 1)
            start = {"before": 0, "between": 1, "after": length - count}[place]
            row[start : start + count] = 0
        return mask

    def make_positions(self, length):
        step, first = self.pick((1, 0), (1, 0), (1, 3), (2, 0))
        return first + step * torch.arange(length).repeat(self.rows, 1)

    def input_ids(self):
        """Without a mask, `generate` makes one for the padding that it finds."""
        tokens = self.make_tokens(self.length)
        return tokens * self.make_mask(self.length) if self.rng.random() < 0.2 else tokens

    def input_features(self):
        if self.frames > NUM_FRAMES:
            self.add("attention_mask")
        return self.make_floats(self.model.config.num_mel_bins, self.frames)

    def attention_mask(self):
        if not self.takes_sound:
            return self.make_mask(self.length)
        ends = self.rng.integers(self.frames // 2, self.frames, (self.rows, 1))
        return (torch.arange(self.frames) < torch.from_numpy(ends)).long()

    def position_ids(self):
        return self.make_positions(self.length)

    def token_type_ids(self):
        return self.make_tokens(self.length) % 2

    def labels(self):
        return self.make_tokens(self.length)

    def inputs_embeds(self):
        return self.make_floats(self.length, self.model.config.hidden_size)

    def encoder_outputs(self):
        length = NUM_FRAMES // 2 if self.takes_sound else self.length
        states = self.make_floats(length, self.model.config.hidden_size)
        return transformers.modeling_outputs.BaseModelOutput(states)

    def decoder_input_ids(self):
        return torch.nn.functional.pad(self.make_tokens(3), (1, 0), value=1)

    def decoder_attention_mask(self):
        return self.make_mask(4)

    def decoder_position_ids(self):
        return self.make_positions(4)

    def negative_prompt_ids(self):
        return self.make_tokens(4)

    def negative_prompt_attention_mask(self):
        return self.make_mask(4)

    def cache(self):
        own = transformers.DynamicCache()
        if self.model.config.is_encoder_decoder:
            return transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        return own

    past_key_values = cache

    def generation_config(self):
        settings = self.pick({"num_beams": 2}, {"do_sample": True}, {"use_cache": False})
        return transformers.GenerationConfig(repetition_penalty=1.3, **settings)

    def logits_processor(self):
        return transformers.LogitsProcessorList([lambda _, scores: scores.roll(1, -1)])

    def stopping_criteria(self):
        return transformers.StoppingCriteriaList([lambda tokens, _: tokens[:, -1] % 4 == 0])

    def prefix_allowed_tokens_fn(self):
        return lambda row, tokens: list(range(3 + (row + len(tokens)) % 3, WORDS, 3))

    def custom_generate(self):
        return transformers.GenerationMixin._sample

    def assistant_model(self):
        return make(self.model.config.model_type)

    def monitor_progress(self):
        return lambda progress: None

    def streamer(self):
        return Recorder()

    def tokenizer(self):
        return make_tokenizer()
