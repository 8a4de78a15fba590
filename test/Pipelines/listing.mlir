// A list needs no module, so the tool must not wait for one or open it.
// RUN: quant-opt missing.mlir --list-passes | FileCheck %s --check-prefix=PASSES
// RUN: quant-opt missing.mlir --show-dialects | FileCheck %s --check-prefix=DIALECTS

// PASSES: --quantopt-fuse-rows
// DIALECTS: quantopt
