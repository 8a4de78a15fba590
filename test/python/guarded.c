// Calls a compiled model with every buffer, its scratch memory included,
// against a page that cannot be touched:
//
//   guarded front|back INPUT_BYTES RESULT_BYTES < input > result

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the
// names are the model's and the linker's.
void *model_create(int threads);
int model_main(void *context, const void *input, void *result);

static int guardsFront;

static void *allocate(size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t body = (size + page - 1) / page * page;
  char *first = mmap(NULL, body + 2 * page, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(first + page, body, PROT_READ | PROT_WRITE);
  // No result may depend on what memory held before.
  memset(first + page, guardsFront ? 0x5A : 0xFF, body);
  return first + page + (guardsFront ? 0 : body - size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
  return allocate(size);
}

void __wrap_free(void *memory) {}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

int main(int argc, char **argv) {
  guardsFront = strcmp(argv[1], "front") == 0;
  size_t inputSize = strtoul(argv[2], NULL, 10);
  size_t resultSize = strtoul(argv[3], NULL, 10);
  void *input = allocate(inputSize), *result = allocate(resultSize);
  return fread(input, 1, inputSize, stdin) != inputSize ||
         model_main(model_create(2), input, result) != 0 ||
         fwrite(result, 1, resultSize, stdout) != resultSize;
}
