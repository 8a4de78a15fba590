# Turns the IR file INPUT into the C++ string literal OUTPUT. It leaves out an MLIR
# module's attributes, which describe the machine that builds.
file(READ ${INPUT} text)
string(REGEX REPLACE "module attributes [^\n]*" "module {" text "${text}")
file(WRITE ${OUTPUT} "R\"mlir(${text})mlir\"\n")
