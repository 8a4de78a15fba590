//===- QuantOptDialect.td - The quantopt dialect --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTDIALECT_TD
#define QUANTOPT_DIALECT_QUANTOPTDIALECT_TD

include "mlir/IR/DialectBase.td"

def QuantOpt_Dialect : Dialect {
  let name = "quantopt";
  let cppNamespace = "::mlir::quantopt";
  let summary = "Calibration, fake quantization and exact integer layers";
  let description = [{
    Tensors in this dialect hold plain signless integers, and the parameters
    that give them a meaning sit on the ops. Only contractions have ops of
    their own. Everything else stays `linalg` and `tensor` ops between a
    `dequantize` and a `quantize`.

    The dialect also defines these attributes for the ops of others. It verifies
    each, and refuses any other name with its prefix.

    | Attribute | On | Meaning |
    | --- | --- | --- |
    | `quantopt.format` | a module | its format version |
    | `quantopt.name` | an op, an argument or a result | the name that users know it by |
    | `quantopt.unsigned` | an argument or a result | its integers are unsigned |
    | `quantopt.params` | an argument or a result | the encoding of its integers |
    | `quantopt.reference` | any op | a function that computes the same, for QuantOpt to run in its place |
    | `quantopt.profile` | a module | what the hardware allows |
    | `quantopt.samples` | a calibrated module | the samples kept for measuring; folding removes them |
    | `quantopt.sample_count` | a calibrated module | how many samples were given, if not all were kept |
    | `quantopt.unobserved` | a `calibrate` op | it needs no histogram |
    | `quantopt.plan` | a function | how it is quantized |
    | `quantopt.narrow` | a product of two activations | within attention, it may run in 16 bits |
    | `quantopt.kernel` | a packed layer | the kernel that it takes on a CPU |
    | `quantopt.target` | a module | the target that its kernels were selected for |
    | `quantopt.next_pass` | a module | the pass of `--quantopt-emit-code` that has to run next |
    | `quantopt.sizes_only` | a function | it reads only the sizes of its arguments |
    | `quantopt.panels` | a global | the shape of its bytes, which may be packed weights |
    | `quantopt.status` | an assertion | what the compiled function returns if that fails |
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"
  ];
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 0;
  let hasConstantMaterializer = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kFormatAttr = "quantopt.format";
    static constexpr ::llvm::StringLiteral kNameAttr = "quantopt.name";
    static constexpr ::llvm::StringLiteral kUnsignedAttr = "quantopt.unsigned";
    static constexpr ::llvm::StringLiteral kParamsAttr = "quantopt.params";
    static constexpr ::llvm::StringLiteral kReferenceAttr = "quantopt.reference";
    static constexpr ::llvm::StringLiteral kProfileAttr = "quantopt.profile";
    static constexpr ::llvm::StringLiteral kSamplesAttr = "quantopt.samples";
    static constexpr ::llvm::StringLiteral kSampleCountAttr = "quantopt.sample_count";
    static constexpr ::llvm::StringLiteral kUnobservedAttr = "quantopt.unobserved";
    static constexpr ::llvm::StringLiteral kPlanAttr = "quantopt.plan";
    static constexpr ::llvm::StringLiteral kNarrowAttr = "quantopt.narrow";
    static constexpr ::llvm::StringLiteral kKernelAttr = "quantopt.kernel";
    static constexpr ::llvm::StringLiteral kTargetAttr = "quantopt.target";
    static constexpr ::llvm::StringLiteral kNextPassAttr = "quantopt.next_pass";
    static constexpr ::llvm::StringLiteral kSizesOnlyAttr = "quantopt.sizes_only";
    static constexpr ::llvm::StringLiteral kPanelsAttr = "quantopt.panels";
    static constexpr ::llvm::StringLiteral kStatusAttr = "quantopt.status";
    static constexpr ::llvm::StringLiteral kCacheTypeAttr = "quantopt.cache_type";

    Attribute parseAttribute(DialectAsmParser &parser, Type type) const override;
    void printAttribute(Attribute attr, DialectAsmPrinter &printer) const override;

    /// Records the current format version on `module`.
    static void stampFormat(Operation *module);

  private:
    void registerAttributes();
    void registerBytecodeInterface();
    void registerFormat1Ops();

  public:
  }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTDIALECT_TD
