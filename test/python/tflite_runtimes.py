"""Runs a TFLite file in each runtime, and lists what is in it."""

import faulthandler
import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime as micro

from quantopt.importers.tflite.model import get_operator_kind, read

OWN_KERNELS = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


class Unsupported(Exception):
    """A runtime does not take a file or its inputs."""


def invoke(interpreter, inputs):
    ports = [port["index"] for port in interpreter.get_input_details()]
    for index, array in zip(ports, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for index, array in zip(ports, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def run_litert(kernels, path, samples):
    try:
        interpreter = Interpreter(
            model_content=path.read_bytes(), experimental_op_resolver_type=kernels
        )
        return [invoke(interpreter, inputs) for inputs in samples]
    except RuntimeError as error:
        raise Unsupported(error) from error


def run_micro(path, samples):
    results, count = [], len(read(path).model.subgraphs[0].outputs)
    try:
        interpreter = micro.Interpreter.from_bytes(path.read_bytes(), arena_size=1 << 24)
        for inputs in samples:
            interpreter.reset()
            for number, array in enumerate(inputs):
                interpreter.set_input(array, number)
            interpreter.invoke()
            results.append(list(map(interpreter.get_output, range(count))))
    except RuntimeError as error:
        raise Unsupported(error) from error
    return results


#: Each takes a path and a list of samples, and gives a list of results for each sample.
RUNTIMES = {
    "XNNPACK": partial(run_litert, OpResolverType.AUTO),
    "LiteRT": partial(run_litert, OWN_KERNELS),
    "TFLite Micro": run_micro,
}


def run_apart(run, path, samples):
    """Calls one of `RUNTIMES` in a child process, as they abort on some files."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable) as child:
        try:
            return child.submit(run, path, samples).result()
        except BrokenProcessPool as error:
            raise Unsupported("it crashed") from error


def store_shapes(graph, inputs):
    """Replaces the placeholders of a `Subgraph`, as TFLite Micro computes no shapes."""
    interpreter = Interpreter(
        model_content=graph.serialize(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    invoke(interpreter, inputs)
    for details in interpreter.get_tensor_details():
        if details["index"] < len(graph.record.tensors):
            graph.record.tensors[details["index"]].shape = details["shape"].tolist()


class Operator(NamedTuple):
    kind: str
    version: int
    #: Whether it reads codes and gives codes.
    is_integer: bool


def list_operators(path):
    model, codes = read(path).model, {schema.TensorType.INT8, schema.TensorType.INT16}
    tensors = model.subgraphs[0].tensors
    return [
        Operator(
            get_operator_kind(model, operator),
            model.operatorCodes[operator.opcodeIndex].version,
            all(
                any(tensors[own].type in codes for own in side)
                for side in (operator.inputs, operator.outputs)
            ),
        )
        for operator in model.subgraphs[0].operators
    ]
