"""Looks things up in the one subgraph of a model, and adds to it."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...execution.arrays import Array
from ...importers.tflite.model import get_operator_kind
from ...importers.tflite.variable import File, decode, to_list
from .kernels import LAYERS


def get_type(dtype: Any) -> int:
    return int(getattr(schema.TensorType, np.dtype(dtype).name.upper()))


class Graph:
    """A tensor is its number."""

    def __init__(self, file: File) -> None:
        self.file, self.model = file, file.model
        self.record = self.model.subgraphs[0]
        self.tensors = self.record.tensors
        for owner in (self.record, *self.record.operators):
            owner.inputs, owner.outputs = to_list(owner.inputs), to_list(owner.outputs)

    def get_kind(self, operator: Any) -> str:
        return get_operator_kind(self.model, operator)

    def get_name(self, operator: Any) -> str:
        return decode(self.tensors[operator.outputs[0]].name)

    def is_float(self, tensor: int) -> bool:
        return tensor >= 0 and self.tensors[tensor].type == schema.TensorType.FLOAT32

    def list_activations(self, operator: Any) -> list[int]:
        """The float operands, without the weights and the bias of a layer."""
        inputs = operator.inputs[:1] if self.get_kind(operator) in LAYERS else operator.inputs
        return list(filter(self.is_float, inputs))

    def list_signature_entries(self) -> list[Any]:
        return [
            entry
            for signature in self.model.signatureDefs or []
            for entry in (*(signature.inputs or []), *(signature.outputs or []))
        ]

    def read(self, tensor: int) -> Array | None:
        """The elements of a float constant."""
        if not self.is_float(tensor):
            return None
        raw = self.file.read_buffer(self.tensors[tensor].buffer)
        return raw.view(np.float32).reshape(self.tensors[tensor].shape) if raw.size else None

    def add_tensor(self, like: int, suffix: str = "") -> int:
        self.tensors.append(record := copy.copy(self.tensors[like]))
        record.name = (record.name or b"") + suffix.encode()
        return len(self.tensors) - 1

    def fill(self, tensor: int, values: Array) -> None:
        self.model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        record = self.tensors[tensor]
        record.buffer, record.type = len(self.model.buffers) - 1, get_type(values.dtype)
        record.shape = list(values.shape)
        record.shapeSignature = record.quantization = record.sparsity = None

    def set_params(self, tensor: int, dtype: Any, scales: Any, zeros: Any, axis: int = 0) -> None:
        scales, zeros = np.broadcast_arrays(np.ravel(scales), np.ravel(zeros))
        self.tensors[tensor].type = get_type(dtype)
        self.tensors[tensor].quantization = schema.QuantizationParametersT(
            scale=scales.tolist(), zeroPoint=zeros.tolist(), quantizedDimension=axis
        )

    def find_code(self, kind: str, version: int = 1) -> int:
        number, codes = getattr(schema.BuiltinOperator, kind), self.model.operatorCodes
        for index, code in enumerate(codes):
            if (code.builtinCode, code.version) == (number, version):
                return index
        old = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        codes.append(schema.OperatorCodeT(old, version=version, builtinCode=number))
        return len(codes) - 1
