"""Modules of another compiler are quantized as they are, with their foreign parts untouched."""

import re
import subprocess

import numpy as np
import pytest
from image_graphs import Graph, image
from support import constant, function, linear, relative_error, tensor, zeros

import quantopt

rng = np.random.default_rng(0)
W = rng.standard_normal((8, 8), np.float32)
X = rng.standard_normal((64, 8), np.float32)
T = tensor((4, 8))
past_opaque_op = pytest.mark.filterwarnings("ignore:.*the samples end at")

# Each has what a pass would change: a dead op, a fold, a layer or a quantized type.
SYMBOLS = [
    '"npu.config"() {sram = 512 : i64} : () -> ()',
    """func.func @copy(%a: memref<4xf32>, %b: memref<4xf32>) {
      %dead = arith.constant 1 : i32
      memref.copy %a, %b : memref<4xf32> to memref<4xf32>
      return
    }""",
    """func.func private @never_called(%q: tensor<4x!quant.uniform<i8:f32, 0.5>>) {
      "npu.send"(%q) ({ "npu.wait"() : () -> () }) : (tensor<4x!quant.uniform<i8:f32, 0.5>>) -> ()
      return
    }""",
    f"module @kernels {{ {linear(W, rows=4)} }}",
    """module attributes {transform.with_named_sequence} {
      transform.named_sequence @script(%root: !transform.any_op {transform.readonly}) {
        transform.yield
      }
    }""",
]
# Each turns %IN into %OUT, both of TYPE.
OPS = [
    '%OUT = "npu.act"(%IN) {mode = "fast"} : (TYPE) -> TYPE',
    """%OUT = "npu.dispatch"() ({
      %zero = arith.constant dense<-0.0> : TYPE
      %same = arith.addf %IN, %zero : TYPE
      "npu.yield"(%same) : (TYPE) -> ()
    }) : () -> TYPE""",
    """%OUT = tosa.custom %IN {domain_name = "npu", implementation_attrs = "", operator_name = "a"}
      : (TYPE) -> TYPE""",
    """%OUT_tiles = "npu.tile"(%IN) : (TYPE) -> tensor<3x12xf32, "sram">
    %OUT = "npu.gather"(%OUT_tiles) : (tensor<3x12xf32, "sram">) -> TYPE""",
    """%OUT_flag = "npu.is_ready"() : () -> i1
    %OUT = scf.if %OUT_flag -> TYPE {
      %inner = "npu.act"(%IN) : (TYPE) -> TYPE
      scf.yield %inner : TYPE
    } else {
      scf.yield %IN : TYPE
    }""",
    "%OUT = func.call @OUT_kernel(%IN) : (TYPE) -> TYPE",
]


def list_foreign_lines(model):
    """The lines of the foreign ops, and of the other symbols, without the names of values."""
    text = str(model)
    main = re.search(r"^  func.func @main.*?^  }", text, re.M | re.S)
    outside = text[text.index("\n", text.index("module ")) :].replace(main[0], "")
    outside = outside.partition("{-#")[0]
    inside = re.findall(
        r'"npu.dispatch".*?}\)|"npu\.[^\n]*|tosa.custom[^\n]*|call @[^\n]*', main[0], re.S
    )
    return re.sub(r"%[\w#]+|#map\d*", "%", "\n".join([outside.strip(), *inside]))


def read_plans(model):
    plans = re.findall(r'#quantopt.layer_plan<name = "(\w+)"(.*)', str(model))
    return dict(plans)


@past_opaque_op
@pytest.mark.parametrize("seed", range(12))
def test_foreign_parts_survive_in_random_graphs(seed):
    rng = np.random.default_rng(seed)
    graph = Graph(rng).grow(rng.integers(1, 4), "npu.tile = 4")
    symbols = list(rng.permutation(SYMBOLS)[: rng.integers(1, 6)])
    cut = len(graph.steps)
    for _ in range(rng.integers(1, 3)):
        number, channels = len(graph.steps), graph.steps[-1][1]
        op = rng.choice(OPS).replace("TYPE", image(channels))
        graph.steps.append(
            (op.replace("IN", f"v{number - 1}").replace("OUT", f"v{number}"), channels)
        )
        if "call" in op:
            symbols.append(
                f"func.func private @v{number}_kernel({image(channels)}) -> {image(channels)}"
            )
        graph.grow(rng.integers(0, 3), "npu.tile = 4")
    symbols.insert(rng.integers(len(symbols) + 1), graph.write())
    model, samples = quantopt.parse("\n".join(symbols)), list(graph.draw_samples())

    quantized = model.quantize(samples)
    for result in (quantized, quantized.transform("quantopt-lower-to-linalg")):
        assert list_foreign_lines(result) == list_foreign_lines(model)
    layers = re.findall(r"quantopt\.(?:conv|matmul) .*", str(quantized))
    assert all("npu.tile = 4" in layer for layer in layers)

    # A skip connection past the first opaque op is a result of the shorter graph too.
    later = "".join(text for text, _ in graph.steps[cut:])
    ends = sorted({int(n) for n in re.findall(r"%v(\d+)\b", later) if 0 < int(n) < cut})
    shorter = Graph(rng, graph.steps[:cut]).write(ends[::-1])
    expected, actual = read_plans(quantopt.parse(shorter).quantize(samples)), read_plans(quantized)
    assert expected
    assert expected.items() <= actual.items()
    for number, (text, _) in enumerate(graph.steps[cut:], cut):
        if "linalg.contract" in text:
            assert "scale = f32" in actual[f"v{number}"]


def two_layers(between, element="f32"):
    weights = constant(W.astype(np.float16 if element == "f16" else np.float32))
    own, square = f"tensor<4x8x{element}>", f"tensor<8x8x{element}>"
    body = f"""%w = {weights}
        %zeros = arith.constant dense<0.0> : {own}
        %a = linalg.matmul ins(%x, %w : {own}, {square}) outs(%zeros : {own}) -> {own}
        %b = {between.replace("TYPE", own)}
        %y = linalg.matmul ins(%b, %w : {own}, {square}) outs(%zeros : {own}) -> {own}"""
    return function({"x": own}, own, body)


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_a_reference_takes_the_samples_past_an_op(element):
    own = f"tensor<4x8x{element}>"
    act = f"""func.func private @act(%x: {own}) -> {own} {{
        %y = math.tanh %x : {own}
        return %y : {own}
    }}"""
    op = '"npu.act"(%a) {quantopt.reference = @act} : (TYPE) -> TYPE'
    model, x = quantopt.parse(act + two_layers(op, element)), X.astype(f"float{element[1:]}")
    quantized = model.quantize(x, method="l2")
    assert list_foreign_lines(quantized) == list_foreign_lines(model)
    assert str(quantized).count("quantopt.matmul") == 2
    assert relative_error(quantized.compile()(x[:4]), np.tanh(X[:4] @ W) @ W) < 0.05
    inlined = quantopt.parse(two_layers("math.tanh %a : TYPE", element)).quantize(x, method="l2")
    assert quantized.sqnr == pytest.approx(inlined.sqnr, abs=0.5)


def test_layers_past_an_opaque_op_are_right():
    model = quantopt.parse(two_layers('"npu.act"(%a) : (TYPE) -> TYPE'))
    with pytest.warns(UserWarning, match=r"<text>:5:\d+: the samples end at 'npu.act'"):
        quantized = model.quantize(X)
    with pytest.raises(quantopt.Error, match=r"cannot lower 'npu\.act'.*quantopt\.reference"):
        quantized.compile()
    text = re.sub(r'"npu.act"\((%\w+)\) : .*', rf"math.exp \1 : {T}", str(quantized))
    assert relative_error(quantopt.parse(text).compile()(X[:4]), np.exp(X[:4] @ W) @ W) < 0.1


@past_opaque_op
def test_a_foreign_op_keeps_its_quantized_types():
    codes = "tensor<4x8x!quant.uniform<i8:f32, 5.000000e-02:3>>"
    ops = f"""quant.dcast %r : {codes} to TYPE"""
    text = two_layers(ops).replace(
        "%b =",
        f"""%q = quant.qcast %a : {T} to {codes}
        %r = "npu.table"(%q) : ({codes}) -> {codes}
        %b =""",
    )
    assert f"({codes}) -> {codes}" in str(quantopt.parse(text).quantize(X))


@pytest.mark.parametrize(
    ("location", "start"),
    [
        ("", r"6:\d+: remark: layer 'matmul_1'"),
        ('loc("head")', r"""0:0: remark: loc\("head"\): layer 'head'"""),
    ],
)
def test_each_float_layer_gets_a_remark_at_its_place(tmp_path, location, start):
    text = two_layers('"npu.act"(%a) : (TYPE) -> TYPE')
    (tmp_path / "m.mlir").write_text(re.sub(r"%y = .*", rf"\g<0> {location}", text))
    np.save(tmp_path / "x.npy", X)
    command = ["quant-opt", "--allow-unregistered-dialect", tmp_path / "m.mlir"]
    command.append(f"--quantopt-quantize=scheme=tflite data={tmp_path / 'x.npy'}")
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.search(rf"m.mlir:{start} stays in float after an op", messages)
    assert "<unknown>" not in messages


PRODUCT = f"""{zeros("z", (4, 8))}
    %y = linalg.matmul ins(%x, %w : {T}, tensor<8x8xf32>) outs(%z : {T}) -> {T}"""
VALUES = constant(W).removeprefix("arith.constant ")
FORMS = {
    "global": (
        f"ml_program.global private @w({VALUES}) : tensor<8x8xf32>",
        "%w = ml_program.global_load_const @w : tensor<8x8xf32>" + PRODUCT,
    ),
    "buffer": (
        f'memref.global "private" constant @w : memref<8x8xf32> = {VALUES.rpartition(":")[0]}',
        """%m = memref.get_global @w : memref<8x8xf32>
        %w = bufferization.to_tensor %m restrict : memref<8x8xf32> to tensor<8x8xf32>"""
        + PRODUCT.replace("tensor.empty", "bufferization.alloc_tensor"),
    ),
    "mmt4d": (
        "",
        f"""%w = {constant(W)}
        {zeros("a", (2, 2, 3, 4))} {zeros("b", (2, 2, 4, 4))} {zeros("c", (2, 2, 3, 4))}
        {zeros("d", (4, 8))}
        %lhs = linalg.pack %x padding_value(%a_0 : f32) inner_dims_pos = [0, 1]
            inner_tiles = [3, 4] into %a_1 : {T} -> tensor<2x2x3x4xf32>
        %rhs = linalg.pack %w outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
            inner_tiles = [4, 4] into %b_1 : tensor<8x8xf32> -> tensor<2x2x4x4xf32>
        %sums = linalg.mmt4d ins(%lhs, %rhs : tensor<2x2x3x4xf32>, tensor<2x2x4x4xf32>)
            outs(%c : tensor<2x2x3x4xf32>) -> tensor<2x2x3x4xf32>
        %y = linalg.unpack %sums inner_dims_pos = [0, 1] inner_tiles = [3, 4]
            into %d_1 : tensor<2x2x3x4xf32> -> {T}""",
    ),
    "forall": (
        "",
        f"""%w = {constant(W)} {zeros("z", (4, 8))}
        %y = scf.forall (%i, %j) = (0, 0) to (4, 8) step (2, 8) shared_outs(%o = %z) -> {T} {{
          %rows = tensor.extract_slice %x[%i, 0] [2, 8] [1, 1] : {T} to tensor<2x8xf32>
          %init = tensor.extract_slice %o[%i, %j] [2, 8] [1, 1] : {T} to tensor<2x8xf32>
          %part = linalg.matmul ins(%rows, %w : tensor<2x8xf32>, tensor<8x8xf32>)
              outs(%init : tensor<2x8xf32>) -> tensor<2x8xf32>
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %part into %o[%i, %j] [2, 8] [1, 1]
                : tensor<2x8xf32> into {T}
          }}
        }}""",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_other_compilers_run_and_are_quantized(form):
    symbol, body = FORMS[form]
    model = quantopt.parse(symbol + "\n" + function({"x": T}, T, body))
    assert relative_error(model.compile()(X[:4]), X[:4] @ W) < 1e-6
    quantized = model.quantize(X)
    assert "quantopt.matmul" in str(quantized)
    assert "@w" not in str(quantized)
    assert relative_error(quantized.compile()(X[:4]), X[:4] @ W) < 0.03


def test_ports_keep_their_quantization(tmp_path):
    codes = "tensor<4x!quant.uniform<u8:f32, 0.05:128>>"
    body = f"""%a = quant.dcast %x : {codes} to tensor<4xf32>
        %b = math.tanh %a : tensor<4xf32>
        %y = quant.qcast %b : tensor<4xf32> to {codes}"""
    quantopt.parse(function({"x": codes}, codes, body)).export(tmp_path / "m.so")
    run = quantopt.load_compiled(tmp_path / "m.so")
    for port in (*run.inputs, *run.results):
        assert (port.scale, port.zero_point) == (pytest.approx(0.05), 128)
    assert "zero point 128" in (tmp_path / "m.h").read_text()


def test_a_model_that_cannot_be_quantized_says_why():
    with pytest.raises(quantopt.Error, match="nested module"):
        quantopt.parse(f"module {{ module @npu {{ {linear(W, rows=4)} }} }}").quantize(X)
    buffers = """func.func @main(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
        linalg.matmul ins(%a, %a : memref<4x4xf32>, memref<4x4xf32>) outs(%b : memref<4x4xf32>)
        return
    }"""
    with pytest.warns(UserWarning, match="nothing has been quantized.* on buffers"):
        quantopt.parse(buffers).quantize(scheme="dynamic")
