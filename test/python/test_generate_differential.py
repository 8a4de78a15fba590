"""Seeded arguments of `generate`, against transformers. Each draw is equal, or refused by name."""

import collections
import itertools
import re
from collections.abc import Mapping

import numpy as np
import pytest
from differential import SEED
from generate_arguments import Draw, list_names
from small_transformers import DECODERS, TOKENS, WITH_ENCODERS, load, torch

import quantopt

pytestmark = pytest.mark.filterwarnings("ignore")

#: No other argument is ever refused.
REFUSED = {
    *("assistant_early_exit", "assistant_model", "prompt_lookup_num_tokens", "custom_generate"),
    *("cache", "past_key_values", "encoder_outputs", "inputs_embeds", "token_type_ids", "labels"),
    "cache_implementation",
    *(
        "output_attentions",
        "output_hidden_states",
        "return_token_timestamps",
        "encoder_attention_mask",
    ),
    *("attention_mask", "decoder_attention_mask", "position_ids", "decoder_position_ids"),
}
#: Inputs of the model, with the arguments from which `generate` makes them.
ORIGINS = {
    "attention_mask": {"input_ids", "negative_prompt_attention_mask"},
    "guidance_scale": {"negative_prompt_ids", "negative_prompt_attention_mask"},
    "cache": {"past_key_values"},
    "position_ids": {"token_healing"},
    "decoder_attention_mask": {"token_healing"},
}
#: Of all draws. Most of the others are refused by transformers itself.
MIN_COMPARED = 0.7
#: A random Whisper can keep giving a time of 0, and so never get through its clip.
MAX_CALLS = 300


def assert_equal(actual, expected):
    if isinstance(expected, Mapping):
        # The keys and values stay in the compiled model.
        assert type(actual) is type(expected)
        assert actual.keys() == expected.keys() - {"cache"}
        for name, part in actual.items():
            assert_equal(part, expected[name])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    else:
        assert actual == expected


def call(model, source, names, seed):
    """Some arguments are changed by a call, so each call draws its own."""
    draw = Draw(source, np.random.default_rng(seed))
    for name in (source.main_input_name, *names):
        draw.add(name)
    arguments = draw.arguments
    if not {"max_length", "max_new_tokens"} & arguments.keys():
        arguments["max_new_tokens"] = 6
    # Equal tokens can hide logits that are slightly off.
    if draw.pick(True, False):
        arguments |= {"return_dict_in_generate": True, "output_logits": True}
    print(seed, {name: getattr(value, "shape", value) for name, value in arguments.items()})
    torch.manual_seed(0)
    return model.generate(**arguments), arguments.get("streamer")


def try_draw(kind, names, seed):
    source, _, run = load(kind)
    calls = itertools.count()

    def limit_calls(*_):
        assert next(calls) < MAX_CALLS

    try:
        with source.register_forward_pre_hook(limit_calls):
            expected = call(source, source, names, seed)
    except Exception as error:
        print("invalid:", repr(error)[:200])
        return "invalid"
    try:
        actual = call(run, source, names, seed)
    except quantopt.Error as error:
        print(error)
        named = set(re.findall(r"'(\w+)'", str(error).partition(":")[0]))
        given = {source.main_input_name, *names}
        assert named & REFUSED or (named == {"guidance_scale"} and kind in WITH_ENCODERS)
        assert any(given & {name, *ORIGINS.get(name, ())} for name in named)
        return "refused"
    assert_equal(actual, expected)
    return "equal"


def try_draws(kind, count):
    """Draws each argument alone, and then several of those that are not bound to fail."""
    names, verdicts = list_names(load(kind)[0]), collections.Counter()
    usable = [name for name in names if "mask" in name and "encoder" not in name]
    rng = np.random.default_rng(SEED)
    for number in range(count):
        chosen = names[number : number + 1] or rng.choice(usable, rng.integers(2, 7)).tolist()
        verdicts[verdict := try_draw(kind, chosen, [SEED, number])] += 1
        if verdict == "equal" and len(chosen) == 1:
            usable += chosen
    print(kind, verdicts)
    assert verdicts["equal"] >= MIN_COMPARED * count, verdicts


@pytest.mark.parametrize("kind", ["llama", "t5", "whisper"])
def test_draws(kind):
    try_draws(kind, 180)


@pytest.mark.parametrize(
    ("kind", "honoured"),
    [
        ("llama", ["before", "between"]),
        ("gpt2", ["before", "between"]),
        ("t5", ["before", "after"]),
        pytest.param("mistral", ["before"], marks=pytest.mark.large),
        pytest.param("bart", ["after"], marks=pytest.mark.large),
    ],
)
def test_padding_is_refused_only_where_it_counts(kind, honoured):
    source, _, run = load(kind)
    for place, start in {"before": 0, "between": 3, "after": 6}.items():
        mask = torch.ones(2, 8, dtype=torch.long)
        mask[0, start : start + 2] = 0
        arguments = {"input_ids": TOKENS[:, :16].view(2, 8), "attention_mask": mask}
        arguments |= {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
        if place in honoured:
            assert_equal(run.generate(**arguments), source.generate(**arguments))
        else:
            with pytest.raises(quantopt.Error, match=f"'attention_mask': padding {place}"):
                run.generate(**arguments)


def test_padding_of_whispers_decoder_takes_no_room():
    """For a static cache, Whisper pads the earlier text to more than the `max_length` here."""
    source, _, run = load("whisper")
    clips = torch.randn(2, 8, 100, generator=torch.Generator().manual_seed(0))
    arguments = {"attention_mask": torch.ones(2, 100, dtype=torch.long), "max_new_tokens": 4}
    arguments |= {"condition_on_prev_tokens": True, "cache_implementation": "static"}
    assert_equal(run.generate(clips, **arguments), source.generate(clips, **arguments))


@pytest.mark.large
@pytest.mark.parametrize("kind", [*DECODERS, *WITH_ENCODERS])
def test_more_draws(kind):
    try_draws(kind, 1000)
