"""Planning block by block gives what planning the whole model gives."""

import os
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from small_transformers import TOKENS, WORDS, load, torch
from support import read_peak_memory, reset_peak_memory

import quantopt

nn = torch.nn
#: With this, every narrow cut ends a block.
SMALLEST = {"block_mb": 0}


class Branches(nn.Module):
    """A skip connection around two layers, an early result, and an input that is read late."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4))
        self.head = nn.Linear(8, 12)

    def forward(self, x):
        early = self.convs[0](x).relu()
        y = early + self.convs[2](self.convs[1](early).relu())
        y = self.convs[3](y.relu()) * x
        return early.mean((2, 3)), self.head(y.mean((2, 3)))


def count_parts(monkeypatch, work):
    """The study reports one part for each sample of each block."""
    totals = set()

    def describe(bar, step):
        if step == "StudyLayers" and bar.total:
            totals.add(bar.total)

    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.set_description", describe)
        return work(), max(totals)


@pytest.mark.parametrize("options", [{}, {"min_sqnr": 45}])
def test_a_network_with_branches(monkeypatch, options):
    torch.manual_seed(0)
    samples = list(torch.randn(16, 1, 8, 6, 6))
    model = quantopt.from_torch(Branches(), (samples[0],), check=False)
    whole, parts = count_parts(monkeypatch, lambda: model.quantize(samples, **options))
    cut, more = count_parts(monkeypatch, lambda: model.quantize(samples, **options, **SMALLEST))
    assert parts == 16 and more >= 3 * 16
    assert cut.sqnr == pytest.approx(whole.sqnr, abs=0.01)
    x = torch.randn(1, 8, 6, 6)
    for actual, expected in zip(cut.compile()(x), whole.compile()(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


WINDOWS = torch.randint(3, WORDS, (12, 24), generator=torch.Generator().manual_seed(1))


def test_a_decoder_with_caches(monkeypatch):
    _, model, _ = load("llama")
    whole = model.quantize(WINDOWS, bits=4.5)
    cut, parts = count_parts(monkeypatch, lambda: model.quantize(WINDOWS, bits=4.5, **SMALLEST))
    # The table, and then attention and the MLP of each of two layers, and the head.
    assert parts == 6 * 12
    assert cut.sqnr == pytest.approx(whole.sqnr, abs=0.01)
    np.testing.assert_allclose(cut.compile()(TOKENS), whole.compile()(TOKENS), atol=1e-3)


def test_two_dask_workers_give_the_same_plan_though_one_dies(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs Dask's distributed")

    # Workers cannot import a test, so they get this function by value.
    def die_once(marker, work, *arguments):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return work(*arguments)
        os._exit(1)

    model, options, futures = load("llama")[1], {"bits": 4.5, **SMALLEST}, []
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        executor = client.get_executor()
        submit = executor.submit

        def submit_to_die(*call):
            futures.append(submit(die_once, tmp_path / "died", *call))
            return futures[-1]

        monkeypatch.setattr(executor, "submit", submit_to_die)
        quantized = model.quantize(WINDOWS, executor=executor, **options)
    assert (tmp_path / "died").exists()
    assert len(futures) == 5 and all(future.result() for future in futures)
    assert str(quantized) == str(model.quantize(WINDOWS, **options))


class Unreliable(ThreadPoolExecutor):
    """Loses its second job, or cuts every result short."""

    count, damages = 0, False

    def submit(self, work, *arguments):
        self.count += 1
        if self.damages:
            return super().submit(lambda: work(*arguments)[:-1])
        if self.count != 2:
            return super().submit(work, *arguments)
        (future := Future()).set_exception(ConnectionError())
        return future


@pytest.mark.parametrize("options", [{}, {"min_sqnr": 45}])
def test_a_lost_job_runs_in_the_caller(options):
    torch.manual_seed(0)
    samples, options = list(torch.randn(16, 1, 8, 6, 6)), options | SMALLEST
    model = quantopt.from_torch(Branches(), (samples[0],), check=False)
    with Unreliable(2) as executor:
        quantized = model.quantize(samples, executor=executor, **options)
        assert executor.count > 2 and str(quantized) == str(model.quantize(samples, **options))
        executor.damages = True
        with pytest.raises(quantopt.Error, match="is damaged, or a worker has another version"):
            model.quantize(samples, executor=executor, **options)


class Attention(nn.Linear):
    def forward(self, x):
        operands = super().forward(x)[:, None].chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(*operands, is_causal=True)


def test_no_scores_of_attention_are_stored():
    """The scores of these 16,384 tokens would take 1 GB."""
    free = ({1: torch.export.Dim.DYNAMIC},)
    model = quantopt.from_torch(Attention(8, 24), (torch.randn(1, 9, 8),), dynamic_shapes=free)
    before = reset_peak_memory()
    assert model.quantize([torch.randn(1, 1 << 14, 8)]).sqnr > 20
    assert read_peak_memory() - before < 500e6


class Repeated(nn.Linear):
    def forward(self, x):
        for _ in range(6):
            x = x + super().forward(x).tanh()
        return x


@pytest.mark.parametrize(("options", "bits"), [({}, 8), ({"bits": 5}, 5)])
def test_weights_that_layers_share_are_stored_once(tmp_path, options, bits):
    samples = torch.randn(64, 1, 512)
    model = quantopt.from_torch(Repeated(512, 512, bias=False), (samples[0],), check=False)
    quantized = model.quantize(list(samples), **options)
    quantized.save(path := tmp_path / "q.mlirbc")
    assert 0.8 * bits < 8 * path.stat().st_size / 512**2 < bits + 2
    assert quantized.sqnr > 15
