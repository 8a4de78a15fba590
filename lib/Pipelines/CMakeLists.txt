quantopt_add_library(QuantOptPipelines IR
  Pipelines.cpp
  Tool.cpp

  LINK QuantOptExecution QuantOptCodeGen QuantOptTransforms QuantOptDialect
       QuantOptSupport
)
