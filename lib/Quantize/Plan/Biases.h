//===- Biases.h - Making room for integer biases --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_BIASES_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_BIASES_H

#include "Plan/Layer.h"

namespace mlir::quantopt {

/// Changes the plans of layers for export, so that each bias fits in a 32-bit
/// sum. A file stores a bias in steps of the layer's products, and a channel
/// that is all but dead has steps too fine for its bias. Such a channel gets
/// coarser weights.
///
/// For TFLite, a layer whose scales no integer kernel computes right keeps its
/// float weights. `tensors` has the grids of the layers' results.
LogicalResult fitBiases(func::FuncOp function,
                        MutableArrayRef<Attribute> layerPlans,
                        DictionaryAttr tensors, const QuantizeOptions &options);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_BIASES_H
