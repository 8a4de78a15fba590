//===- Library.c - Choosing a target, and preparing its weights -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This joins an exported library once, however many targets that has. The
// manifest is a constant, so what a library does not need is optimized away.

#define _GNU_SOURCE // For `dladdr`.

#include "CPU/Features.h"
#include "Context.h"
#include "Manifest.h"
#include "Recipe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const Manifest quantopt_manifest;
/// The weights as they are stored, or room to map their file.
extern char quantopt_stored[];
/// Room for the weights that the chosen target has recipes for.
extern char quantopt_derived[];

static int32_t variant;
static char failure[PATH_MAX + 2 * kMaxFileName];

/// Returns what is wrong with the file, or null.
static const char *mapFile(const char *path) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return "cannot be opened; keep it beside the library";
  uint64_t fingerprint = 0;
  const char *problem = NULL;
  if (read(file, &fingerprint, sizeof(fingerprint)) < 0 ||
      fingerprint != quantopt_manifest.fingerprint ||
      lseek(file, 0, SEEK_END) != quantopt_manifest.fileSize)
    problem = "is cut short, or belongs to another export";
  else if (mmap(quantopt_stored, quantopt_manifest.fileSize, PROT_READ,
                MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
    problem = "cannot be mapped into memory";
  close(file);
  return problem;
}

static void mapWeights() {
  char path[PATH_MAX + kMaxFileName];
  Dl_info library;
  // Linked into a program, this is in no library.
  if (!(dladdr(failure, &library) && strchr(library.dli_fname, '/') &&
        realpath(library.dli_fname, path)) &&
      !realpath("/proc/self/exe", path))
    strcpy(path, "./");
  strcpy(strrchr(path, '/') + 1, quantopt_manifest.fileName);
  const char *problem = mapFile(path);
  if (problem)
    snprintf(failure, sizeof(failure), "the file of weights '%s' %s", path,
             problem);
}

/// Runs ahead of the program's own constructors, which may use the model, and
/// while a relative path to the library still holds.
[[gnu::constructor(101)]] static void load() {
  // The last one says so itself if the CPU lacks its instructions.
  int32_t chosen = 0;
  for (; chosen + 1 < quantopt_manifest.numVariants; ++chosen) {
    Variant own = quantopt_manifest.variants[chosen];
    if (quantopt_cpu_has(own.ebx, own.ecx, own.eax, own.savedState, own.edx))
      break;
  }
  variant = chosen;
  if (quantopt_manifest.fileSize > 0)
    mapWeights();
}

static void deriveWeights() {
  Variant own = quantopt_manifest.variants[variant];
  const Recipe *recipes = (const Recipe *)(quantopt_stored + own.recipes);
  for (int64_t i = 0; i < own.numRecipes; ++i)
    followRecipe(&recipes[i], quantopt_stored,
                 quantopt_derived + recipes[i].to.offset);
}

int32_t quantopt_get_variant() { return variant; }

/// Precedes each call, and returns whether the weights are there.
bool quantopt_prepare_weights(Context *context) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (failure[0]) {
    context->error = failure;
    return false;
  }
  pthread_once(&once, deriveWeights);
  return true;
}
