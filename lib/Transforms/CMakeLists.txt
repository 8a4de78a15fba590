quantopt_add_library(QuantOptTransforms IR
  Annotate.cpp
  AnnotateAll.cpp
  ApplyPatterns.cpp
  ByteCodec.cpp
  CenterWeights.cpp
  CommuteCasts.cpp
  ConstantLayout.cpp
  Definitions.cpp
  EmbeddingTables.cpp
  ExpandCasts.cpp
  FixedPointBody.cpp
  FoldBatchNorm.cpp
  FoldQParams.cpp
  FrontEnd.cpp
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
  TensorBuilder.cpp
  ToFP8.cpp
  ToFakeQuant.cpp
  ToFixedPoint.cpp
  ToInteger.cpp
  Weights.cpp
  WidenFloats.cpp

  LINK QuantOptAnalysis QuantOptDialect QuantOptNumerics
)
