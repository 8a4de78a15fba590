set(old_ops Migration/Format1Ops.td)
quantopt_tablegen(${old_ops} Format1Ops.h.inc -gen-op-decls)
quantopt_tablegen(${old_ops} Format1Ops.cpp.inc -gen-op-defs)
quantopt_tablegen(${old_ops} Format1Enums.h.inc -gen-enum-decls)
quantopt_tablegen(${old_ops} Format1Enums.cpp.inc -gen-enum-defs)
add_public_tablegen_target(QuantOptFormat1IncGen)

quantopt_add_library(QuantOptDialect IR
  AppendOp.cpp
  AttentionOp.cpp
  BlockOps.cpp
  Bytecode.cpp
  CastOps.cpp
  Constants.cpp
  EncodingAttr.cpp
  FitOps.cpp
  LayerGeometry.cpp
  LayerOps.cpp
  Migration/Format1.cpp
  PackOp.cpp
  PlanAttrs.cpp
  ProfileAttr.cpp
  QuantOptAttrs.cpp
  QuantOptDialect.cpp
  Resources.cpp
  RotateOp.cpp
  RowsOp.cpp
  UnpackOp.cpp

  LINK QuantOptNumerics QuantOptSupport
)
add_dependencies(QuantOptDialect QuantOptFormat1IncGen)
target_include_directories(QuantOptDialect SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
