quantopt_add_library(QuantOptCAPI IR
  Execution.cpp
  Module.cpp
  Statistics.cpp

  LINK QuantOptPipelines QuantOptExecution QuantOptAnalysis QuantOptDialect
       QuantOptNumerics QuantOptSupport
)
