//===- Passes.td - Rewrites that keep the meaning -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_PASSES_TD
#define QUANTOPT_TRANSFORMS_PASSES_TD

include "QuantOpt/Transforms/PassBase.td"

//===----------------------------------------------------------------------===//
// Preparing
//===----------------------------------------------------------------------===//

def UpgradePass : Pass<"quantopt-upgrade", "ModuleOp"> {
  let summary = "Migrates a module that an earlier release saved";
  let description = [{
    Replaces the ops and the attributes of format 1 with today's. Every pipeline
    starts with this pass, and so do the tools and the C API when they load a file.
  }];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def ImportPass : Pass<"quantopt-import", "ModuleOp"> {
  let summary = "Reads upstream quantized types, and checks the constants";
  let description = [{
    Replaces `quant.qcast`, `quant.dcast` and `quant.scast` with QuantOpt's
    casts, and `!quant.uniform` types with their storage types. This must come
    before any folding, because upstream folds `dcast(qcast(x))` to `x`.

    A port keeps its scale and zero point as `quantopt.params`.

    Sparse constants become dense, globals that cannot change become constants, and
    contractions take the name in their location.
    Reports a resource whose data was elided, and a tensor past the limits.
  }];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def MakeRunnablePass : Pass<"quantopt-make-runnable", "ModuleOp"> {
  let summary = "Leaves out the foreign ops of a module that is to be run";
  let description = [{
    An op that has a `quantopt.reference` becomes a call to that function, and whatever
    no public function uses is erased. Reports any other op that QuantOpt cannot run.
    Compiling starts with this pass; quantizing leaves foreign ops as they are.
  }];
  let dependentDialects = ["func::FuncDialect"];
}

def ComputeInF32Pass : Pass<"quantopt-compute-in-f32", "ModuleOp"> {
  let summary = "Computes f16 and bf16 functions in f32";
  let description = [{
    Signatures stay as they are: arguments are widened, and results are rounded
    once. CPUs have no arithmetic for these types, so this is both faster and
    closer to the exact result than rounding after each op.
  }];
  let dependentDialects = GraphDialects;
}

def NormalizeLinalgPass : Pass<"quantopt-normalize-linalg", "ModuleOp"> {
  let summary = "Brings linalg ops to the forms that later passes match";
  let description = [{
    Contractions start from zero, and are followed by the addition of what they
    used to start from. Other structured ops, apart from fills and transposes,
    become `linalg.generic`. Broadcasts merge into their users, and transposes
    and reshapes of constants fold. Generics that spell out a `quantize` or a
    `dequantize`, as torch-mlir's do, become that op. `linalg.pack` and `unpack` become
    pads, reshapes and transposes, and `scf.forall` becomes `scf.for`.
  }];
  let dependentDialects = GraphDialects;
}

def FoldChannelAffinePass : Pass<"quantopt-fold-channel-affine", "ModuleOp"> {
  let summary = "Folds per-channel affine ops into the preceding contraction";
  let description = [{
    Any chain of constant per-channel additions, subtractions, multiplications
    and divisions after a contraction with constant weights becomes a rescaling
    of the weights and one bias. Batch norm is such a chain.
    `--quantopt-fold-constant-subgraphs` then computes both.
  }];
  let dependentDialects = GraphDialects;
}

def SimplifyPass : Pass<"quantopt-simplify", "ModuleOp"> {
  let summary = "Canonicalizes, and folds what upstream leaves";
  let description = [{
    Besides upstream's canonicalizations, it folds transposes and reshapes of
    constants that are resources, resolves `tensor.dim`, and drops the operands that
    a generic does not use. Every pass that applies patterns does all this too.
  }];
  let dependentDialects = GraphDialects;
}

def EraseMarksPass : Pass<"quantopt-erase-marks", "ModuleOp"> {
  let summary = "Removes the calibrate ops, which leaves their tensors in float";
  let description = [{
    A model that is only compiled has no use for them.
  }];
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

def SinkDequantizePass : Pass<"quantopt-sink-dequantize", "ModuleOp"> {
  let summary = "Moves dequantize past ops that only move data";
  let description = [{
    Reshapes, transposes, slices and padding then work on codes, and a contraction
    finds the `dequantize` right before it. Contractions of plain integers become
    layer ops on the way.
  }];
  let dependentDialects = GraphDialects;
}

def HoistQuantizePass : Pass<"quantopt-hoist-quantize", "ModuleOp"> {
  let summary = "Moves quantize ahead of ops that only move or select data";
  let description = [{
    That is how padding and max pooling come to run on codes. A `quantize` that
    meets a `dequantize` becomes a `requantize`, whose range does the work of any
    clamp between the two. Transposes sink at the same time, as either may be in the
    other's way.
  }];
  let dependentDialects = GraphDialects;
}

def SinkTransposesPass : Pass<"quantopt-sink-transposes", "ModuleOp"> {
  let summary = "Moves transposes towards the results";
  let description = [{
    Layer ops are channels-last. The transposes around neighbouring ones meet, and
    cancel.
  }];
  let dependentDialects = GraphDialects;
}

def RaiseContractionsPass : Pass<"quantopt-raise-contractions", "ModuleOp"> {
  let summary = "Turns contractions of f32, or of plain integers, into layer ops";
  let description = [{
    The kernels take only layer ops. The contractions have to start from zero, as
    `--quantopt-normalize-linalg` has them. A bias joins its layer. Casts of constants are
    computed, so that the weights of a fake-quantized layer can be packed ahead of
    time.
  }];
  let dependentDialects = GraphDialects;
}

//===----------------------------------------------------------------------===//
// Fusion
//===----------------------------------------------------------------------===//

def FuseElementwisePass : Pass<"quantopt-fuse-elementwise", "ModuleOp"> {
  let summary = "Fuses elementwise generics";
  let description = [{
    A producer joins its user unless it would then be computed twice, or would have
    to gather its inputs.
  }];
  let options = [
    Option<"reshapes", "reshapes", "bool", "false",
           "Also move a reshape that keeps two ops from fusing">
  ];
  let dependentDialects = GraphDialects;
}

def FuseEpiloguesPass : Pass<"quantopt-fuse-epilogues", "ModuleOp"> {
  let summary = "Moves the elementwise users of layers into their epilogues";
  let description = [{
    The other operands of such a user become extras of the layer. One that comes
    from codes, as a skip connection does, is read as codes.
  }];
  let options = [
    Option<"padding", "padding", "bool", "false",
           "Also move padding with the zero point into convolutions">
  ];
  let dependentDialects = GraphDialects;
}

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//

defvar StateDialects = GraphDialects # ["ml_program::MLProgramDialect"];

def KeepCachesPass : Pass<"quantopt-keep-caches", "ModuleOp"> {
  let summary = "Turns arguments that hold the past into caches";
  let description = [{
    An exported decoder takes its past keys and values as arguments, concatenates
    the new ones to them, and returns the whole. Each such argument whose name
    starts with `prefix` becomes a cache, and the concatenation a
    `quantopt.append`. The argument goes, and so does a result that is the whole.
  }];
  let options = [
    Option<"prefix", "prefix", "std::string", [{"past"}],
           "What the names of the arguments start with">,
    Option<"capacity", "capacity", "int64_t", "2048",
           "The most that a cache holds along its axis">
  ];
  let dependentDialects = StateDialects;
}

def MarkCachesPass : Pass<"quantopt-mark-caches", "ModuleOp"> {
  let summary = "Says in which type the quantized model stores its caches";
  let description = [{
    The float model keeps its caches in `f32`, so the error that
    `--quantopt-quantize` measures includes that of the narrow type. `auto` is
    `f16`, unless the model misses its budget and gains much from `f32`.
  }];
  let options = [
    Option<"type", "type", "std::string", [{"auto"}], "auto, f16 or int8">
  ];
  let dependentDialects = StateDialects;
}

def NarrowCachesPass : Pass<"quantopt-narrow-caches", "ModuleOp"> {
  let summary = "Stores caches of `f32` in fewer bits";
  let description = [{
    Each row along the last axis has a scale, which goes into a cache of its own.
    So no value overflows, and small rows are as precise as large ones.
  }];
  let options = [
    Option<"type", "type", "std::string", [{"f16"}],
           "f16, int8, or marked for what --quantopt-mark-caches has chosen">
  ];
  let dependentDialects = StateDialects;
}

def ExpandAppendsPass : Pass<"quantopt-expand-appends", "ModuleOp"> {
  let summary = "Writes each append as a load, a concatenation and a store";
  let description = [{
    Other compilers take that form, but copy the cache in each call.
  }];
  let dependentDialects = StateDialects;
}

#endif // QUANTOPT_TRANSFORMS_PASSES_TD
