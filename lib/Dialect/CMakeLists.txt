quantopt_add_library(QuantOptDialect IR
  CastOps.cpp
  Constants.cpp
  LayerGeometry.cpp
  LayerOps.cpp
  PackOp.cpp
  QuantOptAttrs.cpp
  QuantOptDialect.cpp

  LINK QuantOptNumerics QuantOptSupport
)
