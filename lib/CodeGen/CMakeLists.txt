# The runtime is MLIR, so that it joins each module whatever the target.
foreach(part Runtime CPU/Runtime CPU/Threads GPU/Runtime)
  file(READ ${part}.mlir text)
  file(CONFIGURE OUTPUT ${part}.inc CONTENT "R\"mlir(@text@)mlir\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${part}.mlir)
endforeach()

quantopt_add_library(QuantOptCodeGen IR
  BlockFrame.cpp
  Buffers.cpp
  CPU/BlockCasts.cpp
  CPU/CPUBackEnd.cpp
  CPU/Depthwise.cpp
  CPU/DotProduct.cpp
  CPU/LayerKernel.cpp
  CPU/Loops.cpp
  CPU/Outliers.cpp
  CPU/Strategy.cpp
  CPU/WinogradKernel.cpp
  CallingConvention.cpp
  Closure.cpp
  EmitCode.cpp
  Emitter.cpp
  ExpandMath.cpp
  GPU/BlockCasts.cpp
  GPU/EmbedPTX.cpp
  GPU/GPUBackEnd.cpp
  GPU/Histogram.cpp
  GPU/KernelEmitter.cpp
  GPU/LayerKernel.cpp
  GPU/Loops.cpp
  GPU/TensorCores.cpp
  Interface.cpp
  LayerFrame.cpp
  LoopNest.cpp
  LowerToLLVM.cpp
  NaNChecks.cpp
  Pack.cpp
  Runtime.cpp
  Scratch.cpp
  SelectKernels.cpp
  ShapeChecks.cpp
  SizesFunction.cpp
  Target.cpp

  LINK QuantOptTransforms QuantOptAnalysis QuantOptDialect QuantOptNumerics
)
target_include_directories(QuantOptCodeGen PRIVATE
  ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
