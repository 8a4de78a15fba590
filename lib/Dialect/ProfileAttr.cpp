//===- ProfileAttr.cpp - What hardware allows -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

using EmitErrorFn = function_ref<InFlightDiagnostic()>;

ProfileAttr ProfileAttr::of(Operation *module) {
  return module->getAttrOfType<ProfileAttr>(QuantOptDialect::kProfileAttr);
}

SmallVector<CodeType> ProfileAttr::getTypes(ArrayAttr names) {
  if (!names)
    return {};
  return llvm::map_to_vector(
      names.getAsValueRange<StringAttr>(),
      [](StringRef name) { return *CodeType::parse(name); });
}

bool ProfileAttr::allows(ArrayAttr names, CodeType type) {
  return !names || llvm::is_contained(getTypes(names), type);
}

static LogicalResult verifyTypes(EmitErrorFn emitError, ArrayAttr activations,
                                 ArrayAttr weights, StringAttr wideInput,
                                 bool zeroPoints) {
  SmallVector<Attribute> all, withoutZeroPoint;
  for (ArrayAttr names : {activations, weights}) {
    if (names && names.empty())
      return emitError() << "expected a list of types to have at least one";
    if (names)
      llvm::append_range(all, names);
  }
  if (activations)
    withoutZeroPoint.push_back(activations[0]);
  if (weights)
    llvm::append_range(withoutZeroPoint, weights);
  if (wideInput) {
    all.push_back(wideInput);
    withoutZeroPoint.push_back(wideInput);
  }
  for (Attribute name : all) {
    auto text = dyn_cast<StringAttr>(name);
    std::optional<CodeType> type = text ? CodeType::parse(text) : std::nullopt;
    // profile_c1
    if (!type || type->bits > 16)
      return emitError() << "expected a type from \"i2\" or \"u2\" to \"i16\" "
                            "or \"u16\", but got "
                         << name;
    if (name == wideInput &&
        (type->bits <= 8 ||
         (activations && !llvm::is_contained(activations, name))))
      return emitError() << "expected a wide_input of more than 8 bits that is "
                            "among the activations, but got "
                         << name;
    // profile_c2
    if (!zeroPoints && !type->isSigned &&
        llvm::is_contained(withoutZeroPoint, name))
      return emitError() << "expected a signed type, as there are no zero "
                            "points, but got "
                         << name;
  }
  return success();
}

LogicalResult ProfileAttr::verify(
    EmitErrorFn emitError, Operators operators, Operators sharedScales,
    Features features, ArrayAttr activations, ArrayAttr weights,
    bool zeroPoints, Granularity, bool powerOfTwo, unsigned accumulator,
    StringAttr wideInput, unsigned wideAccumulator, WordSums, DenseI64ArrayAttr,
    DenseI64ArrayAttr, DenseF64ArrayAttr linearCosts,
    DenseF64ArrayAttr convCosts, DenseF64ArrayAttr matmulCosts, unsigned) {
  if (failed(
          verifyTypes(emitError, activations, weights, wideInput, zeroPoints)))
    return failure();
  // profile_c3
  for (unsigned bits : {accumulator, wideAccumulator})
    if (bits < 16 || bits > 64)
      return emitError() << "expected an accumulator of 16 to 64 bits, but got "
                         << bits;

  auto refuse = [&](auto given, StringRef where) -> LogicalResult {
    if (given == decltype(given)::none)
      return success();
    return emitError() << "expected no " << stringifyEnum(given) << " "
                       << where;
  };
  using enum Features;
  constexpr Operators kSharers =
      Operators::add | Operators::concat | Operators::pool;
  bool hasFloatResults = bitEnumContainsAny(features, float_results);
  // profile_c4
  if (failed(refuse(sharedScales & ~kSharers, "in shared_scales")))
    return failure();
  // profile_c5
  if (wideInput && !hasFloatResults)
    return emitError() << "expected no wide_input without float_results";
  if (failed(hasFloatResults
                 ? refuse(operators & (kSharers | Operators::other),
                          "in the operators with float_results")
                 : refuse(features & (input_scaling | image_scaling |
                                      row_scales | fitted_ranges),
                          "without float_results")))
    return failure();
  // profile_c6
  if ((!zeroPoints && failed(refuse(features & (fitted_ranges | fixed_ranges),
                                    "without zero_points"))) ||
      (powerOfTwo && failed(refuse(features & (fitted_ranges | row_scales),
                                   "with power_of_two"))))
    return failure();
  // profile_c7
  for (DenseF64ArrayAttr costs : {linearCosts, convCosts, matmulCosts})
    if (costs && (costs.size() != 4 ||
                  !llvm::all_of(costs.asArrayRef(), [](double cost) {
                    return cost > 0 && std::isfinite(cost);
                  })))
      return emitError() << "expected four positive costs, but got " << costs;
  return success();
}
