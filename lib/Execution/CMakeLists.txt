quantopt_add_library(QuantOptExecution IR
  Calibrate.cpp
  Compile.cpp
  EvaluateConstants.cpp
  Executable.cpp
  Export.cpp
  Header.cpp
  KeptSamples.cpp
  Profile.cpp
  Samples.cpp

  LINK QuantOptCodeGen QuantOptTransforms QuantOptAnalysis QuantOptDialect
       QuantOptNumerics QuantOptSupport gomp
)
