quantopt_add_library(QuantOptDialect IR
  BlockOps.cpp
  CastOps.cpp
  Constants.cpp
  LayerGeometry.cpp
  LayerOps.cpp
  PackOp.cpp
  QuantOptAttrs.cpp
  QuantOptDialect.cpp

  LINK QuantOptNumerics QuantOptSupport
)
