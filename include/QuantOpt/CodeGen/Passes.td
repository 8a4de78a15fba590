//===- Passes.td - Passes that generate code ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CODEGEN_PASSES_TD
#define QUANTOPT_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar CodeGenDialects = [
  "affine::AffineDialect", "arith::ArithDialect",
  "bufferization::BufferizationDialect", "cf::ControlFlowDialect",
  "func::FuncDialect", "gpu::GPUDialect", "NVVM::NVVMDialect",
  "linalg::LinalgDialect", "LLVM::LLVMDialect",
  "math::MathDialect", "ml_program::MLProgramDialect",
  "memref::MemRefDialect", "quantopt::QuantOptDialect",
  "scf::SCFDialect", "tensor::TensorDialect", "vector::VectorDialect"
];

def TargetOption : Option<"target", "target", "std::string", [{"host"}],
                          "A CPU such as avx2, or a GPU such as sm_90">;

def NameOption : Option<"name", "name", "std::string", [{"model"}],
                        "The prefix of the exported symbols">;

//===----------------------------------------------------------------------===//
// Selecting kernels
//===----------------------------------------------------------------------===//

def CheckLowerablePass : Pass<"quantopt-check-lowerable", "ModuleOp"> {
  let summary = "Reports an op that the back end cannot lower";
  let description = [{
    It runs ahead of all rewrites, so that the message names an op of the user.
  }];
  let dependentDialects = CodeGenDialects;
}

def ExportEntryPointsPass : Pass<"quantopt-export-entry-points", "ModuleOp"> {
  let summary = "Gives entry points their C names, and functions for their sizes";
  let description = [{
    A function with dynamic results gets a companion that computes their sizes from
    those of the inputs. Private functions, which no call reaches any more, are
    removed, and so are the plans.
  }];
  let options = [
    NameOption
  ];
  let dependentDialects = CodeGenDialects;
}

def InsertNaNChecksPass : Pass<"quantopt-insert-nan-checks", "ModuleOp"> {
  let summary = "Asserts that the float arguments of a quantized function hold no NaN";
  let description = [{
    Rounding would turn one into an ordinary code. An argument that the model tests
    for NaN itself is left alone.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def InsertShapeChecksPass : Pass<"quantopt-insert-shape-checks", "ModuleOp"> {
  let summary = "Asserts that dynamic sizes agree, and that indices are in range";
  let description = [{
    The kernels rely on both. It has to run before folding can take one of two sizes
    on trust.
  }];
  let dependentDialects = CodeGenDialects;
}

def FallBackFromFP8Pass : Pass<"quantopt-fall-back-from-fp8", "ModuleOp"> {
  let summary = "Makes float layers of the FP8 ones that a target cannot run";
  let description = [{
    Their operands are decoded first.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def CenterWeightsPass : Pass<"quantopt-center-weights", "ModuleOp"> {
  let summary = "Has layers multiply by signed bytes, where the target needs that";
  let description = [{
    A code less its zero point may need nine bits. The layer then takes the codes
    less their middle, and its epilogue makes up for that with the sums of the input.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def PackWeightsPass : Pass<"quantopt-pack-weights", "ModuleOp"> {
  let summary = "Chooses the kernel of each layer, and packs its weights for that";
  let description = [{
    Puts a `quantopt.pack` before each layer, and folds it if the weights and
    the bias are constants. For a CPU, it picks the fastest kernel that is exact
    for the layer's weights, and records that as `quantopt.kernel`. Narrow groups of
    a convolution are joined for it.

    A layer that is packed already keeps its panels. Its kernel is fitted to the
    target and proved again, so a packed module runs on every target.
  }];
  let options = [
    TargetOption,
    Option<"denseBits", "nbits-in-non-outlier", "unsigned", "8",
           "Below 8: on AVX2, add weights that need more bits from a sparse matrix">,
    Option<"remarks", "remarks", "bool", "false",
           "Say which kernel each layer takes on a CPU, and why">
  ];
  let dependentDialects = CodeGenDialects;
}

def SpeculateScalesPass : Pass<"quantopt-speculate-scales", "ModuleOp"> {
  let summary = "Has a fit round with its usual scale first, and check afterwards";
  let description = [{
    A `fit` reads its floats twice, so they would pass through memory. This makes it
    one elementwise op, which can join the epilogue of the layer before it. The
    kernel computes a sample again if the usual scale turns out not to suit it, so
    the results stay the same.

    It applies on a CPU, where the samples lie along the first axis, have at least 64
    elements, and may keep the usual scale.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def FallBackToLoopsPass : Pass<"quantopt-fall-back-to-loops", "ModuleOp"> {
  let summary = "Expands the packs, and the layers and casts that have no kernel";
  let description = [{
    They become generics, as under `--quantopt-expand-layers` and
    `--quantopt-expand-block-casts`.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def StageInputsPass : Pass<"quantopt-stage-inputs", "ModuleOp"> {
  let summary = "Hands each packed layer its input as the kernel reads it";
  let description = [{
    That is padded, and as wide as the operands of the instruction. The transposes
    that are left become generics, so that they can fuse with those steps.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def FormAttentionPass : Pass<"quantopt-form-attention", "ModuleOp"> {
  let summary = "Joins two matrix products and the softmax between them";
  let description = [{
    It writes out how an element of the second product's input comes about, and
    looks for a softmax in that. So it does not matter how a front end has cut
    the work into ops. Masks and biases become scalar code, and the operands are
    read from before any transpose, reshape, repetition or widening.

    Heads have a static size from 2 to 512, and each product is of `f32` or of
    bytes. Attention whose probabilities are also a result stays as it is, and so
    does attention with a product of bytes on a GPU.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def FuseRowsPass : Pass<"quantopt-fuse-rows", "ModuleOp"> {
  let summary = "Joins the ops that work on one token into one kernel";
  let description = [{
    From an elementwise op or an `encode`, it takes in the producers that need
    nothing but the same row: elementwise ops, reductions along the row, and a
    rotation. It also reads through transposes, reshapes, slices, and
    concatenations along the row. That covers a normalization, a softmax and a
    rotary embedding, however a front end has cut them into ops.

    A row has a static length, which is a multiple of 8 and at most 65,536. A
    kernel takes in only as many ops as it has room for their rows: 768 KB of stack
    on a CPU, and 96 KB of shared memory on a GPU.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

def GatherLayersPass : Pass<"quantopt-gather-layers", "ModuleOp"> {
  let summary = "Puts the matrix products of one input side by side";
  let description = [{
    On a CPU, such neighbours run as one job, whose tasks all threads share. Each
    keeps its own weights and format. A layer stays where it is if it needs a
    later value, or may rely on a later check of some size.
  }];
}

def CheckSelectedPass : Pass<"quantopt-check-selected", "ModuleOp"> {
  let summary = "Checks that each op is one kernel, and records the target";
  let description = [{
    `--quantopt-emit-code` takes only a module that has passed this.
  }];
  let options = [
    TargetOption
  ];
  let dependentDialects = CodeGenDialects;
}

//===----------------------------------------------------------------------===//
// Emitting code
//===----------------------------------------------------------------------===//

// `--quantopt-emit-code` runs these passes, in this order.
class EmitPass<string flag> : Pass<flag, "ModuleOp"> {
  let dependentDialects = CodeGenDialects;
}

def ProfileOption : Option<"profile", "profile", "bool", "false",
                           "On a CPU, call quantopt_profile before each kernel">;

def LinkRuntimePass : EmitPass<"quantopt-link-runtime"> {
  let summary = "Adds the runtime, and gives each entry point its context";
  let description = [{
    Takes the result of `--quantopt-select-kernels`. It is the first pass of
    `--quantopt-emit-code`. The others read the target from the module, whose
    attribute `quantopt.next_pass` keeps them in order.
  }];
  let options = [
    TargetOption,
    NameOption,
    Option<"batches", "batches", "bool", "true",
           "On a CPU, let the calls of a module with caches run in batches">
  ];
}

def LowerStatePass : EmitPass<"quantopt-lower-state"> {
  let summary = "Moves the globals into memory of the context";
  let description = [{
    A cache gets room for its capacity, and an append becomes a copy to the end of
    the filled part. Other state is written when the call ends, so a call that
    fails changes nothing.
  }];
}

def PlaceResultsPass : EmitPass<"quantopt-place-results"> {
  let summary = "Has kernels write straight into paddings, concatenations and caches";
  let description = [{
    A padding or a concatenation becomes one buffer, with a copy into each of its
    parts. The part, or the free end of a cache, then moves ahead of the layer, row
    kernel or elementwise op that computes the tensor, and so becomes that kernel's
    destination. A tensor that has another user is still copied, and so is the
    result of a layer on a GPU.
  }];
}

def EmitKernelsPass : EmitPass<"quantopt-emit-kernels"> {
  let summary = "Replaces the ops of the quantopt dialect with their kernels";
  let description = [{
    Each layer takes the kernel that its `quantopt.kernel` names. On a CPU, the
    kernels of a transformer's repeated blocks are emitted once.
  }];
  let options = [ProfileOption];
}

def BufferizePass : EmitPass<"quantopt-bufferize"> {
  let summary = "Replaces tensors with buffers, and constants with globals";
  let description = [{
    Runs upstream's one-shot bufferization. The inputs are never written, and a
    loop keeps the tensors that it carries in the same buffers.
  }];
}

def ApplyCallingConventionPass : EmitPass<"quantopt-apply-calling-convention"> {
  let summary = "Gives each entry point its C signature";
  let description = [{
    An entry point takes the context, each input's address and dynamic sizes, and
    each result's address. It returns a status. A result that has an allocation of
    its own is computed in the caller's buffer.
  }];
}

def AssignScratchPass : EmitPass<"quantopt-assign-scratch"> {
  let summary = "Replaces allocations with scratch memory of the context";
  let description = [{
    Allocations that are never live together share memory. The context keeps it, so
    a call allocates only if it needs more than all earlier calls.
  }];
}

def EmitLoopsPass : EmitPass<"quantopt-emit-loops"> {
  let summary = "Replaces structured ops with kernels, and outlines all kernels";
  let description = [{
    Each kernel becomes a function that the thread pool calls, or that the host
    launches on a GPU.
  }];
  let options = [ProfileOption];
}

def MergeKernelsPass : EmitPass<"quantopt-merge-kernels"> {
  let summary = "Keeps one of each set of identical kernels";
  let description = [{
    It canonicalizes first, and also erases an assertion that repeats an earlier
    one.
  }];
}

def FinishModulePass : EmitPass<"quantopt-finish-module"> {
  let summary = "Adds the entry points for batches, or gathers the kernels of a GPU";
  let description = [{
    On a CPU, each entry point of a module with caches gets a second one, which
    runs a batch of calls. On a GPU, the kernels move into a `gpu.module`.
  }];
}

def LowerToLLVMPass : Pass<"quantopt-lower-to-llvm", "ModuleOp"> {
  let summary = "Lowers the result of --quantopt-emit-code to the LLVM dialect";
  let description = [{
    Runs upstream's conversions, except that a failed assertion returns a status
    and does not abort. Reports the first op that is left over.
  }];
  let options = [TargetOption];
  let dependentDialects = CodeGenDialects;
}

def EmbedPTXPass : Pass<"quantopt-embed-ptx", "ModuleOp"> {
  let summary = "Replaces the module of GPU kernels with their PTX";
  let description = [{
    Takes the result of `--quantopt-lower-to-llvm` for a GPU, and leaves only
    the LLVM dialect. The host code hands the text to the driver.
  }];
}

#endif // QUANTOPT_CODEGEN_PASSES_TD
