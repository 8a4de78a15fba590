"""The PyTorch front end, on small models."""

import numpy as np
import pytest
from differential import assert_same
from support import count_layers, relative_error

import quantopt

torch = pytest.importorskip("torch", reason="needs quantopt[torch]")
nn = torch.nn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(module, model, inputs, layers, tolerance=0.05):
    expected = module.eval()(*inputs).detach().numpy()
    assert relative_error(model.compile()(*inputs), expected) < 1e-5
    quantized = model.quantize([inputs])
    assert count_layers(quantized) == layers
    assert relative_error(quantized.compile()(*inputs), expected) < tolerance
    return quantized


class Block(nn.Module):
    """Plain, depthwise and grouped convolutions, with batch norm and a skip connection."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        layers = []
        for groups in (1, 16, 4):
            norm = nn.BatchNorm2d(16)
            for tensor in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
                tensor.uniform_(0.5, 1.5)
            layers += [nn.Conv2d(16, 16, 3, padding=1, groups=groups), norm, nn.ReLU6()]
        self.body = nn.Sequential(*layers, nn.Dropout())
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.body(x)).mean((2, 3)))


def test_cnn_with_any_batch():
    module = Block()
    example = (torch.randn(2, 3, 20, 20),)
    model = quantopt.from_torch(module, example, dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert module.training
    assert 'quantopt.name = "body.0"' in str(model)
    text = str(check(module, model, (torch.randn(5, 3, 20, 20),), layers=5))
    # Batch norm is gone, the activations stay channels-last, and pooling is on codes.
    assert "sqrt" not in text and "arith.subf" not in text
    assert text.count("extras(") == 4
    assert text.count("linalg.transpose") == 1
    assert "arith.maxui" in text


@pytest.mark.parametrize("channels", [3, 2])
def test_transposed_convolution_has_a_scale_per_output_channel(channels):
    module = nn.ConvTranspose2d(2, channels, 3, stride=2)
    module.weight.data[:, 0] *= 1000
    x = torch.randn(1, 2, 5, 5)
    quantized = check(module, quantopt.from_torch(module, (x,)), (x,), layers=1)
    for actual, expected in zip(quantized.compile()(x)[0], module(x)[0].detach(), strict=True):
        assert relative_error(actual, expected.numpy()) < 0.03


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.register_buffer("positions", torch.randn(64, 32), persistent=False)
        self.qkv, self.out, self.norm = nn.Linear(32, 96), nn.Linear(32, 32), nn.LayerNorm(32)

    def forward(self, tokens, mask):
        x = self.embedding(tokens) + self.positions[mask.cumsum(1)]
        q, k, v = (part.unflatten(2, (2, 16)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        y = nn.functional.scaled_dot_product_attention(q, k, v, mask.bool()[:, None, None])
        return self.norm(x + nn.functional.gelu(self.out(y.transpose(1, 2).flatten(2))))


def test_transformer_with_any_batch_and_length():
    def make_inputs(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[0, -2:] = 0
        return torch.randint(50, (batch, length)), mask

    module = Encoder()
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    model = quantopt.from_torch(module, make_inputs(2, 8), dynamic_shapes=[sizes, sizes])
    run = check(module, model, make_inputs(3, 19), layers=2).compile()
    tokens, mask = make_inputs(1, 5)
    assert run(mask=mask, tokens=tokens).shape == (1, 5, 32)
    with pytest.raises(quantopt.Error, match="index"):
        run(tokens + 50, mask)


def test_a_branch_that_is_not_taken_refuses_nothing():
    class Lookup(nn.Linear):
        def forward(self, x, rows):
            sides = lambda: self.weight[rows] + x, lambda: x @ self.weight
            return torch.cond(rows.max() < 4, *sides, ())

    module, x = Lookup(4, 4), torch.randn(2, 4)
    run = quantopt.from_torch(module, (x, torch.tensor([1, 2]))).compile()
    for rows in torch.tensor([[1, 3], [9, 1]]):
        assert relative_error(run(x, rows), module(x, rows).detach().numpy()) < 1e-6


class Pair(nn.Linear):
    def forward(self, x, shift):
        y = super().forward(x)
        return y + shift, y.argmax(1)


def test_data_loader_and_several_results():
    module = Pair(8, 4)
    x, shift = torch.randn(12, 8), torch.randn(12, 4)
    model = quantopt.from_torch(module, {"x": x[:2], "shift": shift[:2]})
    labelled = torch.utils.data.TensorDataset(x, shift, torch.zeros(12))
    quantized = model.quantize(torch.utils.data.DataLoader(labelled, batch_size=4))
    assert str(quantized) == str(model.quantize({"shift": shift, "x": x}))
    scores, best = quantized.compile()(x[:2], shift[:2])
    assert relative_error(scores, module(x[:2], shift[:2])[0].detach().numpy()) < 0.02
    np.testing.assert_array_equal(best, (scores - shift[:2].numpy()).argmax(1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights(dtype):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 20))
    x = torch.randn(2, 3, 5, 5).to(getattr(torch, dtype))
    model = quantopt.from_torch(module.to(x.dtype), (x,))
    expected = module.float()(x.float()).detach().numpy()
    assert relative_error(model.compile()(x), expected) < 0.005
    quantized = model.quantize([x])
    assert count_layers(quantized) == 2
    assert relative_error(quantized.compile()(x), expected) < 0.03


def test_uint8_stays_unsigned():
    class Pixels(nn.Linear):
        def forward(self, image):
            return super().forward(image / 255 + (image > 100) + image.float() / 99), image

    module, image = Pixels(3, 2), torch.tensor([[0, 128, 255]], dtype=torch.uint8)
    scores, same = quantopt.from_torch(module, (image,)).quantize([image]).compile()(image)
    np.testing.assert_array_equal(same, image.numpy(), strict=True)
    assert relative_error(scores, module(image)[0].detach().numpy()) < 0.02


def test_any_image_size():
    module = nn.Sequential(nn.Conv2d(3, 8, 5, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, 3))
    sizes = dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    model = quantopt.from_torch(module, (torch.randn(1, 3, 20, 24),), dynamic_shapes=[sizes])
    run = check(module, model, (torch.randn(1, 3, 31, 18),), layers=2).compile()
    with pytest.raises(quantopt.Error, match=r"too small|do not fit"):
        run(torch.randn(1, 3, 2, 2))


def test_an_unsupported_operator_is_named():
    class Gamma(nn.Module):
        def forward(self, x):
            return torch.igamma(x, x)

    with pytest.raises(quantopt.Error, match="igamma"):
        quantopt.from_torch(Gamma(), (torch.ones(3),))


def wrap(function, **parts):
    """A module whose `forward` is `function`, which takes the module first."""
    module = type("Wrapped", (nn.Module,), {"forward": function})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module.eval()


def assert_matches(run, module, *inputs):
    with torch.no_grad():
        expected = module(*(x.clone() for x in inputs))
    expected = expected if isinstance(expected, tuple) else [expected]
    assert_same(run(*inputs), [y.numpy() for y in expected])


def test_one_tensor_for_several_inputs():
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    for module in (
        wrap(lambda _, a, b, c: a - 2 * b + c * c),
        wrap(lambda self, q, k, v: self.attention(q, k, v)[0], attention=attention),
    ):
        x = torch.randn(2, 5, 8)
        run = quantopt.from_torch(module, (x, x, x), check=False).compile()
        assert_matches(run, module, *torch.randn(3, 2, 5, 8))


def test_casts_to_and_sums_of_bytes():
    def forward(_, x, image):
        return (x * 255).clamp(0, 255).to(torch.uint8), image.sum(), image.max(), image // 3

    inputs = torch.linspace(-0.2, 1.2, 15), torch.tensor([200, 100, 255, 1], dtype=torch.uint8)
    run = quantopt.from_torch(wrap(forward), inputs, check=False).compile()
    assert run(*inputs)[1] == 556
    assert_matches(run, wrap(forward), *inputs)


AUTO = torch.export.Dim.AUTO
F = nn.functional


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, x: F.adaptive_avg_pool2d(x, 7),
        lambda _, x: F.pad(x, (2, 1, 0, 3), "reflect"),
        lambda _, x: torch.cat(x.chunk(2, 2)[::-1], 2),
        lambda _, x: x.split([3, x.shape[3] - 3], 3),
        lambda _, x: F.interpolate(x, scale_factor=0.5),
        lambda _, x: F.interpolate(x, scale_factor=0.5, mode="bilinear"),
        lambda _, x: F.fold(F.unfold(x, 3), x.shape[2:], 3),
        lambda _, x: (x.fmod(0.7), (9 * x).long() ** 2),
        lambda _, x: x.flatten(2).transpose(1, 2).reshape(x.shape) / x.shape[2] ** 0.5,
        lambda _, x: x[x > 0].sum() + x.sort(2).values,
    ],
)
def test_free_height_and_width(forward):
    module, example = wrap(forward), (torch.randn(1, 2, 10, 10),)
    model = quantopt.from_torch(module, example, dynamic_shapes=[{2: AUTO, 3: AUTO}], check=False)
    run = model.compile()
    for shape in ((10, 10), (20, 20), (13, 8)):
        assert_matches(run, module, torch.randn(1, 2, *shape))


@pytest.mark.parametrize(
    ("forward", "size", "bad", "message"),
    [
        (
            lambda _, x: x + 1 if x.shape[0] > 4 else x - 1,
            AUTO,
            3,
            "at least 5 along axis 0 of 'x'",
        ),
        (lambda _, x: x + 1 if x.shape[0] % 2 else x - 1, AUTO, 7, r"x\.shape\[0\]"),
        (lambda _, x: x + 1 if x.shape[0] == 1 else x - 1, AUTO, 1, "at least 2"),
        (
            lambda _, x: x.squeeze() + 1,
            AUTO,
            1,
            "squeeze.* needs its axis 0 not to have the size 1",
        ),
        (lambda _, x: x + 1, torch.export.Dim("n", max=512), 600, r"at most 512.*'x'.*\[600, 3\]"),
        (lambda _, x: x + 1, 2 * torch.export.Dim("n"), 7, "axis 0 of 'x'"),
    ],
)
def test_the_exporters_conditions_are_checked(forward, size, bad, message):
    module = wrap(forward)
    model = quantopt.from_torch(
        module, (torch.ones(6, 3),), dynamic_shapes=[{0: size}], check=False
    )
    run = model.compile()
    assert_matches(run, module, torch.randn(8, 3))
    with pytest.raises(quantopt.Error, match=message):
        run(torch.randn(bad, 3))


def test_an_input_that_is_changed_in_place_is_no_result():
    module, x = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 2)), torch.randn(3, 4)
    original = x.clone()
    assert_matches(quantopt.from_torch(module, (x,)).compile(), module, x)
    assert x.equal(original)


def test_a_buffer_that_a_module_updates_is_state():
    module = wrap(lambda self, x: x + self.total.add_(x))
    module.register_buffer("total", torch.zeros(3))
    run = quantopt.from_torch(module, (torch.ones(3),)).compile()
    assert [run(torch.ones(3))[0] for _ in range(3)] == [2, 3, 4]
    assert not module.total.any()


def test_positions_follow_forward_and_results_keep_their_names():
    def forward(_, ids, mask=None, types=None):
        return {"logits": ids + 10 * mask + 100 * types, "absent": None, "states": (ids, mask * 2)}

    ids, mask, types = torch.randn(3, 4)
    model = quantopt.from_torch(wrap(forward), {"types": types, "ids": ids, "mask": mask})
    run = model.compile()
    assert [port.name for port in run.results] == ["logits", "states.0", "states.1"]
    results = run(ids, mask, types)
    np.testing.assert_allclose(results.logits, ids + 10 * mask + 100 * types, 1e-5)
    np.testing.assert_array_equal(results["states.1"], mask * 2)


@pytest.mark.parametrize("batch_first", [False, True])
def test_encoder_layer_with_any_batch_and_length(batch_first):
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=batch_first).eval()
    sizes = [{0: torch.export.Dim("a"), 1: torch.export.Dim("b")}]
    model = quantopt.from_torch(module, (torch.randn(3, 5, 16),), dynamic_shapes=sizes, check=False)
    x = torch.randn(4, 7, 16)
    check(module, model, (x,), layers=4)
    assert count_layers(model.quantize([x], repair=False)) == 6
    assert_matches(model.compile(), module, torch.randn(1, 1, 16))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layers = kind(4, 6, 2, batch_first=True, bidirectional=True)
    module = wrap(lambda self, x: self.layers(x)[0], layers=layers)
    model = quantopt.from_torch(module, (torch.randn(2, 5, 4),), dynamic_shapes=[{0: AUTO}])
    check(module, model, (torch.randn(3, 5, 4),), layers=8)


def test_small_arguments_and_nan():
    module = wrap(lambda _, x: (x.log1p(), x.expm1(), x.clamp(0, 1), x.half().float()))
    x = torch.tensor([1e-9, -1e-7, 1e-4, 0.3, 0, -1, 70000, torch.nan, torch.inf])
    for actual, expected in zip(
        quantopt.from_torch(module, (x,)).compile()(x), module(x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-6)


def test_a_hugging_face_model_as_it_is():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    config = transformers.GPT2Config(vocab_size=99, n_positions=16, n_embd=16, n_layer=1, n_head=2)
    module, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(99, (3, 9))
    sizes = {"input_ids": {0: AUTO, 1: AUTO}}
    run = quantopt.from_torch(module, {"input_ids": ids[:2, :5]}, dynamic_shapes=sizes).compile()
    assert [port.name for port in run.results] == ["logits"]
    assert relative_error(run(ids), module(ids).logits.detach().numpy()) < 1e-5
    with pytest.raises(quantopt.Error, match=r"input_ids' of shape \[1, 17\]"):
        run(torch.ones(1, 17, dtype=torch.int64))


def make_small_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 4, 5),
    )


def assert_runs_in_integers(module, x):
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model = quantopt.from_torch(module, (x,))
    assert all(tensor.equal(state[name]) for name, tensor in module.state_dict().items())
    assert count_layers(model) == 2
    return model.compile()(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
@pytest.mark.parametrize("backend", ["x86", "qnnpack"])
@pytest.mark.parametrize("fuses", [False, True])
def test_quantization_aware_training(backend, fuses):
    from torch.ao import quantization

    module, x = make_small_cnn(), torch.randn(8, 3, 6, 6)
    if fuses:
        module = quantization.fuse_modules_qat(module, ["0", "1", "2"])
    module = quantization.QuantWrapper(module)
    module.qconfig = quantization.get_default_qat_qconfig(backend)
    module = quantization.prepare_qat(module)
    module(x)
    actual = assert_runs_in_integers(module, x)
    module.eval().apply(quantization.disable_observer)
    step = module.module[-1].activation_post_process.scale.item()
    np.testing.assert_allclose(actual, module(x).detach(), atol=1.01 * step)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e(is_dynamic):
    pytest.importorskip("torchao", reason="needs torchao")
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    module, x = make_small_cnn().eval(), torch.randn(8, 3, 6, 6)
    if is_dynamic:
        module = nn.Sequential(nn.Flatten(), nn.Linear(108, 16), nn.ReLU(), nn.Linear(16, 5))
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    module = torch.export.export(module, (x,)).module()
    module = prepare_pt2e(module, x86.X86InductorQuantizer().set_global(config))
    module(x)
    module = convert_pt2e(module)
    assert relative_error(assert_runs_in_integers(module, x), module(x).detach().numpy()) < 2e-3
