//===- Tensors.h - Plans the tensors between layers -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_TENSORS_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_TENSORS_H

#include "Plan/Layer.h"

namespace mlir::quantopt {

/// Chooses the encodings of a function's marked activations, by name, given the
/// plans of its layers.
///
/// A plan for export lists every tensor that becomes codes, so one that it
/// leaves out stays in float. A native plan lists only the automatic ranges of
/// marks that other ops than layers read.
/// With `hasTables`, a plan for export also has the `listStoredWeights`.
FailureOr<DictionaryAttr>
planTensors(func::FuncOp function, ArrayRef<Attribute> layerPlans,
            RangePolicy &policy, const QuantizeOptions &options, bool hasTables,
            AutomaticRange range = {});

/// The marked constants that belong to no layer, such as an embedding table or
/// the weights of an LSTM. An exporter stores them in int8 only to save space.
SmallVector<CalibrateOp> listStoredWeights(func::FuncOp function);

/// Whether `value` is a tensor of floats, and so can carry a rounding error.
bool isFloatTensor(Value value);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_TENSORS_H
