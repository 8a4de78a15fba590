"""The PyTorch front end, on small models."""

import numpy as np
import pytest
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
    assert text.count("bias(") == 5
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
    run = check(module, model, make_inputs(3, 19), layers=4).compile()
    tokens, mask = make_inputs(1, 5)
    assert run(mask=mask, tokens=tokens).shape == (1, 5, 32)
    with pytest.raises(quantopt.Error, match="index"):
        run(tokens + 50, mask)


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
