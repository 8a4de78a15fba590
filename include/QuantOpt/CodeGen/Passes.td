//===- Passes.td - Passes that generate CPU code --------------------------===//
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
  "func::FuncDialect", "linalg::LinalgDialect", "LLVM::LLVMDialect",
  "math::MathDialect", "memref::MemRefDialect", "quantopt::QuantOptDialect",
  "scf::SCFDialect", "tensor::TensorDialect", "vector::VectorDialect"
];

def TargetOption : Option<"target", "target", "std::string", [{"host"}],
                          "host, avx2, generic or reference">;

def PackPass : Pass<"quantopt-pack", "ModuleOp"> {
  let summary = "Packs the weights of layers for a target";
  let description = [{
    Puts a `quantopt.pack` before each layer, and folds it if the weights and
    the bias are constants. Depthwise convolutions stay as they are, because
    they run along their channels instead. A packed module runs on every target,
    but its layout may change between releases: save the module before this
    pass.
  }];
  let options = [TargetOption];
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
           "Keep calibrate ops, which will call quantopt_observe">
  ];
  let dependentDialects = CodeGenDialects;
}

def EmitCodePass : Pass<"quantopt-emit-code", "ModuleOp"> {
  let summary = "Emits vector kernels, their memory and the C interface";
  let description = [{
    Takes the result of `--quantopt-select-kernels`. Each kernel becomes a
    function that the thread pool calls, and identical ones are merged.
  }];
  let options = [
    TargetOption,
    Option<"name", "name", "std::string", [{"model"}],
           "The prefix of the exported symbols">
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

#endif // QUANTOPT_CODEGEN_PASSES_TD
