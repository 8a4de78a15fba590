quantopt_add_library(QuantOptCodeGen IR
  CPU/AttentionFrame.cpp
  CPU/AttentionRows.cpp
  CPU/AttentionTiles.cpp
  CPU/BlockCasts.cpp
  CPU/CPUBackEnd.cpp
  CPU/Depthwise.cpp
  CPU/DotProduct.cpp
  CPU/GroupOperands.cpp
  CPU/GroupedKernel.cpp
  CPU/LayerKernel.cpp
  CPU/Loops.cpp
  CPU/Outliers.cpp
  CPU/Rotation.cpp
  CPU/RowKernel.cpp
  CPU/Speculation.cpp
  CPU/Strategy.cpp
  CPU/WinogradKernel.cpp
  Emit/BlockFrame.cpp
  Emit/Buffers.cpp
  Emit/CallingConvention.cpp
  Emit/Closure.cpp
  Emit/EmitCode.cpp
  Emit/Emitter.cpp
  Emit/ExpandMath.cpp
  Emit/LayerFrame.cpp
  Emit/LoopNest.cpp
  Emit/LowerToLLVM.cpp
  Emit/Runtime.cpp
  Emit/Scratch.cpp
  Emit/State.cpp
  Emit/Twins.cpp
  GPU/BlockCasts.cpp
  GPU/EmbedPTX.cpp
  GPU/GPUBackEnd.cpp
  GPU/Histogram.cpp
  GPU/KernelEmitter.cpp
  GPU/LayerKernel.cpp
  GPU/Loops.cpp
  GPU/MMAKernel.cpp
  GPU/TileFrame.cpp
  GPU/Variant.cpp
  GPU/WGMMAKernel.cpp
  Interface.cpp
  Headroom.cpp
  Select/Access.cpp
  Select/CenterWeights.cpp
  Select/Checks.cpp
  Select/ExportEntryPoints.cpp
  Select/FallBack.cpp
  Select/FormAttention.cpp
  Select/FuseRows.cpp
  Select/GatherLayers.cpp
  Select/MergeGroups.cpp
  Select/NaNChecks.cpp
  Select/PackWeights.cpp
  Select/Scores.cpp
  Select/ShapeChecks.cpp
  Select/SpeculateScales.cpp
  Select/StageInputs.cpp
  Target.cpp

  LINK QuantOptConversion QuantOptTransforms QuantOptAnalysis QuantOptDialect
       QuantOptNumerics QuantOptSupport
)
add_dependencies(QuantOptCodeGen QuantOptRuntime)
target_include_directories(QuantOptCodeGen SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/lib/Runtime)
