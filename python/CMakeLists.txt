find_package(Python 3.11 REQUIRED
  COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The stable ABI takes effect in a wheel for Python 3.12 and later.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN quantopt NB_SUPPRESS_WARNINGS
  Core.cpp DirectCall.cpp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(_core PRIVATE QuantOptCAPI)
# Other extensions in the process carry an MLIR of their own.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
# MLIR then tells its traits apart by their names as the compiler spells them,
# and GCC and clang spell them differently.
if(TARGET MLIR)
  get_target_property(mlir_library MLIR LOCATION)
  file(STRINGS ${mlir_library} gcc_spelling
    LIMIT_COUNT 1 REGEX "with DesiredTypeName")
  string(COMPARE NOTEQUAL "${gcc_spelling}" "" mlir_is_gcc)
  string(COMPARE EQUAL ${CMAKE_CXX_COMPILER_ID} GNU own_is_gcc)
  if(NOT mlir_is_gcc EQUAL own_is_gcc)
    message(FATAL_ERROR "Build the Python extension with the same compiler, "
                        "GCC or clang, as ${mlir_library}.")
  endif()
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION quantopt COMPONENT python)
else()
  # Beside the Python source, where an editable install finds it.
  set_target_properties(_core PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/quantopt)
endif()
