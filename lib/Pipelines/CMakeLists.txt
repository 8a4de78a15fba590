quantopt_add_library(QuantOptPipelines IR
  Pipelines.cpp
  Registration.cpp
  Tool.cpp

  LINK QuantOptQuantize QuantOptExecution QuantOptStages QuantOptCodeGen
       QuantOptConversion QuantOptTransforms QuantOptDialect QuantOptSupport
)
target_compile_definitions(QuantOptPipelines
  PRIVATE QUANTOPT_VERSION="${PROJECT_VERSION}")
