// Calls a compiled model with every buffer, its scratch memory included,
// against a page that cannot be touched:
//
//   guarded front|back RESULT_BYTES [bytes N | size N]... < inputs > result
//
// Each pair gives one argument: an input of that many bytes, or a dynamic size.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the
// names are the model's and the linker's.
void *model_create(int threads);
// Both architectures let a caller pass more words than a function takes.
int model_main(void *context, ...);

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
  intptr_t words[12] = {0}, *next = words;
  for (int i = 3; i + 1 < argc; i += 2, ++next) {
    size_t size = strtoul(argv[i + 1], NULL, 10);
    void *input = strcmp(argv[i], "bytes") == 0 ? allocate(size) : NULL;
    if (input && fread(input, 1, size, stdin) != size)
      return 1;
    *next = input ? (intptr_t)input : (intptr_t)size;
  }
  size_t resultSize = strtoul(argv[2], NULL, 10);
  void *result = allocate(resultSize);
  *next = (intptr_t)result;
  int status = model_main(model_create(2), words[0], words[1], words[2],
                          words[3], words[4], words[5], words[6], words[7],
                          words[8], words[9], words[10], words[11]);
  return status ? status : fwrite(result, 1, resultSize, stdout) != resultSize;
}
