// Continues a sequence of tokens greedily, with the library in the folder that
// `quantopt quantize NAME -o smol` writes:
//
//   cc decode.c -Ismol -DWORDS=49152 smol/model.so -o decode
//   ./decode 20 504 3575 282 4649 314
//
// WORDS is the size of the vocabulary, which model.h shows. The first argument
// is the number of tokens to add, and the rest are the prompt.

#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static float logits[WORDS];

static int64_t findLikeliest(void) {
  int64_t best = 0;
  for (int64_t word = 1; word < WORDS; ++word)
    if (logits[word] > logits[best])
      best = word;
  return best;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s COUNT TOKEN...\n", argv[0]);
    return 2;
  }
  int64_t length = argc - 2, tokens[length];
  for (int64_t i = 0; i < length; ++i)
    tokens[i] = strtoll(argv[i + 2], NULL, 10);

  // The context holds the cache, so each call takes only what is new.
  model_context *context = model_create(/*threads=*/0);
  const int64_t last = -1;
  int status = context ? MODEL_OK : MODEL_OUT_OF_MEMORY;
  for (long left = strtol(argv[1], NULL, 10); left > 0 && status == MODEL_OK;
       --left) {
    status = model_main(context, tokens, length, &last, 1, logits);
    tokens[0] = findLikeliest();
    length = 1;
    if (status == MODEL_OK)
      printf("%" PRId64 "\n", tokens[0]);
    else
      fprintf(stderr, "%s\n", model_error(context));
  }
  model_destroy(context);
  return status != MODEL_OK;
}
