"""A Hugging Face folder in the layout of compressed-tensors."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from compressed_tensors.compressors import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from transformers.conversion_mapping import get_model_conversion_mapping

from .. import _core
from .._error import Error
from .._files import Paths
from ..execution.arrays import Array
from ..importers.source import Source, UnavailableError
from ..importers.torch.op import to_array
from ..importers.torch.translate import get_module_path
from . import vllm
from .exporter import Exporter
from .plan import Plan, Weights
from .vllm import Scheme

MAX_GROUP_SIZE = 128
FORMATS = {"FP8_BLOCK": "float-quantized", "FP8_DYNAMIC": "float-quantized"}
FORMATS |= {"W8A8": "int-quantized"}


class SafetensorsExporter(Exporter):
    name = "safetensors"
    runtime = "transformers"
    is_folder = True
    choices = {  # noqa: RUF012
        "scheme": ("dynamic", "fp8"),
        "weights": ("i8", "i4"),
        "granularity": ("channel",),
        "integer_io": (False,),
    }
    override_words = ("float",)
    #: One of transformers, to save beside the model.
    tokenizer: Any = None

    def __init__(self, origin: Any, options: Mapping[str, Any], module: _core.Module) -> None:
        super().__init__(options, module)
        if options.get("weights") == "i4" and not options.get("group_size"):
            raise self.refuse("needs a group_size for weights=i4, such as 128")
        self.parts = dict(origin.module.named_modules()) if hasattr(origin, "program") else {}
        paths = [
            path
            for path, part in self.parts.items()
            if isinstance(part, transformers.PreTrainedModel)
        ]
        if not paths:
            raise self.refuse("needs a model of transformers, imported with from_torch")
        self.source = self.origin = origin
        self.module, self.model = module, self.parts[paths[0]]
        self.prefix = paths[0] and f"{paths[0]}."
        # transformers would drop experts from a folder of integers, where it looks for packed ones.
        if options.get("scheme") != "fp8" and any(
            "experts.*" in pattern
            for conversion in get_model_conversion_mapping(self.model)
            for pattern in conversion.source_patterns
        ):
            raise self.refuse(
                "cannot store this model's float experts beside integers; give scheme=fp8"
            )
        self.versions = self.read_versions()
        self.fused = vllm.find_fused(origin.program)
        self.layers = self.list_layers()
        self.chosen = self.choose_layers()
        # The largest group that the inputs of all layers are whole numbers of.
        unit = math.gcd(MAX_GROUP_SIZE, *(self.parts[path].in_features for path in self.chosen))
        self.group_size = int(options.get("group_size") or (unit if options.get("bits") else 0))
        if self.group_size and unit % self.group_size:
            raise self.refuse(f"needs whole groups, so a group_size of at most {unit}")

    def list_layers(self) -> list[str]:
        calls = Counter(map(get_module_path, vllm.list_linear_nodes(self.origin.program)))
        # The servers want the last layer in float, and the router of a mixture of experts too.
        head = self.model.get_output_embeddings()
        layers = [
            path
            for path, part in self.parts.items()
            if type(part) is torch.nn.Linear and path.startswith(self.prefix)
            if part is not head and calls[path] == 1
            if not hasattr(self.parts[path.rpartition(".")[0]], "experts")
        ]
        partial = {path for paths in self.fused if set(paths) - set(layers) for path in paths}
        return [path for path in layers if path not in partial]

    def choose_layers(self) -> list[str]:
        """A layer that an override keeps in float takes along those that it is joined with."""
        layers, floats = self.select_layers(), set()
        for override in list(self.overrides):
            name, *words = override.split(":")
            name = name.removesuffix(".input").removesuffix(".weights")
            if "float" in words and name in layers:
                floats.add(name)
                self.overrides.remove(override)
        for paths in self.fused:
            if 0 < len(missing := set(paths) - set(layers)) < len(paths):
                raise self.refuse(
                    f"needs all or none of {', '.join(paths)}, which vLLM joins; "
                    f"add '{min(missing)}' to 'layers'"
                )
            floats |= set(paths) if floats.intersection(paths) else set()
        if not (chosen := [path for path in layers if path not in floats]):
            raise self.refuse("has no layer left that the overrides do not keep in float")
        return chosen

    def get_options(self) -> dict[str, Any]:
        return super().get_options() | {
            "layers": self.chosen,
            "overrides": self.overrides,
            "group_size": self.group_size or None,
        }

    def read_versions(self) -> list[int]:
        return [parameter._version for parameter in self.model.parameters()]

    def convert(self, weight: Any, planned: Weights) -> tuple[Scheme, dict[str, Any]]:
        codes = torch.tensor(planned.codes[: weight.shape[1]]).T.contiguous()
        scales = torch.atleast_2d(torch.tensor(planned.scales)).T.contiguous()
        if planned.is_fp8:
            scheme = Scheme("FP8_DYNAMIC" if scales.shape == (len(codes), 1) else "FP8_BLOCK")
            return scheme, {"weight": codes.view(torch.float8_e4m3fn), "weight_scale": scales}
        if not planned.group_size:
            return Scheme("W8A8"), {"weight": codes, "weight_scale": scales}
        return Scheme(f"W{planned.bits}A16", planned.group_size), {
            "weight_packed": pack_to_int32(codes, planned.bits).contiguous(),
            "weight_scale": scales.to(weight.dtype),
            "weight_shape": torch.tensor(weight.shape),
        }

    def export(self, quantized: _core.Module, path: Path, inputs: Paths, check: bool) -> None:
        if not path.is_symlink():
            for file in sorted({*path.glob("*.safetensors")} - {*self.list_earlier_files(path)}):
                raise Error(f"vLLM would load '{file}' with the model; choose another folder")
        super().export(quantized, path, inputs, check)

    def write(self, quantized: _core.Module, path: Path) -> None:
        if self.read_versions() != self.versions:
            raise Error("the module has changed since it was quantized; import it again")
        state, schemes = dict(self.model.state_dict()), {}
        for layer, planned in Plan(quantized).layers.items():
            if isinstance(planned.weights, Weights):
                name = layer.removeprefix(self.prefix)
                schemes[layer], tensors = self.convert(state.pop(f"{name}.weight"), planned.weights)
                state |= {f"{name}.{role}": tensor for role, tensor in tensors.items()}
        if violation := vllm.find_violation(schemes, self.parts, self.fused):
            raise Error(f"vLLM could not load the exported model: {violation}")
        # Saving writes to the model's own configuration.
        shell = copy.copy(self.model)
        shell.config = copy.deepcopy(self.model.config)
        if schemes:
            shell.config.quantization_config = self.describe(schemes)
        try:
            shell.save_pretrained(path, state_dict=state)
            if self.tokenizer is not None:
                # Several templates would go to a folder of their own.
                has_one = not isinstance(self.tokenizer.chat_template, dict)
                self.tokenizer.save_pretrained(path, save_jinja_files=has_one)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error

    def list_earlier_files(self, path: Path) -> Iterable[Path]:
        shards = path.glob(f"model-{'[0-9]' * 5}-of-{'[0-9]' * 5}.safetensors")
        return [*shards, path / "model.safetensors", path / "model.safetensors.index.json"]

    def describe(self, schemes: Mapping[str, Scheme]) -> Any:
        targets = defaultdict(list)
        for layer, scheme in schemes.items():
            targets[scheme].append(layer.removeprefix(self.prefix))
        # In vLLM, "Linear" also takes in experts and other matrices, which are still in float.
        known = torch.nn.Linear | torch.nn.Embedding
        others = (part for part in self.model.modules() if not isinstance(part, known))
        is_uniform = len(targets) == 1 and all(
            weight.ndim < 2 for part in others for weight in part.parameters(recurse=False)
        )
        groups: dict[str, Any] = {}
        for (preset, group_size), names in targets.items():
            group = preset_name_to_scheme(preset, ["Linear"] if is_uniform else names)
            if group_size:
                group.weights.group_size = group_size
            group.format = FORMATS.get(preset, "pack-quantized")
            groups[f"group_{len(groups)}"] = group
        linears = (n for n, part in self.model.named_modules() if isinstance(part, torch.nn.Linear))
        formats = {group.format for group in groups.values()}
        return QuantizationConfig(
            config_groups=groups,
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            quantization_status="compressed",
            ignore=[name for name in linears if self.prefix + name not in schemes],
        ).model_dump(mode="json")

    @contextmanager
    def load(self, path: Path) -> Iterator[tuple[Source, Any]]:
        """Gives the user's module with the folder's model in place of its own, and that model."""
        try:
            model, found = type(self.model).from_pretrained(
                path, dtype=self.model.dtype, output_loading_info=True
            )
        except Exception as error:
            # transformers and compressed-tensors raise errors of many types.
            raise UnavailableError(error) from error
        for kind in ("missing", "unexpected"):
            if keys := found[f"{kind}_keys"]:
                raise UnavailableError(f"'{min(keys)}' is {kind}")
        source, place = copy.copy(self.origin), self.prefix.removesuffix(".")
        if not place:
            source.module = model
            yield source, model
            return
        source.module.set_submodule(place, model)
        try:
            yield source, model
        finally:
            source.module.set_submodule(place, self.model)

    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        with self.load(path) as (source, _):
            return [source.run(inputs) for inputs in samples]

    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        values = {}
        with self.load(path) as (source, model):
            for node in vllm.list_linear_nodes(self.origin.program):

                def record(_part: Any, _inputs: Any, result: Any, name: str = node.name) -> None:
                    values[name] = to_array(result).copy()

                if node.name in names and (layer := get_module_path(node)) in self.layers:
                    model.get_submodule(layer.removeprefix(self.prefix)).register_forward_hook(
                        record
                    )
            source.run(inputs)
        return values
