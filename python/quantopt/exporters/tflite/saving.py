"""Turns a model into the bytes of a file, with nothing that its operators do not use."""

import io
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile, ZipFile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...importers.tflite.variable import to_list
from .graph import Graph

#: The schema asks for it, and kernels on microcontrollers load weights from where they lie.
BUFFER_ALIGNMENT = 16
#: These describe the source's tensors, operators or types.
STALE_METADATA = {b"OfflineMemoryAllocation", b"min_runtime_version"}
STALE_METADATA |= {b"model_control_dependencies", b"reduced_precision_support"}


class AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:
        builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def renumber(used: Any) -> dict[int, int]:
    return {old: new for new, old in enumerate(sorted(set(used)))}


def drop_unused_tensors(graph: Graph) -> None:
    record = graph.record
    lists = [record.inputs, record.outputs]
    for operator in record.operators:
        operator.intermediates = to_list(operator.intermediates)
        lists += operator.inputs, operator.outputs, operator.intermediates
    numbers = renumber(tensor for tensors in lists for tensor in tensors if tensor >= 0)
    graph.tensors[:] = [graph.tensors[old] for old in numbers]
    for tensors in lists:
        tensors[:] = [numbers.get(tensor, -1) for tensor in tensors]
    for entry in graph.list_signature_entries():
        entry.tensorIndex = numbers[entry.tensorIndex]


def drop_unused_codes(graph: Graph) -> None:
    numbers = renumber(operator.opcodeIndex for operator in graph.record.operators)
    graph.model.operatorCodes = [graph.model.operatorCodes[old] for old in numbers]
    for operator in graph.record.operators:
        operator.opcodeIndex = numbers[operator.opcodeIndex]


def drop_unused_buffers(graph: Graph) -> None:
    """Equal buffers become one. By convention, the first is the empty one."""
    model, read = graph.model, graph.file.read_buffer
    model.metadata = [entry for entry in model.metadata or [] if entry.name not in STALE_METADATA]
    model.metadataBuffer = None
    numbers = {b"": 0}
    for owner in (*graph.tensors, *model.metadata):
        owner.buffer = numbers.setdefault(read(owner.buffer).tobytes(), len(numbers))
    buffers = (AlignedBuffer(np.frombuffer(data, np.uint8)) for data in numbers if data)
    model.buffers = [schema.BufferT(), *buffers]


def serialize(graph: Graph) -> bytes:
    drop_unused_tensors(graph)
    drop_unused_codes(graph)
    drop_unused_buffers(graph)
    builder = flatbuffers.Builder()
    builder.Finish(graph.model.Pack(builder), b"TFL3")
    output = io.BytesIO(builder.Output())
    # Files such as a list of labels are in an archive at the end of a model.
    source = io.BytesIO(graph.file.contents)
    with suppress(BadZipFile), ZipFile(source) as old, ZipFile(output, "a") as new:
        for entry in old.infolist():
            new.writestr(entry, old.read(entry))
    return output.getvalue()
