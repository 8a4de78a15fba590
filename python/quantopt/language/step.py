"""One call of a generating model, as a module whose caches are plain tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from .._error import Error
from ..execution.arrays import Array
from ..importers import graph as g
from ..importers.torch import TorchSource
from ..importers.torch.exporting import for_inference
from ..importers.torch.guards import is_free
from ..importers.torch.op import to_array
from ..importers.torch.widening import Widening
from ..quantization.progress import track
from .caches import RecurrentState, fill_cache, list_tensors, make_cache

Tensor = Any
# The exporter tells free sizes apart by their values in the example.
NUM_PAST, NUM_NEW, NUM_CROSS, NUM_SOURCE = 5, 3, 7, 4
#: By the first word of each input's name: a prompt, one of one token, and then single tokens.
SMALL_SIZES = (
    {"past": 0, "cross": 0},
    {"past": 0, "cross": 0, "input": 1, "positions": 1},
    {"past": 1, "cross": 1, "input": 1, "positions": 1},
    {"input": 1, "positions": 0},
)


def make_source(model: Any, size: int) -> Tensor:
    """An input for the encoder: `size` tokens, or `size` clips of sound."""
    if model.main_input_name == "input_ids":
        return torch.arange(size)[None]
    if not hasattr(model.config, "num_mel_bins"):
        raise Error(f"an encoder that takes '{model.main_input_name}' is unsupported")
    shape = size, model.config.num_mel_bins, 2 * model.config.max_source_positions
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Step(torch.nn.Module):  # type: ignore[misc]
    """Takes new tokens, and gives the logits at some of their `positions`.

    With an encoder, it also takes a `source`, whose keys and values join the `cross` caches. That
    is empty in all calls but the first.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        # The layers keep their names if this stands in for the model, and does not contain it.
        self.__dict__.update(original=model, _modules=dict(model._modules))
        self.__dict__.update(_parameters=model._parameters, _buffers=model._buffers)
        self.recurrent_state = RecurrentState()

    def decode(self, input_ids: Tensor, encoded: Tensor, own: Any, cross: Any) -> Tensor:
        arguments = {"encoder_outputs": (encoded,), "decoder_input_ids": input_ids}
        cache = EncoderDecoderCache(own, cross)
        return self.original(**arguments, cache=cache, use_cache=True).logits

    def call(self, input_ids: Tensor, source: Tensor | None, own: Any, cross: Any) -> Tensor:
        if source is None:
            return self.original(input_ids=input_ids, cache=own, use_cache=True).logits
        if source.numel():
            # Of this call, only the keys and values of the source are left in the graph.
            encoded, new = self.original.get_encoder()(source)[0].flatten(0, 1), DynamicCache()
            self.decode(input_ids, encoded[None], DynamicCache(), new)
            for number, layer in enumerate(new.layers):
                cross.update(layer.keys, layer.values, number)
        # With those in its cache, the decoder reads only the length of the encoder's result.
        length = cross.layers[0].keys.shape[2]
        return self.decode(
            input_ids, torch.zeros(1, length, self.original.config.hidden_size), own, cross
        )

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        past: Sequence[Tensor],
        source: Tensor | None = None,
        cross: Sequence[Tensor] = (),
    ) -> dict[str, Any]:
        caches = fill_cache(make_cache(self.original), past), fill_cache(DynamicCache(), cross)
        self.recurrent_state.lend(caches[0], past[0].shape[2])
        head = self.original.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][:, positions]):
            logits = self.call(input_ids, source, *caches)
        own, cross = map(list_tensors, caches)
        own = own or [torch.cat([past[0], input_ids[None]], 2)]
        return {"logits": logits, "present": [own, cross]}

    def make_example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns keyword inputs, and which of their sizes are free."""
        free, caches = torch.export.Dim.DYNAMIC, (make_cache(self.original), DynamicCache())
        has_encoder = self.original.config.is_encoder_decoder
        source = make_source(self.original, NUM_SOURCE) if has_encoder else None
        try:
            self.call(
                torch.arange(NUM_PAST)[None], source if source is None else source[:1], *caches
            )
        except Exception as error:
            raise Error(f"it does not run with a cache of keys and values: {error}") from error
        past, cross = map(list_tensors, caches)
        self.recurrent_state.add_buffers(caches[0])
        if not (past or list(self.recurrent_state.buffers())):
            kind = type(self.original).__name__
            raise Error(f"a {kind} keeps neither keys and values nor other state in its cache")
        # Without attention, a cache of the tokens still bounds the length and marks each sample.
        past = past or [torch.arange(NUM_PAST)[None, None]]
        # Both positions are there for any number of tokens.
        example = {"input_ids": torch.arange(NUM_NEW)[None], "positions": torch.tensor([0, -1])}
        sizes: dict[str, Any] = {"input_ids": {1: free}, "positions": {0: free}}
        example["past"], sizes["past"] = past, [{2: free}] * len(past)
        if source is not None:
            example["source"], sizes["source"] = source, {int(source.ndim == 2): free}
            example["cross"] = [tensor[:, :, :1].repeat(1, 1, NUM_CROSS, 1) for tensor in cross]
            sizes["cross"] = [{2: free}] * len(cross)
        return example, sizes


def name_recurrent_layers(model: Any) -> str:
    """The classes of the layers that have a short convolution, as all recurrent ones do."""
    kinds = {
        type(part).__name__
        for part in model.modules()
        if any(isinstance(child, torch.nn.Conv1d) for child in part.children())
    }
    return " or ".join(map(repr, sorted(kinds)))


class StepSource(TorchSource):
    is_streamed = True

    def __init__(self, widening: Widening) -> None:
        self.widening, step = widening, Step(widening.module)
        with for_inference(step):
            with widening:
                example = step.make_example()
            self.is_recurrent = bool(list(step.recurrent_state.buffers()))
            try:
                super().__init__(step, *example)
            except Error as error:
                if not (self.is_recurrent and (names := name_recurrent_layers(step))):
                    raise
                reason = str(error).partition("\n")[0]
                raise Error(f"layers of the type {names} are unsupported ({reason})") from error

    def resolve(self, argument: Any) -> Any:
        original = self.widening.find_original(argument)
        return argument if original is None else g.keep_narrow(to_array(original))

    def run_repeatedly(self, inputs: Sequence[Array], count: int) -> list[Array]:
        with self.widening:
            return super().run_repeatedly(inputs, count)

    def run_graph(self, inputs: Sequence[Array], names: Sequence[str]) -> tuple[Any, Any]:
        with self.widening:
            return super().run_graph(inputs, names)

    def find_lowest_sizes(self) -> dict[Any, int]:
        """Tries the small sizes that generating needs, and no others, as an encoder is slow.

        PyTorch cannot run an encoder on nothing, but the import can.
        """
        inputs, hints = {}, {}
        for name, fake in zip(self.ports.values(), self.fakes, strict=True):
            for size in filter(is_free, fake.shape):
                inputs[size.node.expr] = name.partition("_")[0]
                hints[size.node.expr] = size.node.hint
        for trial in track(SMALL_SIZES, "Try sizes of 1 and 0"):
            sizes = {size: (trial | {"source": 1}).get(inputs[size], hints[size]) for size in hints}
            if not self.is_exported_right(sizes):
                raise Error(f"once exported, it does something else for the sizes {trial}")
        return {size: int(name == "input") for size, name in inputs.items()}
