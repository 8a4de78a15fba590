"""Runs ONNX Runtime or LiteRT in a process of its own.

They abort on some files and inputs, and their threads would not survive a fork of the caller.
Run as a script, this file is that process. It then imports nothing of QuantOpt, to start fast.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class RuntimeProcess:
    """Starts loading the model at once. `opener` names one of this file's functions."""

    def __init__(self, opener: str, *arguments: Any) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.send((sys.path, opener, arguments))

    def send(self, message: Any) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def run(self, inputs: Any) -> tuple[str, Any]:
        """Returns `done` and the results, or else `rejected` or `unavailable` and the reason."""
        assert self.process.stdout
        self.send(inputs)
        try:
            outcome: tuple[str, Any] = pickle.load(self.process.stdout)
        except EOFError:
            return "rejected", "it crashed"
        return outcome

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:
            pass


def open_onnx(path: str, folder: str, optimizes: bool = False) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Optimisations put kernels that round in other ways in place of the file's own operators.
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_tflite(
    path: str, signature: str, tensors: list[int], uses_delegate: bool
) -> Callable[[Any], Any]:
    """Takes the inputs by their numbers, and gives the `tensors`."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    # Its delegate keeps no intermediate tensors, and rounds in other ways than its own kernels.
    own_kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(
        path,
        experimental_op_resolver_type=OpResolverType.AUTO if uses_delegate else own_kernels,
        experimental_preserve_all_tensors=not uses_delegate,
    )
    runner = interpreter.get_signature_runner(signature) if signature else None

    def run(inputs: Any) -> Any:
        if runner:
            runner(**inputs)
            subgraph = runner._subgraph_index
        else:
            subgraph = 0
            for index, array in inputs.items():
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            for index, array in inputs.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()
        results = []
        for index in tensors:
            try:
                results.append(interpreter.get_tensor(index, subgraph))
            except ValueError:
                results.append(None)
        interpreter.reset_all_variables()
        return results

    return run


def serve() -> None:
    # The runtimes print to the standard output too.
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[:], opener, arguments = pickle.load(requests)
    try:
        run, problem = globals()[opener](*arguments), ""
    except Exception as error:
        run, problem = None, str(error)
    # It ends by being killed, or by the end of its input.
    while True:
        inputs = pickle.load(requests)
        try:
            outcome = ("done", run(inputs)) if run else ("unavailable", problem)
        except Exception as error:
            outcome = "rejected", str(error)
        pickle.dump(outcome, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
