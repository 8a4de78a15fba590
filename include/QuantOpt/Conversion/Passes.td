//===- Passes.td - From one form of a model to another --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CONVERSION_PASSES_TD
#define QUANTOPT_CONVERSION_PASSES_TD

include "QuantOpt/Transforms/PassBase.td"

//===----------------------------------------------------------------------===//
// To integers
//===----------------------------------------------------------------------===//

def SplitFakeQuantPass : Pass<"quantopt-split-fake-quant", "ModuleOp"> {
  let summary = "Splits each fake_quant into a quantize and a dequantize";
  let description = [{
    The two can then move apart, and leave codes between them.
  }];
  let dependentDialects = GraphDialects;
}

def MakePortsIntegerPass : Pass<"quantopt-make-ports-integer", "ModuleOp"> {
  let summary = "Has quantized arguments and results be their codes";
  let description = [{
    An argument that is only quantized, and a result that is only dequantized, lose
    that cast. `quantopt.params` on the port then says what its codes stand for.
  }];
  let dependentDialects = GraphDialects;
}

def PackCodesPass : Pass<"quantopt-pack-codes", "ModuleOp"> {
  let summary = "Stores constant weights in groups in as few bits as they have";
  let description = [{
    The codes of a `decode` become an `unpack` of bytes, if they are a matrix with
    groups along its first axis. Codes that are out of range or NaN stay as they are.
  }];
  let dependentDialects = GraphDialects;
}

def FormGroupedLayersPass : Pass<"quantopt-form-grouped-layers", "ModuleOp"> {
  let summary = "Turns products of bytes and weights in groups into layers";
  let description = [{
    The weights have to be an `unpack` of constants, and the input bytes that have a
    scale for each row or for each group. The layer reads the packed weights.
  }];
  let dependentDialects = GraphDialects;
}

def FormIntegerLayersPass : Pass<"quantopt-form-integer-layers", "ModuleOp"> {
  let summary = "Turns contractions of dequantized operands into integer layers";
  let description = [{
    Each becomes a channels-last `quantopt.matmul` or `quantopt.conv` between
    transposes. The bias becomes an integer if it fits beside the largest possible
    sum, and is added in float otherwise. Sums that could pass 32 bits get 64. A
    contraction that cannot run on its codes stays as it is, with a warning. The pass
    looks only at those that start from zero, as `--quantopt-normalize-linalg` has them.
  }];
  let options = [
    Option<"integerBias", "integer-bias", "bool", "false",
           "Take 64-bit sums if the bias needs them">
  ];
  let dependentDialects = GraphDialects;
}

def FactorScalesPass : Pass<"quantopt-factor-scales", "ModuleOp"> {
  let summary = "Moves the scales of a per-token layer into its epilogue";
  let description = [{
    A scale for each row is the same for all terms of a sum. So the layer can add up
    plain integers, as the kernels do, and apply the scales and the bias afterwards.
  }];
  let dependentDialects = GraphDialects;
}

def FormFP8LayersPass : Pass<"quantopt-form-fp8-layers", "ModuleOp"> {
  let summary = "Builds the FP8 layers that a function's plan has";
  let description = [{
    Each takes its codes and scales from the plan, and encodes its input as it runs.
    The plan's `row_means` become a float product that joins the layer's sums. Scales for
    whole rows and columns are applied around a layer in blocks. All marks are removed.
  }];
  let dependentDialects = GraphDialects;
}

//===----------------------------------------------------------------------===//
// To fixed point
//===----------------------------------------------------------------------===//

defvar FixedPointDialects = GraphDialects # ["tosa::TosaDialect"];

def FormIntegerElementwisePass : Pass<"quantopt-form-integer-elementwise", "ModuleOp"> {
  let summary = "Gives elementwise ops between casts integer arithmetic";
  let description = [{
    Sums, differences and products of two tensors get the arithmetic of TFLite, as do
    average pools and means. A function of one tensor becomes a lookup table. The pass
    moves casts and transposes as `--quantopt-hoist-quantize` does, to bring such ops
    to light.
  }];
  let dependentDialects = FixedPointDialects;
}

def ToFixedPointPass : Pass<"quantopt-to-fixed-point", "ModuleOp"> {
  let summary = "Computes what is left in float with scaled integers";
  let description = [{
    Requantization takes TFLite's fixed-point multiplier. Other ops are converted
    where the range of each of their values can be bounded. All integers have 32 bits,
    and a wider product is a `tosa.apply_scale`.
  }];
  let dependentDialects = FixedPointDialects;
}

def InterpolateTablesPass : Pass<"quantopt-interpolate-tables", "ModuleOp"> {
  let summary = "Replaces tables of all 16-bit codes with 513 knots";
  let description = [{
    The values between the knots are interpolated as TOSA's `table` does. A table stays
    whole if that would put an entry more than 32 steps off, as at a jump or a pole. The
    tables have to be constants, as `--quantopt-fold-constant-subgraphs` leaves them.
  }];
  let dependentDialects = FixedPointDialects;
}

def CheckIntegerOnlyPass : Pass<"quantopt-check-integer-only", "ModuleOp"> {
  let summary = "Reports an op that computes with floats when the model runs";
  let description = [{
    Floats that only go into constants, such as lookup tables, are allowed.
  }];
}

//===----------------------------------------------------------------------===//
// To fake quantization
//===----------------------------------------------------------------------===//

def SimulateLayersPass : Pass<"quantopt-simulate-layers", "ModuleOp"> {
  let summary = "Turns integer layers into float contractions between casts";
  let description = [{
    Each op of an epilogue becomes an op on tensors. A layer in FP8, or with weights in groups, becomes a float
    layer of decoded operands. Packed layers of integers stay as they are.
  }];
  let options = [
    Option<"named", "named", "bool", "false",
           "Write named ops, which start from the bias and read padded codes">
  ];
  let dependentDialects = GraphDialects;
}

def FormFakeQuantPass : Pass<"quantopt-form-fake-quant", "ModuleOp"> {
  let summary = "Joins each quantize and its dequantize into a fake_quant";
  let description = [{
    Ops that move or select codes work on floats again. Quantized constants keep
    their integers behind a `dequantize`. Quantized arguments and results become
    `f32`; an integer argument that is only scaled to floats, such as an image's
    bytes, counts as one.
  }];
  let dependentDialects = GraphDialects;
}

//===----------------------------------------------------------------------===//
// To linalg
//===----------------------------------------------------------------------===//

def ExpandLookupsPass : Pass<"quantopt-expand-lookups", "ModuleOp"> {
  let summary = "Decodes only the elements of a table that are looked up";
  let description = [{
    An embedding table thus stays in its codes, and is never decoded whole.
  }];
  let dependentDialects = GraphDialects;
}

def ExpandFitsPass : Pass<"quantopt-expand-fits", "ModuleOp"> {
  let summary = "Replaces each fit with a search for its scales, and a quantize";
  let description = [{
    A reduction finds the scale that each sample needs. The `quantize` takes the
    floats in steps of those scales.
  }];
  let dependentDialects = GraphDialects;
}

def ExpandCastsPass : Pass<"quantopt-expand-casts", "ModuleOp"> {
  let summary = "Replaces casts with the arith ops that define them";
  let description = [{
    In an epilogue, scales that vary from channel to channel become extras of the
    layer.
  }];
  let options = [
    Option<"tensors", "tensors", "bool", "true",
           "Expand the casts of tensors, and not only those of scalars">
  ];
  let dependentDialects = GraphDialects;
}

def ExpandLayersPass : Pass<"quantopt-expand-layers", "ModuleOp"> {
  let summary = "Replaces layers and packs with the generics that define them";
  let description = [{
    Integer layers become contractions of their codes. The kernels are tested against
    those, and share none of them. The pass comes after `--quantopt-factor-scales`
    and `--quantopt-expand-casts`.
  }];
  let options = [
    Option<"named", "named", "bool", "false",
           "Where bytes allow it, write named ops on signed operands, with the "
           "zero points in the bias">
  ];
  let dependentDialects = GraphDialects;
}

def ExpandBlockCastsPass : Pass<"quantopt-expand-block-casts", "ModuleOp"> {
  let summary = "Replaces the ops on blocks with the generics that define them";
  let description = [{
    Those are `encode`, `decode`, `unpack` and `rotate`. Small floats are spelled out
    in integer ops, so that any target can run them.
  }];
  let dependentDialects = GraphDialects;
}

def WriteQuantTypesPass : Pass<"quantopt-write-quant-types", "ModuleOp"> {
  let summary = "Replaces casts and the codes of ports with upstream's quant types";
  let description = [{
    That takes codes with one scale, or one for each index of an axis. Upstream folds a
    `quant.dcast` of a `quant.qcast` away, and the rounding with it. So where the two
    would meet, the codes pass through a `linalg.copy`.
  }];
  let dependentDialects = GraphDialects # ["::mlir::quant::QuantDialect"];
}

def DropAttributesPass : Pass<"quantopt-drop-attributes", "ModuleOp"> {
  let summary = "Removes the attributes that need QuantOpt's dialect";
  let description = [{
    A tool without the dialect could not parse them. The names of ports and their
    signs stay, as those are builtin attributes and say what the integers mean.
  }];
}

//===----------------------------------------------------------------------===//
// To TOSA
//===----------------------------------------------------------------------===//

def FixBatchPass : Pass<"quantopt-fix-batch", "ModuleOp"> {
  let summary = "Gives the dynamic first axis of each argument a size";
  let description = [{
    The sizes that follow from it become static too, as TOSA needs them. Any other
    dynamic axis of an argument is an error.
  }];
  let options = [Option<"size", "size", "int64_t", "1", "The size of a batch">];
  let dependentDialects = GraphDialects;
}

def ConvertToTosaPass : Pass<"quantopt-convert-to-tosa", "ModuleOp"> {
  let summary = "Replaces layers, casts, generics and tensor ops with TOSA 1.0";
  let description = [{
    Integer arithmetic keeps its bits. Each scalar op of an epilogue or a generic becomes
    an op on tensors, and those that requantize or look up a table become one `rescale` or
    `table`. The module's `tosa.target_env` lists the profiles and extensions that it needs.
    Ops of dialects that QuantOpt does not compile stay as they are.
  }];
  let dependentDialects = FixedPointDialects;
}

#endif // QUANTOPT_CONVERSION_PASSES_TD
