//===- AttachProfile.cpp - Settling what a model is for -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Plan/RangePolicy.h"
#include "QuantOpt/Quantize/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_ATTACHPROFILEPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

struct AttachProfilePass
    : WithOptions<quantopt::impl::AttachProfilePassBase<AttachProfilePass>,
                  OptionGroup::Repair, OptionGroup::Ranges> {
  using WithOptions::WithOptions;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (options.deploy != "native" && !options.isForExport()) {
      FailureOr<DeploymentProfile> profile =
          DeploymentProfile::read(options.deploy, &getContext());
      if (failed(profile))
        return signalPassFailure();
      module->setAttr(QuantOptDialect::kProfileAttr, *profile);
    }
    if (failed(RangePolicy::parse(options, module)))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass>
quantopt::createAttachProfilePass(const QuantizeOptions &options) {
  return std::make_unique<AttachProfilePass>(options);
}
