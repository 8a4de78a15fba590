quantopt_add_library(QuantOptExecution IR
  Blocks.cpp
  Compile.cpp
  Executable.cpp
  Export.cpp
  FoldConstantSubgraphs.cpp
  Header.cpp
  JIT.cpp
  KernelCache.cpp
  Library.cpp
  LongFunctions.cpp
  Profile.cpp
  Runner.cpp
  SampleSource.cpp
  Samples.cpp
  Steps.cpp
  WeightStore.cpp

  LINK QuantOptStages QuantOptCodeGen QuantOptTransforms QuantOptAnalysis
       QuantOptDialect QuantOptNumerics QuantOptSupport gomp
)
add_dependencies(QuantOptExecution QuantOptRuntime)
target_include_directories(QuantOptExecution SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/lib/Runtime ${PROJECT_SOURCE_DIR}/lib/Runtime)
