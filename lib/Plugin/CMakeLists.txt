# It shares the host's MLIR, which it can do only if that is a shared library.
if(TARGET MLIR)
  add_library(QuantOptPlugin MODULE Plugin.cpp)
  add_dependencies(QuantOptPlugin QuantOptIncGen)
  target_link_libraries(QuantOptPlugin PRIVATE QuantOptPipelines)
  set_target_properties(QuantOptPlugin PROPERTIES PREFIX "")
  install(TARGETS QuantOptPlugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
