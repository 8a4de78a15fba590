/* Classifies one image, read as 784 floats from the standard input, with the
   library that quant-compile made of the example model. */

#include "fashion.h"

#include <stdio.h>

int main(void) {
  static const char *const names[10] = {
      "T-shirt", "trouser", "pullover", "dress", "coat",
      "sandal",  "shirt",   "sneaker",  "bag",   "ankle boot"};
  float image[28 * 28];
  float scores[10];
  if (fread(image, sizeof image, 1, stdin) != 1)
    return 1;

  fashion_context *context = fashion_create(/*threads=*/1);
  if (!context)
    return 1;
  int status = fashion_main(context, image, /*arg0_dim0=*/1, scores);
  if (status == FASHION_OK) {
    int best = 0;
    for (int i = 1; i < 10; ++i)
      if (scores[i] > scores[best])
        best = i;
    puts(names[best]);
  } else {
    fprintf(stderr, "%s\n", fashion_error(context));
  }
  fashion_destroy(context);
  return status;
}
