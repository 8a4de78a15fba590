"""A Hugging Face folder in the layout of compressed-tensors."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from compressed_tensors.compressors import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme

from .. import _core, fp8
from .._error import Error
from .._files import Paths
from ..execution.arrays import Array
from ..importers.torch.translate import get_module_path
from .exporter import Exporter
from .plan import Plan, Weights

FP8_BLOCK = (128, 128)
FORMATS = {"FP8_BLOCK": "float-quantized", "W8A8": "int-quantized"}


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

    def __init__(self, origin: Any, options: Mapping[str, Any], module: _core.Module) -> None:
        super().__init__(options, module)
        self.source = origin
        if options.get("weights") == "i4" and not options.get("group_size"):
            raise self.refuse("needs a group_size for weights=i4, such as 128")
        parts = dict(origin.module.named_modules()) if hasattr(origin, "program") else {}
        paths = [
            path for path, part in parts.items() if isinstance(part, transformers.PreTrainedModel)
        ]
        if not paths:
            raise self.refuse("needs a model of transformers, imported with from_torch")
        self.module, self.model, self.is_fp8 = (
            module,
            parts[paths[0]],
            options.get("scheme") == "fp8",
        )
        self.prefix = paths[0] and f"{paths[0]}."
        self.versions = self.read_versions()
        nodes = origin.program.graph.nodes
        calls = Counter(
            get_module_path(n) for n in nodes if n.target is torch.ops.aten.linear.default
        )
        # The last layer often shares the embedding table, and the servers want it in float.
        head = self.model.get_output_embeddings()
        linears = {
            path: part
            for path, part in parts.items()
            if type(part) is torch.nn.Linear and path.startswith(self.prefix)
            if part is not head and calls[path] == 1
        }
        #: The largest group that the inputs of all layers are whole numbers of.
        self.unit = math.gcd(FP8_BLOCK[1], *(part.in_features for part in linears.values()))
        self.group_size = int(
            options.get("group_size") or (self.unit if options.get("bits") else 0)
        )
        if self.group_size and self.unit % self.group_size:
            raise self.refuse(f"needs whole groups, so a group_size of at most {self.unit}")
        self.layers = list(linears)

    def get_options(self) -> dict[str, Any]:
        return super().get_options() | {"group_size": self.group_size or None}

    def read_versions(self) -> list[int]:
        return [parameter._version for parameter in self.model.parameters()]

    def convert_fp8(self, weight: Any) -> tuple[Any, dict[str, Any]]:
        codes, scales = fp8.quantize(weight.detach().float().numpy(), FP8_BLOCK)
        stored = torch.from_numpy(codes).view(torch.float8_e4m3fn)
        return ("FP8_BLOCK", 0), {"weight": stored, "weight_scale": torch.from_numpy(scales)}

    def convert(self, weight: Any, planned: Weights) -> tuple[Any, dict[str, Any]]:
        codes = torch.tensor(planned.codes[: weight.shape[1]]).T.contiguous()
        scales = torch.tensor(planned.scales).reshape(-1, len(codes)).T.contiguous()
        if not planned.group_size:
            return ("W8A8", 0), {"weight": codes, "weight_scale": scales}
        return (f"W{planned.bits}A16", planned.group_size), {
            "weight_packed": pack_to_int32(codes, planned.bits).contiguous(),
            "weight_scale": scales.to(weight.dtype),
            "weight_shape": torch.tensor(weight.shape),
        }

    def write(self, quantized: _core.Module, path: Path) -> None:
        if self.read_versions() != self.versions:
            raise Error("the module has changed since it was quantized; import it again")
        state, targets = dict(self.model.state_dict()), defaultdict(list)
        plans = {} if self.is_fp8 else Plan(quantized).layers
        for layer in self.select_layers():
            name, planned = layer.removeprefix(self.prefix), plans.get(layer)
            weight = state[f"{name}.weight"]
            if self.is_fp8:
                scheme, tensors = self.convert_fp8(weight)
            elif planned and isinstance(planned.weights, Weights):
                scheme, tensors = self.convert(weight, planned.weights)
            else:
                continue
            del state[f"{name}.weight"]
            state |= {f"{name}.{role}": tensor for role, tensor in tensors.items()}
            targets[scheme].append(name)
        config = copy.deepcopy(self.model.config)
        config.quantization_config = self.describe(targets)
        # Saving writes to the model's own configuration.
        shell = copy.copy(self.model)
        shell.config = config
        try:
            shell.save_pretrained(path, state_dict=state)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error

    def list_earlier_files(self, path: Path) -> Iterable[Path]:
        shards = path.glob(f"model-{'[0-9]' * 5}-of-{'[0-9]' * 5}.safetensors")
        return [*shards, path / "model.safetensors", path / "model.safetensors.index.json"]

    def export(self, quantized: _core.Module, path: Path, inputs: Paths, check: bool) -> None:
        # TODO: remove this override once `run` and `trace` load the folder in transformers.
        super().export(quantized, path, inputs, check=False)

    def run(self, path: Path, samples: Sequence[list[Array]]) -> Iterable[list[Array]]:
        raise NotImplementedError

    def trace(self, path: Path, inputs: list[Array], names: Sequence[str]) -> dict[str, Array]:
        raise NotImplementedError

    def describe(self, targets: Mapping[tuple[str, int], list[str]]) -> Any:
        groups: dict[str, Any] = {}
        for (preset, group_size), names in targets.items():
            scheme = preset_name_to_scheme(preset, names if len(targets) > 1 else ["Linear"])
            if group_size:
                scheme.weights.group_size = group_size
            if self.is_fp8:
                scheme.input_activations.group_size = self.unit
            scheme.format = FORMATS.get(preset, "pack-quantized")
            groups[f"group_{len(groups)}"] = scheme
        done = {name for names in targets.values() for name in names}
        linears = (n for n, part in self.model.named_modules() if isinstance(part, torch.nn.Linear))
        formats = {scheme.format for scheme in groups.values()}
        return QuantizationConfig(
            config_groups=groups,
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            quantization_status="compressed",
            ignore=[name for name in linears if name not in done],
        ).model_dump(mode="json")
