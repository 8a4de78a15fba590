"""Ops that run a token at a time, and layers that run as one job, against PyTorch in f64."""

import os

import numpy as np
import pytest
from emulator import compile_for
from guarded import ARM_TARGETS, check_guarded
from support import VECTOR_TARGETS, VNNI_TARGETS, may_miss_budget
from torch_support import Function

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
F = torch.nn.functional
FREE = torch.export.Dim.DYNAMIC
SEEDS = range(int(os.environ.get("QUANTOPT_GRAPHS", "12")))


def select(model):
    return str(
        model.transform("quantopt-prepare").transform("quantopt-select-kernels{target=avx2}")
    )


def ramp(x):
    return torch.linspace(0.5, 2, x.shape[-1]).to(x.dtype)


def turn(x):
    first, second = x.chunk(2, -1)
    return x * ramp(x).cos() + torch.cat([-second, first], -1) * ramp(x).sin()


def heads(x, size):
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def compare(function, shape, is_dynamic, targets):
    sizes = [{0: FREE, 1: FREE}] if is_dynamic else None
    example = (torch.zeros(shape),)
    model = quantopt.from_torch(Function(function), example, dynamic_shapes=sizes, check=False)
    runs = [compile_for(model, target, 2) for target in targets]
    for own in [shape, (1, 1, shape[-1]), (3, 301, shape[-1])] if is_dynamic else [shape]:
        x = np.random.default_rng(0).standard_normal(own, np.float32)
        expected = function(torch.from_numpy(x).double())
        for run in runs:
            for result, exact in zip(as_tuple(run(x)), as_tuple(expected), strict=True):
                np.testing.assert_allclose(result, exact, rtol=1e-4, atol=1e-4)
    return model


FORMS = {
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:], ramp(x), -ramp(x)),
    "RMS norm of a sum": lambda x: (y := x + x.tanh(), F.rms_norm(y, x.shape[-1:], ramp(x))),
    "softmax": lambda x: x.softmax(-1),
    "a statistic that is a result": lambda x: (m := x.amax(-1), x - m[..., None]),
    "rotary embedding": lambda x: turn(heads(x, 32)),
    "rotary embedding in eighths": lambda x: turn(heads(x, 48)),
    "norm of each head": lambda x: F.rms_norm(x.unflatten(-1, (-1, 16)), (16,)),
    "norm of joined heads": lambda x: F.rms_norm(
        x.unflatten(-1, (3, 4, 8)).transpose(2, 3).flatten(2), x.shape[-1:]
    ),
    "norm of a gate": lambda x: F.rms_norm(F.glu(x), (48,)),
}


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_forms(form, is_dynamic):
    model = compare(
        FORMS[form], (2, 5, 96), is_dynamic, [*VECTOR_TARGETS, VNNI_TARGETS[1], "sm_80"]
    )
    outside = [line for line in select(model).splitlines() if line.startswith("    %")]
    assert sum("quantopt.rows" in line for line in outside) == 1
    assert not any('"reduction"' in line or "tensor.concat" in line for line in outside)


@pytest.mark.parametrize("columns", [8, 264, 4096, 20000, 40000])
def test_long_rows_on_a_gpu(columns):
    """Teams go from one thread to a block, and the longest rows do not fit in shared memory."""
    compare(
        lambda x: F.rms_norm(x.softmax(-1), (columns,), eps=0), (1, 3, columns), False, ["sm_89"]
    )


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_rows_that_are_not_aligned_on_a_gpu(is_dynamic):
    def function(x):
        return torch.cat([x[..., :3], x[..., 8:40].softmax(-1)], -1), x[..., :16].softmax(-1)

    compare(function, (2, 5, 43), is_dynamic, ["sm_80"])


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.int8])
def test_reductions_of_any_width_on_a_gpu(dtype):
    def function(x):
        return x - x.amax(-1, keepdim=True), x[:, 1:].amin(-1)

    x = (torch.rand(3, 1024, dtype=torch.float64) * 100 * 2 ** (5 * dtype.itemsize - 5)).to(dtype)
    run = compile_for(quantopt.from_torch(Function(function), (x,), check=False), "sm_80")
    for actual, expected in zip(run(x), function(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("block", "columns"), [(2, 6), (4, 24), (64, 192), (256, 2560)])
def test_rotations_on_a_gpu(block, columns):
    t, codes, scales = f"tensor<?x{columns}xf32>", f"tensor<?x{columns}xi8>", "tensor<?x1xf32>"
    model = quantopt.parse(f"""
        func.func @main(%x: {t}, %y: {t}) -> ({t}, {codes}, {scales}) {{
          %alone = quantopt.rotate %x block {block} : {t}
          %fused = quantopt.rotate %y block {block} : {t}
          %codes, %scales = quantopt.encode %fused <i8 in [-127, 127], axes = [0], scale = f32>
              : {t} to {codes}, {scales}
          return %alone, %codes, %scales : {t}, {codes}, {scales}
        }}""")
    inputs = np.random.default_rng(0).standard_normal((2, 5, columns), np.float32)
    results = compile_for(model, "sm_80")(*inputs)
    for actual, expected in zip(results, model.compile("reference")(*inputs), strict=True):
        np.testing.assert_array_equal(actual, expected)


def write_program(seed):
    def program(x):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        def part(y):
            first = 8 * int(rng.integers(y.shape[-1] // 8))
            return y[..., first : first + pick(8, 16, 32, 64)]

        def alike(y):
            return pick(*(z for z in values if z.shape[-1] == y.shape[-1]))

        steps = [
            lambda y: y + alike(y).tanh(),
            lambda y: y * ramp(y),
            lambda y: y - pick(*values).mean(-1, keepdim=True),
            lambda y: y / (1 + pick(*values).abs().amax(-1, keepdim=True)),
            lambda y: y - y.mean(1, keepdim=True),
            lambda y: y.softmax(-1),
            lambda y: torch.cat([part(pick(*values)), -y, part(y)][: pick(2, 3)], -1),
            lambda y: y.unflatten(-1, (-1, 8)).softmax(pick(-1, -2)).flatten(2),
            lambda y: (heads(y, 8) * 2).transpose(1, 2).flatten(2),
            lambda y: torch.where(y > alike(y).mean(-1, keepdim=True) + 9, 0, y),
            part,
        ]
        values = [x]
        for _ in range(pick(4, 8, 16)):
            values.append(pick(*steps)(pick(values[-1], values[-1], pick(*values))))
        return values[-1] * 2, pick(*values) + 1

    return program


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    shape = (2, 3, [8, 40, 64, 128][seed % 4])
    targets = [VECTOR_TARGETS[seed % len(VECTOR_TARGETS)], VNNI_TARGETS[1], "sm_80"]
    compare(write_program(seed), shape, seed % 3 > 0, targets)


class Branches(torch.nn.Module):
    """Six layers of one input, of which the last needs the first."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(128, n) for n in (96, 96, 96, 7, 300, 96))

    def forward(self, x):
        *results, last = (layer(x) for layer in self.layers)
        return *results, last * results[0]


@pytest.mark.parametrize("options", [{"scheme": "dynamic"}, {"weights": "i4", "group_size": 32}])
@may_miss_budget
def test_layers_of_one_input_run_as_one_job(options):
    example = torch.randn(40, 128)
    model = quantopt.from_torch(Branches(), (example,), dynamic_shapes=[{0: FREE}], check=False)
    model = model.quantize(example.numpy(), **options)
    code = str(model.transform("quantopt-select-kernels").transform("quantopt-emit-code"))
    assert code.count("llvm.call @quantopt_begin_chain") >= 3
    exact = model.compile("reference")
    runs = [model.compile(target, 3) for target in ("host", *VECTOR_TARGETS)]
    for rows in (1, 0, 700, 2, 33):
        x = np.random.default_rng(rows).standard_normal((rows, 128), np.float32)
        for run in runs:
            for actual, expected in zip(run(x), exact(x), strict=True):
                np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("target", ["host", *ARM_TARGETS])
def test_rows_stay_within_their_buffers(target):
    """Every target rounds these ops alike."""

    def function(x):
        y = heads(x, 48)
        return y + torch.cat([-y[..., 24:], y[..., :24]], -1) - y.amax(-1, keepdim=True)

    x = torch.randn(2, 5, 96)
    model = quantopt.from_torch(Function(function), (x,), check=False)
    assert "quantopt.rows" in select(model)
    check_guarded(model, model.compile().inputs, [x.numpy()], function(x).numpy(), target)
