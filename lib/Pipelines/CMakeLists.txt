quantopt_add_library(QuantOptPipelines IR
  Pipelines.cpp
  Registration.cpp
  Tool.cpp

  LINK QuantOptQuantize QuantOptExecution QuantOptStages QuantOptCodeGen
       QuantOptConversion QuantOptTransforms QuantOptDialect QuantOptSupport
)
set_source_files_properties(Tool.cpp PROPERTIES
  COMPILE_DEFINITIONS QUANTOPT_VERSION="${PROJECT_VERSION}")
