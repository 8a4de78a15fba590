"""Quantizes and runs a model with ONNX Runtime, PyTorch and OpenVINO."""

import copy
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime
import nncf
import onnxruntime
import openvino
import torch
from onnxruntime import quantization
from torch.ao.quantization import get_default_qconfig_mapping, quantize_dynamic, quantize_fx

Inputs = Sequence[tuple[Any, ...]]
# Takes NumPy arrays, and returns the first result.
Run = Callable[..., Any]

VERSIONS = (
    f"ONNX Runtime {onnxruntime.__version__}, PyTorch {torch.__version__}, "
    f"OpenVINO {openvino.__version__.split('-')[0]}, NNCF {nncf.__version__}"
)


def start_onnxruntime(model: Path | bytes, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def start_openvino(model: Path | bytes, threads: int) -> Run:
    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        # Otherwise it pins the calling thread, which the others use too.
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def start_iree(linalg: str, threads: int, tiles_data: bool = True) -> Run:
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
    flags += ["--iree-llvmcpu-stack-allocation-limit=1048576"]
    flags += ["--iree-opt-data-tiling"] * tiles_data
    code = iree.compiler.compile_str(linalg, target_backends=["llvm-cpu"], extra_args=flags)
    driver = "local-sync" if threads == 1 else "local-task"
    module = iree.runtime.load_vm_flatbuffer(code, driver=driver)
    return lambda *inputs: module.main(*inputs).to_host()


def start_pytorch(module: Any) -> Run:
    def run(*inputs: Any) -> Any:
        with torch.inference_mode():
            return module(*map(torch.from_numpy, inputs)).numpy()

    return run


class Peers:
    """The peers' versions of one model. Those that are files stay in `folder` for the next run."""

    def __init__(self, folder: Path, module: Any, samples: Inputs) -> None:
        self.folder, self.module, self.samples = folder, module, samples
        self.example = tuple(map(torch.from_numpy, samples[0]))
        self.is_transformer = any(isinstance(part, torch.nn.LayerNorm) for part in module.modules())
        folder.mkdir(parents=True, exist_ok=True)
        nncf.set_log_level(logging.ERROR)

    def keep(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            write(path)
        return path

    def export(self) -> Path:
        def write(path: Path) -> None:
            names = [f"x{index}" for index in range(len(self.example))]
            is_ragged = len({sample[0].shape for sample in self.samples}) > 1
            torch.onnx.export(
                self.module,
                self.example,
                path,
                input_names=names,
                dynamic_axes={name: {1: "length"} for name in names} if is_ragged else None,
                opset_version=17,
                dynamo=False,
            )
            quantization.quant_pre_process(path, path, skip_symbolic_shape=True)

        return self.keep("float.onnx", write)

    def onnxruntime(self, method: str, threads: int, weights: str = "QInt8") -> Run:
        """`method` is `Dynamic`, or a calibration method such as `MinMax`."""
        options = {"per_channel": True, "weight_type": quantization.QuantType[weights]}
        samples = self.samples

        class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
            """Hands over one sample at a time, as the histograms keep all that they are given."""

            def __len__(self) -> int:
                return len(samples)

            def set_range(self, start_index: int, end_index: int) -> None:
                self.pending = iter(samples[start_index:end_index])

            def get_next(self) -> dict[str, Any] | None:
                sample = next(self.pending, None)
                return {f"x{index}": x for index, x in enumerate(sample)} if sample else None

        def write(path: Path) -> None:
            if method == "Dynamic":
                quantization.quantize_dynamic(self.export(), path, **options)
                return
            quantization.quantize_static(
                self.export(),
                path,
                Reader(),
                activation_type=quantization.QuantType.QUInt8,
                calibrate_method=quantization.CalibrationMethod[method],
                # A transformer does not survive quantizing its masks and residual sums.
                op_types_to_quantize=["Conv", "Gemm", "MatMul"] if self.is_transformer else None,
                extra_options={"CalibStridedMinMax": 1},
                **options,
            )

        return start_onnxruntime(self.keep(f"{method}_{weights}.onnx", write), threads)

    def openvino(self, threads: int) -> Run:
        def write(path: Path) -> None:
            model = nncf.quantize(
                openvino.convert_model(self.export()),
                nncf.Dataset([list(sample) for sample in self.samples]),
                model_type=nncf.ModelType.TRANSFORMER if self.is_transformer else None,
                subset_size=len(self.samples),
            )
            openvino.save_model(model, path, compress_to_fp16=False)

        return start_openvino(self.keep("nncf.xml", write), threads)

    def pytorch(self, engine: str) -> Run:
        """Static through FX, or dynamic for the transformers, which FX cannot trace."""
        torch.backends.quantized.engine = engine
        if self.is_transformer:
            return start_pytorch(quantize_dynamic(self.module, {torch.nn.Linear}))
        settings = get_default_qconfig_mapping(engine)
        observed = quantize_fx.prepare_fx(copy.deepcopy(self.module), settings, self.example)
        for sample in self.samples:
            start_pytorch(observed)(*sample)
        run = start_pytorch(quantize_fx.convert_fx(observed))

        def run_on_engine(*inputs: Any) -> Any:
            torch.backends.quantized.engine = engine
            return run(*inputs)

        return run_on_engine
