cmake_minimum_required(VERSION 3.22)
project(QuantOpt VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

option(QUANTOPT_BUILD_TESTS "Build the unit tests and configure lit" OFF)
option(QUANTOPT_BUILD_PYTHON "Build the Python extension" OFF)

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "QuantOpt needs MLIR 22, but ${MLIR_DIR} holds "
                      "${LLVM_PACKAGE_VERSION}. Set MLIR_DIR.")
endif()
find_package(Eigen3 3.4 REQUIRED CONFIG)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)

list(APPEND CMAKE_MODULE_PATH
  ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR} ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(TableGen)
include(AddLLVM)
include(AddQuantOpt)

add_subdirectory(include/QuantOpt)
add_subdirectory(lib)
add_subdirectory(tools)
include(InstallQuantOpt)
if(QUANTOPT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(QUANTOPT_BUILD_TESTS)
  add_subdirectory(test)
endif()
