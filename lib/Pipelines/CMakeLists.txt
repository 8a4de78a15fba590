quantopt_add_library(QuantOptPipelines IR
  Pipelines.cpp
  Tool.cpp

  LINK QuantOptRepair QuantOptExecution QuantOptCodeGen QuantOptTransforms
       QuantOptDialect QuantOptSupport
)
