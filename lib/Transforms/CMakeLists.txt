quantopt_add_library(QuantOptTransforms IR
  ApplyPatterns.cpp
  Fusion/FuseElementwise.cpp
  Fusion/FuseEpilogues.cpp
  Layout/CommuteCasts.cpp
  Layout/ConstantLayout.cpp
  Layout/RaiseContraction.cpp
  Layout/SinkTransposes.cpp
  Prepare/ComputeInF32.cpp
  Prepare/EraseMarks.cpp
  Prepare/FoldChannelAffine.cpp
  Prepare/ForeignParts.cpp
  Prepare/Import.cpp
  Prepare/MakeRunnable.cpp
  Prepare/NormalizeLinalg.cpp
  Prepare/TiledForms.cpp
  Prepare/RecogniseCasts.cpp
  Prepare/Upgrade.cpp
  State/ExpandAppends.cpp
  State/KeepCaches.cpp
  State/MarkCaches.cpp
  State/NarrowCaches.cpp
  TensorBuilder.cpp

  LINK QuantOptAnalysis QuantOptDialect QuantOptNumerics QuantOptSupport
)
