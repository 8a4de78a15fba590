"""Tensors that last between calls."""

import copy
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from emulator import compile_for
from support import each_target, relative_error

import quantopt

torch = pytest.importorskip("torch", reason="needs PyTorch")
nn = torch.nn

SWAP = """
ml_program.global private mutable @a(dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
ml_program.global private mutable @b : tensor<2xf32>
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %a = ml_program.global_load @a : tensor<2xf32>
  %b = ml_program.global_load @b : tensor<2xf32>
  %sum = arith.addf %b, %x : tensor<2xf32>
  ml_program.global_store @a = %sum : tensor<2xf32>
  ml_program.global_store @b = %a : tensor<2xf32>
  %new = ml_program.global_load @a : tensor<2xf32>
  return %a, %new : tensor<2xf32>, tensor<2xf32>
}"""
LOG = """
ml_program.global private mutable @log : tensor<2x?xf32>
func.func @main(%x: tensor<2x?xf32>) -> tensor<2x?xf32> {
  %all = quantopt.append %x to @log capacity 5 : tensor<2x?xf32> to tensor<2x?xf32>
  return %all : tensor<2x?xf32>
}"""


class Stream(nn.Module):
    """A causal convolution that keeps its last inputs, and a recurrent cell."""

    def __init__(self):
        super().__init__()
        self.conv, self.cell = nn.Conv1d(8, 32, 3), nn.GRUCell(32, 32)
        self.register_buffer("tail", torch.zeros(1, 8, 2))
        self.register_buffer("hidden", torch.full((1, 32), 0.1), persistent=False)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        x = torch.cat([self.tail, x], 2)
        self.tail.copy_(x[:, :, -2:])
        self.hidden = self.cell(self.conv(x).mean(2), self.hidden)
        self.calls += 1
        return self.hidden + self.calls % 2


class StaticCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(32, 96)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, 2, 40, 16))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, x):
        q, k, v = self.project(x).view(1, -1, 3, 2, 16).permute(2, 0, 3, 1, 4)
        places = self.length + torch.arange(x.shape[1])
        self.keys[:, :, places] = k
        self.values.index_copy_(2, places, v)
        self.length += x.shape[1]
        mask = torch.arange(40) <= places[:, None]
        return nn.functional.scaled_dot_product_attention(q, self.keys, self.values, mask)


def draw(count, *shape):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(count))


def play(run, inputs):
    with torch.no_grad():
        return np.stack([run(x) for x in inputs])


def test_a_function_without_results_runs_once():
    run = quantopt.parse("""
ml_program.global private mutable @log : tensor<?xf32>
func.func @main(%x: tensor<1xf32>) {
  %all = quantopt.append %x to @log capacity 2 : tensor<1xf32> to tensor<?xf32>
  return
}""").compile()
    for _ in range(2):
        run(np.ones(1, np.float32))
    with pytest.raises(quantopt.Error):
        run(np.ones(1, np.float32))


@each_target
def test_loads_and_stores_keep_their_order(target):
    run, x = compile_for(quantopt.parse(SWAP), target), np.float32([10, 20])
    expected = [[[1, 2], [10, 20]], [[10, 20], [11, 22]], [[11, 22], [20, 40]]]
    for _ in range(2):
        assert play(run, [x] * 3).tolist() == expected
        run.reset()


@each_target
def test_a_cache_grows_until_it_is_full(target):
    run, x = compile_for(quantopt.parse(LOG), target), np.float32(draw(2, 5))
    for start, end in [(0, 2), (2, 2), (2, 3)]:
        np.testing.assert_array_equal(run(x[:, start:end]), x[:, :end])
    with pytest.raises(quantopt.Error, match="the cache 'log' is full: it holds at most 5"):
        run(x[:, :3])
    np.testing.assert_array_equal(run(x[:, 3:]), x)
    run.reset()
    np.testing.assert_array_equal(run(x[:, 4:]), x[:, 4:])


def check_going_back(run):
    """`run` is a fresh context of `LOG`."""
    x = np.float32(draw(2, 5))
    unused = run.fork()
    run(x[:, :4])
    run.truncate(2)
    other = run.fork()
    np.testing.assert_array_equal(run(x[:, 4:]), x[:, [0, 1, 4]])
    with pytest.raises(quantopt.Error, match="more than the caches hold"):
        run.truncate(4)
    np.testing.assert_array_equal(run(x[:, :0]), x[:, [0, 1, 4]])
    run.truncate(0)
    np.testing.assert_array_equal(run(x[:, 3:]), x[:, 3:])
    del run
    np.testing.assert_array_equal(other(x[:, 2:]), x)
    np.testing.assert_array_equal(unused(x[:, :1]), x[:, :1])


@each_target
def test_a_cache_goes_back(target):
    check_going_back(compile_for(quantopt.parse(LOG), target))


def test_a_cache_goes_back_in_a_library(tmp_path):
    quantopt.parse(LOG).export(tmp_path / "m.so")
    header = (tmp_path / "m.h").read_text()
    assert "int m_truncate(m_context *context, int64_t length);" in header
    assert "m_context *m_fork(const m_context *context);" in header
    check_going_back(quantopt.load_compiled(tmp_path / "m.so"))

    # An earlier library does not say that it has the two functions.
    earlier = (tmp_path / "m.so").read_bytes().replace(b'"can_rewind":true,', b" " * 18)
    (tmp_path / "earlier.so").write_bytes(earlier)
    run = quantopt.load_compiled(tmp_path / "earlier.so")
    assert run(np.ones((2, 3), np.float32)).shape == (2, 3)
    for go_back in run.fork, lambda: run.truncate(1):
        with pytest.raises(quantopt.Error, match="an earlier QuantOpt exported"):
            go_back()


@each_target
def test_state_of_a_fixed_shape_is_forked_but_not_truncated(target):
    run, x = compile_for(quantopt.parse(SWAP), target), np.float32([10, 20])
    run(x)
    other = run.fork()
    with pytest.raises(quantopt.Error, match="state of a fixed shape cannot go back"):
        run.truncate(1)
    for context in run, other:
        assert play(context, [x] * 2).tolist() == [[[10, 20], [11, 22]], [[11, 22], [20, 40]]]
    run.truncate(0)
    assert run(x)[0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["other", "cross_0"])
def test_caches_of_two_sequences(name):
    kind = "tensor<?xi32>"
    run = quantopt.parse(f"""
        ml_program.global private mutable @own : {kind}
        ml_program.global private mutable @{name} : {kind}
        func.func @fork(%x: {kind}, %y: {kind}) -> ({kind}, {kind}) {{
          %a = quantopt.append %x to @own capacity 9 : {kind} to {kind}
          %b = quantopt.append %y to @{name} capacity 9 : {kind} to {kind}
          return %a, %b : {kind}, {kind}
        }}""").compile()
    run([1, 2], [3, 4])
    run.truncate(1)
    expected = [[1, 5], [3, 6, 7] if name == "other" else [3, 4, 6, 7]]
    assert [part.tolist() for part in run.fork()([5], [6, 7])] == expected
    run([5], [6, 7])
    if name == "other":
        with pytest.raises(quantopt.Error, match="the caches have different lengths"):
            run.truncate(1)


def test_state_that_is_never_read_does_not_have_to_go_back():
    store = """%c = arith.constant dense<1.0> : tensor<2xf32>
        ml_program.global_store @last = %c : tensor<2xf32>
        return"""
    text = "ml_program.global private mutable @last : tensor<2xf32>" + LOG
    check_going_back(quantopt.parse(text.replace("return", store)).compile())


def test_bad_lengths():
    run = quantopt.parse(LOG).compile()
    for length in -1, 1.5, 2**63, None:
        with pytest.raises(quantopt.Error, match="expected a length"):
            run.truncate(length)
    with pytest.raises(quantopt.Error, match="more than the caches hold"):
        run.truncate(1)


def test_contexts_are_apart_and_threads_take_turns():
    first = quantopt.parse(LOG.replace("capacity 5", "capacity 200")).compile()
    second, one = first.new_context(), np.ones((2, 1), np.float32)
    with ThreadPoolExecutor(4) as pool:
        lengths = pool.map(lambda _: first(one).shape[1], range(200))
    assert sorted(lengths) == list(range(1, 201))
    assert second(2 * one).tolist() == [[2], [2]]


def test_library(tmp_path):
    quantopt.parse(SWAP).export(tmp_path / "m.so")
    assert "void m_reset(m_context *context);" in (tmp_path / "m.h").read_text()
    library = ctypes.CDLL(tmp_path / "m.so")
    library.m_create.restype = ctypes.c_void_p
    first, second = (ctypes.c_void_p(library.m_create(1)) for _ in range(2))

    def call(context):
        x, old, new = np.full((3, 2), 5, np.float32)
        assert library.m_main(context, x.ctypes, old.ctypes, new.ctypes) == 0
        return old[0]

    assert [call(first), call(first), call(second), call(first)] == [1, 5, 1, 6]
    library.m_reset(first)
    assert [call(first), call(second)] == [1, 5]
    for context in (first, second):
        library.m_destroy(context)


def test_mutated_buffers(tmp_path):
    torch.manual_seed(0)
    module, inputs = Stream(), draw(300, 1, 8, 4)
    model = quantopt.from_torch(module, inputs[0])
    assert module.calls == 0 and not module.tail.any()
    with pytest.raises(quantopt.Error, match="no other runtime takes state"):
        model.quantize(list(inputs), deploy="onnx")
    expected = play(copy.deepcopy(module), inputs)
    np.testing.assert_allclose(play(model.compile(), inputs), expected, atol=1e-5)
    model.quantize(list(inputs)).save(tmp_path / "q.mlirbc")
    quantized = quantopt.load(tmp_path / "q.mlirbc")
    assert str(quantized).count("quantopt.matmul") == 2
    assert relative_error(play(quantized.compile(), inputs), expected) < 0.01


def test_a_static_cache_is_updated_in_place():
    torch.manual_seed(0)
    module, inputs = StaticCache(), draw(13, 1, 3, 32)
    model = quantopt.from_torch(module, inputs[0])
    run, expected = model.compile(), play(copy.deepcopy(module), inputs)
    np.testing.assert_allclose(play(run, inputs), expected, atol=1e-5)
    with pytest.raises(quantopt.Error, match="out of range"):
        run(inputs[0])
    selected = model.transform("quantopt-prepare,quantopt-select-kernels{target=generic}")
    assert "quantopt.attention " in str(selected)
    # The samples are more than the cache holds.
    quantized = model.quantize(list(draw(30, 1, 3, 32)))
    assert relative_error(play(quantized.compile(), inputs), expected) < 0.03


def test_state_that_is_no_buffer_is_refused():
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))

        def forward(self, x):
            self.weight.add_(x)
            return self.weight * x

    with pytest.raises(
        quantopt.Error, match="parameter 'weight'; to keep state, make that a buffer"
    ):
        quantopt.from_torch(Hidden(), torch.ones(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("capacity 5", "capacity 9000000000000", "more than a terabyte"),
        (
            "  return",
            "ml_program.global_store @log = %x : tensor<2x?xf32>\nreturn",
            "only quantopt.append",
        ),
        ("@log :", "@log(dense<1.0> : tensor<2x1xf32>) :", "if it is a cache, empty"),
    ],
)
def test_caches_that_cannot_be_lowered(old, new, message):
    with pytest.raises(quantopt.Error, match=message):
        quantopt.parse(LOG.replace(old, new)).compile()
