//===- QuantOptDialect.cpp - Registration of the quantopt dialect ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Migration.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

#include "QuantOpt/Dialect/QuantOptDialect.cpp.inc"
#include "QuantOpt/Dialect/QuantOptInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "QuantOpt/Dialect/QuantOptOps.cpp.inc"

namespace {

struct QuantOptInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

/// Prints a plan ahead of the module, a layer to a line, so that the function
/// can be read.
struct QuantOptAsmInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const final {
    if (!isa<PlanAttr, LayerPlanAttr>(attr))
      return AliasResult::NoAlias;
    os << (isa<PlanAttr>(attr) ? "plan" : "layer");
    return AliasResult::OverridableAlias;
  }
};

} // namespace

void QuantOptDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "QuantOpt/Dialect/QuantOptOps.cpp.inc"
      >();
  addInterfaces<QuantOptAsmInterface, QuantOptInlinerInterface>();
  registerBytecodeInterface();
  registerFormat1Ops();
}

Operation *QuantOptDialect::materializeConstant(OpBuilder &builder,
                                                Attribute value, Type type,
                                                Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

void QuantOptDialect::stampFormat(Operation *module) {
  module->setAttr(kFormatAttr,
                  FormatAttr::get(module->getContext(), FormatAttr::kCurrent));
}

/// Checks kernel_c3.
static bool fitsLayer(KernelAttr kernel, Operation *op) {
  auto layer = dyn_cast<LayerOpInterface>(op);
  if (!kernel || !layer || !layer.getPacked())
    return false;
  // The op itself has not been verified yet.
  auto weights = op->getNumOperands() > 1
                     ? dyn_cast<RankedTensorType>(op->getOperand(1).getType())
                     : nullptr;
  if (kernel.getKind() == KernelKind::Winograd)
    return isa<ConvOp>(op) && weights &&
           weights.getRank() == PanelLayout::kMinRank + 2 &&
           PanelLayout{weights, 0}.getTaps() == ArrayRef<int64_t>{3, 3};
  if (kernel.getKind() == KernelKind::Groups)
    return isa<MatmulOp>(op);
  return kernel.getKind() == KernelKind::Panels || isa<ConvOp>(op);
}

static bool holdsSamples(Attribute value) {
  auto samples = dyn_cast<ArrayAttr>(value);
  return samples && llvm::all_of(samples, [](Attribute sample) {
           auto tensors = dyn_cast<ArrayAttr>(sample);
           return tensors && llvm::all_of(tensors, llvm::IsaPred<ElementsAttr>);
         });
}

LogicalResult QuantOptDialect::verifyOperationAttribute(Operation *op,
                                                        NamedAttribute attr) {
  StringRef name = attr.getName();
  Attribute value = attr.getValue();
  auto require = [&](bool isValid, StringRef expected) -> LogicalResult {
    if (isValid)
      return success();
    InFlightDiagnostic error = op->emitError("expected '")
                               << name << "' to be " << expected;
    // A plan or a sample would fill the screen.
    if (isa<StringAttr, IntegerAttr, FloatAttr, UnitAttr, TypeAttr,
            SymbolRefAttr>(value))
      error << ", but got " << value;
    return error;
  };
  bool isModule = isa<ModuleOp>(op), isFunction = isa<FunctionOpInterface>(op);
  if (name == kFormatAttr)
    return require(isModule && isa<FormatAttr>(value),
                   "a #quantopt.format on a module");
  if (name == kNameAttr)
    return require(isa<StringAttr>(value), "a string");
  if (name == kReferenceAttr)
    return require(isa<FlatSymbolRefAttr>(value), "the symbol of a function");
  if (name == kProfileAttr)
    return require(isModule && isa<ProfileAttr>(value),
                   "a #quantopt.profile on a module");
  if (name == kSamplesAttr)
    return require(isModule && holdsSamples(value),
                   "an array of arrays of tensors on a module");
  if (name == kSampleCountAttr)
    return require(isModule && isa<IntegerAttr>(value),
                   "an integer on a module");
  if (name == kUnobservedAttr)
    return require(isa<CalibrateOp>(op) && isa<UnitAttr>(value),
                   "a unit on a quantopt.calibrate");
  if (name == kPlanAttr)
    return require(isFunction && isa<PlanAttr>(value),
                   "a #quantopt.plan on a function");
  if (name == kNarrowAttr)
    return require(isa<UnitAttr>(value), "a unit");
  if (name == kKernelAttr)
    return require(fitsLayer(dyn_cast<KernelAttr>(value), op),
                   "a #quantopt.kernel on a packed layer that can take it");
  if (name == kTargetAttr)
    return require(isModule && isa<TargetAttr>(value),
                   "a #quantopt.target on a module");
  if (name == kNextPassAttr)
    return require(isModule && isa<StringAttr>(value), "a string on a module");
  if (name == kSizesOnlyAttr)
    return require(isFunction && isa<UnitAttr>(value), "a unit on a function");
  if (name == kStatusAttr)
    return require(isa<cf::AssertOp>(op) && isa<StatusAttr>(value),
                   "a status on an assertion");
  if (name == kCacheTypeAttr) {
    auto type = dyn_cast<StringAttr>(value);
    return require(isa<SymbolOpInterface>(op) && type &&
                       (type == "auto" || type == "f16" || type == "int8"),
                   "auto, f16 or int8 on a global");
  }
  if (name == kPanelsAttr) {
    auto type = dyn_cast<TypeAttr>(value);
    return require(isa<SymbolOpInterface>(op) && type &&
                       isa<ShapedType>(type.getValue()),
                   "a shaped type on a global");
  }
  if (isFormat1Attribute(name))
    return success();
  return op->emitError("unknown attribute '") << name << "'";
}

static LogicalResult verifyPortAttribute(Operation *op, NamedAttribute attr) {
  Attribute value = attr.getValue();
  auto encoding = dyn_cast<EncodingAttr>(value);
  if (StringSwitch<bool>(attr.getName())
          .Case(QuantOptDialect::kNameAttr, isa<StringAttr>(value))
          .Case(QuantOptDialect::kUnsignedAttr, isa<UnitAttr>(value))
          .Case(QuantOptDialect::kParamsAttr,
                encoding && !encoding.hasScaleTensor())
          .Default(false))
    return success();
  return op->emitOpError(
             "expected a string 'quantopt.name', a unit 'quantopt.unsigned' or "
             "'quantopt.params' on a port, but got ")
         << attr.getName() << " = " << value;
}

LogicalResult QuantOptDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                        unsigned,
                                                        NamedAttribute attr) {
  return verifyPortAttribute(op, attr);
}

LogicalResult
QuantOptDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                             NamedAttribute attr) {
  return verifyPortAttribute(op, attr);
}
