//===- QuantOptOpBase.td - What all ops share -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTOPBASE_TD
#define QUANTOPT_DIALECT_QUANTOPTOPBASE_TD

include "QuantOpt/Dialect/QuantOptAttrs.td"
include "QuantOpt/Dialect/QuantOptInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class QuantOpt_Op<string mnemonic, list<Trait> traits = []>
    : Op<QuantOpt_Dialect, mnemonic, traits # [Pure]>;

defvar ReifiesShape = DeclareOpInterfaceMethods<
    ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>;

class ScalarOrTensorOf<list<Type> types>
    : AnyTypeOf<types # [RankedTensorOf<types>]>;

defvar FloatTypes = [F16, BF16, F32, F64];
defvar CodeTypes = [I8, I16, I32, I64];
defvar Floats = ScalarOrTensorOf<FloatTypes>;
defvar Codes = ScalarOrTensorOf<CodeTypes>;
defvar OperandTensor = RankedTensorOf<[I8, I16, F32]>;
defvar AccumulatorTensor = RankedTensorOf<[I32, I64, F32]>;

#endif // QUANTOPT_DIALECT_QUANTOPTOPBASE_TD
