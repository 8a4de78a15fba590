# The runtime joins each module as the LLVM dialect, whatever the target. So it
# is compiled by the clang of MLIR's own version, and embedded as text.
foreach(tool clang llvm-link mlir-translate)
  find_program(QUANTOPT_${tool} NAMES ${tool}-${LLVM_VERSION_MAJOR} ${tool}
    NAMES_PER_DIR HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
endforeach()
set(flags -std=gnu23 -O1 -fPIC -fno-strict-aliasing -fno-stack-protector
  -fno-asynchronous-unwind-tables -fno-ident -Wall -Wextra)

# embed_runtime(<name> <mlir or ll> <source>...) writes <name>Runtime.inc.
function(embed_runtime name language)
  set(parts)
  foreach(source ${ARGN})
    string(MAKE_C_IDENTIFIER ${name}_${source} part)
    list(APPEND parts ${part}.bc)
    add_custom_command(OUTPUT ${part}.bc
      COMMAND ${QUANTOPT_clang} ${flags} -I${CMAKE_CURRENT_SOURCE_DIR} -MD -MF ${part}.d
              -c -emit-llvm ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${part}.bc
      DEPENDS ${source} DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${part}.d)
  endforeach()
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedRuntime.cmake)
  add_custom_command(OUTPUT ${name}Runtime.inc
    COMMAND ${QUANTOPT_llvm-link} -S ${parts} -o ${name}.ll
    COMMAND ${QUANTOPT_mlir-translate} --import-llvm ${name}.ll -o ${name}.mlir
    COMMAND ${CMAKE_COMMAND} -DINPUT=${name}.${language} -DOUTPUT=${name}Runtime.inc -P ${script}
    DEPENDS ${parts} ${script})
endfunction()

embed_runtime(CPU mlir Context.c State.c CPU/BackEnd.c CPU/Batch.c CPU/Chains.c
  CPU/Cores.c CPU/Features.c CPU/Scales.c CPU/Team.c)
embed_runtime(GPU mlir Context.c State.c GPU/BackEnd.c GPU/Driver.c GPU/Launches.c)
# This part joins later, once the targets of a library are LLVM IR.
embed_runtime(Library ll Library/Library.c CPU/Features.c)
add_custom_target(QuantOptRuntime DEPENDS CPURuntime.inc GPURuntime.inc LibraryRuntime.inc)
