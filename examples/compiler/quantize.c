// Quantizes a model through the C API, and runs it on a batch of ones:
//
//   quantize model.mlir 'quantopt-quantize{data=samples.npy}'
//
// The model has one static f32 input and one such result.

#include "QuantOpt/CAPI/QuantOpt.h"

#include <stdio.h>
#include <stdlib.h>

static void check(QuantOptError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", quantoptErrorGetMessage(error));
  quantoptErrorDestroy(error);
  exit(EXIT_FAILURE);
}

static size_t countElements(const QuantOptPort *port) {
  size_t count = 1;
  for (size_t axis = 0; axis < port->rank; ++axis)
    count *= (size_t)port->shape[axis];
  return count;
}

int main(int argc, char **argv) {
  if (argc != 3)
    return EXIT_FAILURE;
  QuantOptModule *model = NULL, *quantized = NULL;
  QuantOptFunction *function = NULL;
  check(quantoptModuleLoad(argv[1], &model));
  check(quantoptModuleTransform(model, argv[2], &quantized));
  fputs(quantoptModuleGetWarnings(quantized), stderr);
  check(quantoptFunctionCompile(quantized, "", "host", &function));

  QuantOptSignature signature = quantoptFunctionGetSignature(function);
  size_t numInputs = countElements(signature.inputs);
  size_t numResults = countElements(signature.results);
  float *input = calloc(numInputs + numResults, sizeof(float));
  float *result = input + numInputs;
  for (size_t i = 0; i < numInputs; ++i)
    input[i] = 1;
  QuantOptSession *session = quantoptSessionCreate(function, /*threads=*/1);
  check(quantoptSessionRun(session,
                           &(QuantOptTensor){input, signature.inputs->shape},
                           (void *[]){result}));
  for (size_t i = 0; i < numResults; ++i)
    printf("%g\n", result[i]);

  free(input);
  quantoptSessionDestroy(session);
  quantoptFunctionDestroy(function);
  quantoptModuleDestroy(quantized);
  quantoptModuleDestroy(model);
  return EXIT_SUCCESS;
}
