// Takes three sequences through batches, and writes their last logits; see
// test_batches.py.

#include "model.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static const int64_t last = -1;
static float logits[3][WORDS];

int main(void) {
  model_context *a = model_create(2), *b = model_create(1),
                *c = model_create(1);
  const int64_t tokens[] = {3, 4, 5, 6, 7, 8, 9, WORDS};
  model_main_call prompts[] = {{a, tokens, 3, &last, 1, logits[0]},
                               {b, tokens, 2, &last, 1, logits[1]},
                               {c, tokens, 5, &last, 1, logits[2]}};
  assert(model_main_batch(a, prompts, 3) == MODEL_OK);
  assert(model_main_batch(a, prompts, 0) == MODEL_OK);

  assert(model_copy_state(b, a, 3) == MODEL_INVALID_INPUT);
  assert(model_copy_state(b, a, 2) == MODEL_OK);

  // The second call has no such token, and the others take effect.
  model_main_call steps[] = {{a, &tokens[6], 1, &last, 1, logits[0]},
                             {b, &tokens[7], 1, &last, 1, logits[1]},
                             {c, &tokens[4], 1, &last, 1, logits[2]}};
  assert(model_main_batch(a, steps, 3) == MODEL_INVALID_INPUT);
  assert(steps[0].status == MODEL_OK && steps[2].status == MODEL_OK);
  assert(steps[1].status == MODEL_INVALID_INPUT);
  assert(model_error(a) == model_error(b));
  assert(model_main(b, &tokens[5], 1, &last, 1, logits[1]) == MODEL_OK);

  steps[1].context = a;
  assert(model_main_batch(c, steps, 3) == MODEL_INVALID_INPUT);
  assert(strstr(model_error(c), "the same context"));

  fwrite(logits, sizeof logits, 1, stdout);
  model_destroy(a);
  model_destroy(b);
  model_destroy(c);
}
