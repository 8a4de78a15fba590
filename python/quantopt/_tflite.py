"""The TFLite front end: from the file's tensors and operators to a module.

Every operator is written in float. A quantized tensor is kept as codes, with a cast on either side.
"""

from pathlib import Path

import tflite

from . import _core
from ._core import Error
from ._linalg import Builder, Tensor, get_element, quote
from ._tflite_file import OPERATOR_NAMES, Operator, Variable, check_index, to_list
from ._tflite_ops import OPERATORS


def store(b: Builder, value: Tensor, variable: Variable) -> None:
    if value.shape != variable.shape:
        raise ValueError(f"it gives the shape {value.shape}, but the file says {variable.shape}")
    if variable.params:
        cast = f"quantopt.quantize half_away {value.name} {variable.params} : {value.type} to"
        value = b.emit(cast, value.shape, get_element(variable.dtype))
    variable.value = value


def translate(file: bytes) -> str:
    if file[4:8] != b"TFL3":
        raise ValueError("it is no TFLite model")
    model = tflite.Model.GetRootAs(file)
    graph = model.Subgraphs(check_index(0, model.SubgraphsLength(), "subgraph"))
    known: dict[int, Variable] = {}

    def look_up(index: int) -> Variable:
        if index not in known:
            known[index] = Variable(model, graph, index, file)
        return known[index]

    b = Builder()
    inputs = list(map(look_up, to_list(graph.InputsAsNumpy())))
    for position, variable in enumerate(inputs):
        variable.value = Tensor(f"%arg{position}", variable.shape, get_element(variable.dtype))
    for record in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(
            check_index(record.OpcodeIndex(), model.OperatorCodesLength(), "operator code")
        )
        kind = OPERATOR_NAMES.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
        if kind not in OPERATORS:
            custom = (code.CustomCode() or b"").decode(errors="replace")
            raise ValueError(f"unsupported operator '{custom or kind}'")
        operands = [None if i == -1 else look_up(i) for i in to_list(record.InputsAsNumpy())]
        outputs = list(map(look_up, to_list(record.OutputsAsNumpy())))
        b.location = f"{quote(outputs[0].name)}({quote(kind)})"
        try:
            results = OPERATORS[kind](Operator(b, record, operands, outputs))
            for value, output in zip(
                results if isinstance(results, list) else [results], outputs, strict=True
            ):
                if isinstance(value, Tensor):
                    store(b, value, output)
                else:
                    output.data = value
                    output.value = b.constant(value)
        except ValueError as error:
            raise ValueError(f"in {kind} '{outputs[0].name}', {error}") from error

    results = list(map(look_up, to_list(graph.OutputsAsNumpy())))
    values = [variable.value for variable in results if variable.value]
    if not values or len(values) < len(results):
        raise ValueError("it does not compute its outputs")
    arguments = ", ".join(
        f"%arg{i}: {variable.describe_port()}" for i, variable in enumerate(inputs)
    )
    ports = ", ".join(variable.describe_port() for variable in results)
    return b.finish(arguments, values, ports)


def import_tflite(path: Path) -> _core.Module:
    try:
        return _core.parse(translate(path.read_bytes()).encode())
    except (Error, OSError, ValueError) as error:
        raise Error(f"could not import '{path}': {error}") from error
    except Exception as error:
        # The schema's readers check nothing, and so fail in many ways.
        raise Error(f"could not import '{path}': it is truncated or damaged ({error})") from error
