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

    The dialect also defines these attributes for the ops of others:

    | Attribute | On | Meaning |
    | --- | --- | --- |
    | `quantopt.format` | a module | its format version |
    | `quantopt.name` | a contraction or an argument | the name that users know it by |
    | `quantopt.unsigned` | an argument or a result | its integers are unsigned |
    | `quantopt.params` | an argument or a result | what its integers stand for |
    | `quantopt.samples` | a calibrated module | the samples kept for measuring; folding removes them |
    | `quantopt.sqnr`, `quantopt.min_sqnr` | a module | its measured output error and the budget for that, in dB |
    | `quantopt.num_samples` | a module | how many distinct samples that error comes from |
    | `quantopt.outputs` | a module | the names of the results that it covers, if not all |
    | `quantopt.changed_choices` | a module | the share of rows whose top score, or of labels, that changed |
    | `quantopt.divergence` | a module | the mean Kullback-Leibler divergence of those scores from float's |
    | `quantopt.repairs`, `quantopt.per_token` | a layer | how its input and its bias were changed, for reports |

    The back end adds notes of its own under the same prefix. They are not part
    of the saved format.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kFormatAttr = "quantopt.format";
    static constexpr ::llvm::StringLiteral kNameAttr = "quantopt.name";
    static constexpr ::llvm::StringLiteral kUnsignedAttr = "quantopt.unsigned";
    static constexpr ::llvm::StringLiteral kParamsAttr = "quantopt.params";
    static constexpr ::llvm::StringLiteral kSamplesAttr = "quantopt.samples";
    static constexpr ::llvm::StringLiteral kSQNRAttr = "quantopt.sqnr";
    static constexpr ::llvm::StringLiteral kMinSQNRAttr = "quantopt.min_sqnr";
    static constexpr ::llvm::StringLiteral kNumSamplesAttr = "quantopt.num_samples";
    static constexpr ::llvm::StringLiteral kOutputsAttr = "quantopt.outputs";
    static constexpr ::llvm::StringLiteral kChangedChoicesAttr = "quantopt.changed_choices";
    static constexpr ::llvm::StringLiteral kDivergenceAttr = "quantopt.divergence";
    static constexpr ::llvm::StringLiteral kRepairsAttr = "quantopt.repairs";
    static constexpr ::llvm::StringLiteral kPerTokenAttr = "quantopt.per_token";

    /// Records the current format version on `module`.
    static void stampFormat(Operation *module);

  private:
    void registerAttributes();

  public:
  }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTDIALECT_TD
