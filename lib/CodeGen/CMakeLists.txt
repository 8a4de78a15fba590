# The runtime is MLIR, so that it joins each module whatever the target.
file(READ Runtime.mlir runtime)
file(CONFIGURE OUTPUT Runtime.inc CONTENT "R\"mlir(@runtime@)mlir\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Runtime.mlir)

quantopt_add_library(QuantOptCodeGen IR
  Buffers.cpp
  CallingConvention.cpp
  EmitCode.cpp
  Emitter.cpp
  Interface.cpp
  LayerKernel.cpp
  LowerToLLVM.cpp
  Pack.cpp
  Runtime.cpp
  Scratch.cpp
  SelectKernels.cpp
  ShapeChecks.cpp
  Target.cpp
  VectorLoops.cpp

  LINK QuantOptTransforms QuantOptAnalysis QuantOptDialect
)
target_include_directories(QuantOptCodeGen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
