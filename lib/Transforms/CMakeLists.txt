quantopt_add_library(QuantOptTransforms IR
  Annotate.cpp
  AnnotateAll.cpp
  ByteCodec.cpp
  CenterWeights.cpp
  CommuteCasts.cpp
  ConstantLayout.cpp
  ExpandCasts.cpp
  FixedPoint.cpp
  FixedPointBody.cpp
  FoldBatchNorm.cpp
  FoldQParams.cpp
  Fusion.cpp
  Import.cpp
  IntegerOnly.cpp
  LowerToLinalg.cpp
  MergeGroups.cpp
  Normalize.cpp
  Ports.cpp
  RaiseContraction.cpp
  RangePolicy.cpp
  RecogniseCasts.cpp
  SinkTransposes.cpp
  Summarize.cpp
  Tables.cpp
  TensorBuilder.cpp
  ToFP8.cpp
  ToFakeQuant.cpp
  ToInteger.cpp
  ToUpstream.cpp
  Weights.cpp
  WidenFloats.cpp

  LINK QuantOptAnalysis QuantOptDialect QuantOptNumerics
)
