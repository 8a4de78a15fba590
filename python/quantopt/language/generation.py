"""Has transformers' own `generate` drive a compiled model."""

import copy
import functools
from typing import TYPE_CHECKING, Any

import torch
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput, Seq2SeqLMOutput

if TYPE_CHECKING:
    from .model import LanguageFunction


def make_shell(model: Any) -> Any:
    """A model of the same class and settings that holds no weights."""
    with torch.device("meta"):
        shell = type(model)(copy.deepcopy(model.config)).eval()
    shell.generation_config = copy.deepcopy(model.generation_config)
    return shell


@functools.cache
def place_on_cpu(model_class: type) -> type:
    """`generate` makes its tensors wherever a model says that it is."""
    return type(model_class.__name__, (model_class,), {"device": torch.device("cpu")})


def drop_padding(tokens: Any, mask: Any, row: int) -> Any:
    return tokens[row] if mask is None or tokens.ndim > 2 else tokens[row][mask[row].bool()]


def generate(shell: Any, run: "LanguageFunction", *args: Any, **options: Any) -> Any:
    """Without a cache of its own, `generate` shows each sequence whole at each step.

    Each row has a context, which takes only what it has not seen.
    """
    contexts = [run]

    def follow(row: int, tokens: Any, source: Any = None) -> Any:
        if row == len(contexts):
            contexts.append(run.new_context())
        return torch.from_numpy(contexts[row].follow(tokens.numpy(), source))

    @functools.wraps(shell.forward)
    def forward(input_ids: Any = None, attention_mask: Any = None, **rest: Any) -> Any:
        if not shell.config.is_encoder_decoder:
            rows = range(len(input_ids))
            logits = [follow(row, drop_padding(input_ids, attention_mask, row)) for row in rows]
            return CausalLMOutput(logits=torch.cat(logits))
        encoded = rest.get("encoder_outputs")
        sources = encoded[0] if encoded else rest.get(shell.main_input_name, input_ids)
        logits = [
            follow(row, tokens, drop_padding(sources, attention_mask, row)[None].numpy())
            for row, tokens in enumerate(rest["decoder_input_ids"])
        ]
        return Seq2SeqLMOutput(logits=torch.cat(logits))

    # Several threads may be generating with one shell.
    own = copy.copy(shell)
    own.__class__ = place_on_cpu(shell.__class__)
    own.forward = forward
    if shell.config.is_encoder_decoder:
        # The compiled model does the encoding, so the source has to reach it as it is.
        encoder = copy.copy(shell.get_encoder())
        encoder.forward = lambda **inputs: BaseModelOutput(inputs[shell.main_input_name])
        own.get_encoder = lambda *_, **__: encoder

    def convert(value: Any) -> Any:
        return torch.as_tensor(value) if hasattr(value, "__dlpack__") else value

    options = {name: convert(value) for name, value in options.items()}
    return own.generate(*map(torch.as_tensor, args), **options | {"use_cache": False})
