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
  "math::MathDialect", "memref::MemRefDialect", "quantopt::QuantOptDialect",
  "scf::SCFDialect", "tensor::TensorDialect", "vector::VectorDialect"
];

def TargetOption : Option<"target", "target", "std::string", [{"host"}],
                          "A CPU such as avx2, or a GPU such as sm_90">;

def PackPass : Pass<"quantopt-pack", "ModuleOp"> {
  let summary = "Packs the weights of layers for a target";
  let description = [{
    Puts a `quantopt.pack` before each layer, and folds it if the weights and
    the bias are constants. For a CPU, it picks the fastest strategy that is
    exact for the layer's weights. A packed module runs on every target, but its
    layout may change between releases: save the module before this pass.
  }];
  let options = [
    TargetOption,
    Option<"denseBits", "nbits-in-non-outlier", "unsigned", "8",
           "Below 8: on AVX2, add weights that need more bits from a sparse matrix">,
    Option<"remarks", "remarks", "bool", "false",
           "Say which strategy each layer takes on a CPU, and why">
  ];
  let dependentDialects = CodeGenDialects;
}

def SelectKernelsPass : Pass<"quantopt-select-kernels", "ModuleOp"> {
  let summary = "Reduces a module to packed layers and fused generics";
  let description = [{
    Each op that remains becomes one kernel. For `reference`, nothing is fused
    or packed, and layers become generics too. Entry points get their C names,
    and a companion that computes their dynamic result sizes.
  }];
  let options = [
    TargetOption,
    Option<"name", "name", "std::string", [{"model"}],
           "The prefix of the exported symbols">,
    Option<"observe", "observe", "bool", "false",
           "Keep calibrate ops, which will call quantopt_observe, or on a GPU quantopt_observe_table">
  ];
  let dependentDialects = CodeGenDialects;
}

def EmitCodePass : Pass<"quantopt-emit-code", "ModuleOp"> {
  let summary = "Emits vector kernels, their memory and the C interface";
  let description = [{
    Takes the result of `--quantopt-select-kernels`. Each kernel becomes a
    function that the thread pool calls, or for a GPU a function in a
    `gpu.module` that the host launches. Identical ones are merged.
  }];
  let options = [
    TargetOption,
    Option<"name", "name", "std::string", [{"model"}],
           "The prefix of the exported symbols">,
    Option<"profile", "profile", "bool", "false",
           "On a CPU, call quantopt_profile before each kernel">
  ];
  let dependentDialects = CodeGenDialects;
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
