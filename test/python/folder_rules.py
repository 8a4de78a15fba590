"""What vLLM needs of a folder, by the names of its layers and from the files alone."""

import json

import torch
from safetensors.torch import load_file

FUSED = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]


def assert_loads_in_vllm(folder, module):
    """Returns a word for the format of each layer that is quantized."""
    config = json.loads((folder / "config.json").read_text()).get("quantization_config", {})
    [file] = folder.glob("*.safetensors")
    tensors, formats = load_file(file), {}
    layers = {n: part for n, part in module.named_modules() if isinstance(part, torch.nn.Linear)}
    for group in config.get("config_groups", {}).values():
        weights = group["weights"]
        names = layers if group["targets"] == ["Linear"] else group["targets"]
        for name in set(names) - set(config["ignore"]):
            rows, columns = layers[name].weight.shape
            block = weights.get("block_structure") or (1, weights.get("group_size") or columns)
            assert rows % block[0] == columns % block[1] == 0
            assert tensors[f"{name}.weight_scale"].shape == (rows // block[0], columns // block[1])
            # It takes the size of an input's groups from the weights' blocks.
            assert (group.get("input_activations") or {}).get("group_size") in (None, block[0])
            kind = f"{weights['type']}{weights['num_bits']}"
            formats[name] = f"{kind} {weights['strategy']}"
    assert {key for key in tensors if key.endswith("_scale")} == {
        f"{name}.weight_scale" for name in formats
    }
    for parent in {name.rpartition(".")[0] for name in layers}:
        for parts in FUSED:
            shards = [name for part in parts if (name := f"{parent}.{part}") in layers]
            assert len({formats.get(name) for name in shards}) <= 1, shards
    return formats
