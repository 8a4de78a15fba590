//===- Measure.cpp - Running modules on the host --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Measure.h"

#include "QuantOpt/Dialect/Constants.h"

using namespace mlir;
using namespace mlir::quantopt;

ArrayRef<float> quantopt::getFloats(const HostTensor &tensor) {
  return {reinterpret_cast<const float *>(tensor.getBytes().data()),
          static_cast<size_t>(tensor.type.getNumElements())};
}

std::vector<float> quantopt::toFloats(TensorRef tensor, const Port &port) {
  RankedTensorType type = port.type.clone(tensor.shape);
  if (type.getElementType().isF32())
    return ArrayRef(static_cast<const float *>(tensor.data),
                    type.getNumElements());
  StringRef bytes = getBytes(tensor, port);
  ConstantData data(type, {bytes.data(), bytes.size()});
  std::vector<float> values(data.size());
  for (int64_t i = 0; i < data.size(); ++i)
    values[i] = isa<FloatType>(type.getElementType())
                    ? data.getFloat(i)
                    : static_cast<float>(data.getInteger(i, !port.isUnsigned));
  return values;
}
