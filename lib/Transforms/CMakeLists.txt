quantopt_add_library(QuantOptTransforms IR
  Annotate.cpp
  ByteCodec.cpp
  CenterWeights.cpp
  CommuteCasts.cpp
  ConstantLayout.cpp
  ExpandCasts.cpp
  FoldBatchNorm.cpp
  FoldQParams.cpp
  Fusion.cpp
  Import.cpp
  LowerToLinalg.cpp
  MergeGroups.cpp
  Normalize.cpp
  RaiseContraction.cpp
  RangePolicy.cpp
  RecogniseCasts.cpp
  SinkTransposes.cpp
  Summarize.cpp
  Tables.cpp
  TensorBuilder.cpp
  ToFP8.cpp
  ToInteger.cpp
  Weights.cpp
  WidenFloats.cpp

  LINK QuantOptAnalysis QuantOptDialect QuantOptNumerics
)
