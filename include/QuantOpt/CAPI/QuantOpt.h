//===- QuantOpt.h - The C API ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CAPI_QUANTOPT_H
#define QUANTOPT_CAPI_QUANTOPT_H

// A function that can fail returns an error, which the caller destroys, or
// NULL. Each handle keeps alive what it was made from, so handles can be
// destroyed in any order. All may be used from several threads, except that a
// session or a calibrator serves one call at a time. Text is UTF-8.

// NOLINTBEGIN(modernize-*): this is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QuantOptError QuantOptError;
typedef struct QuantOptModule QuantOptModule;
typedef struct QuantOptCalibrator QuantOptCalibrator;
typedef struct QuantOptFunction QuantOptFunction;
typedef struct QuantOptSession QuantOptSession;

const char *quantoptErrorGetMessage(const QuantOptError *error);
void quantoptErrorDestroy(QuantOptError *error);

//===----------------------------------------------------------------------===//
// Modules, which never change
//===----------------------------------------------------------------------===//

/// Both take text or bytecode.
QuantOptError *quantoptModuleParse(const char *data, size_t size,
                                   QuantOptModule **result);
QuantOptError *quantoptModuleLoad(const char *path, QuantOptModule **result);
void quantoptModuleDestroy(QuantOptModule *module);

/// Runs a pipeline such as `quantopt-prepare,quantopt-annotate` on a copy.
QuantOptError *quantoptModuleTransform(const QuantOptModule *module,
                                       const char *pipeline,
                                       QuantOptModule **result);
/// The warnings from making the module, one to a line.
const char *quantoptModuleGetWarnings(const QuantOptModule *module);

typedef void (*QuantOptTextCallback)(const char *text, size_t size,
                                     void *userData);
void quantoptModulePrint(const QuantOptModule *module,
                         QuantOptTextCallback callback, void *userData);
QuantOptError *quantoptModuleSave(const QuantOptModule *module,
                                  const char *path, bool asBytecode);
/// Writes what `quant-compile` writes.
QuantOptError *quantoptModuleExport(const QuantOptModule *module,
                                    const char *path, const char *target);

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

typedef struct {
  const char *name;
  /// NumPy's name for it, or `bfloat16`.
  const char *elementType;
  size_t rank;
  /// Dynamic sizes are negative.
  const int64_t *shape;
} QuantOptPort;

/// Valid for as long as the handle that gave it.
typedef struct {
  size_t numInputs;
  const QuantOptPort *inputs;
  size_t numResults;
  const QuantOptPort *results;
} QuantOptSignature;

/// Row-major elements, of the type and rank of the port that they are for.
typedef struct {
  const void *data;
  const int64_t *shape;
} QuantOptTensor;

/// An empty `name` stands for the only public function, or else for `main`.
QuantOptError *quantoptFunctionCompile(const QuantOptModule *module,
                                       const char *name, const char *target,
                                       QuantOptFunction **result);
void quantoptFunctionDestroy(QuantOptFunction *function);
QuantOptSignature
quantoptFunctionGetSignature(const QuantOptFunction *function);

/// A session owns scratch memory. With 0 threads, it uses all cores.
QuantOptSession *quantoptSessionCreate(const QuantOptFunction *function,
                                       int threads);
void quantoptSessionDestroy(QuantOptSession *session);
/// Writes the shape that each result has for these inputs.
QuantOptError *quantoptSessionGetResultShapes(QuantOptSession *session,
                                              const QuantOptTensor *inputs,
                                              int64_t *const *shapes);
/// The caller allocates the results.
QuantOptError *quantoptSessionRun(QuantOptSession *session,
                                  const QuantOptTensor *inputs,
                                  void *const *results);

//===----------------------------------------------------------------------===//
// Calibrating
//===----------------------------------------------------------------------===//

/// Takes a module after `quantopt-annotate`. Gives NULL if it needs no samples.
QuantOptError *quantoptCalibratorCreate(const QuantOptModule *module,
                                        const char *function,
                                        QuantOptCalibrator **result);
void quantoptCalibratorDestroy(QuantOptCalibrator *calibrator);
QuantOptSignature
quantoptCalibratorGetSignature(const QuantOptCalibrator *calibrator);
QuantOptError *quantoptCalibratorAdd(QuantOptCalibrator *calibrator,
                                     const QuantOptTensor *inputs);
/// Adds the samples of a .npy or .npz file, or of one file for each input.
QuantOptError *quantoptCalibratorAddFiles(QuantOptCalibrator *calibrator,
                                          size_t numPaths,
                                          const char *const *paths);
/// Gives the module with the histograms so far.
QuantOptError *quantoptCalibratorGetModule(const QuantOptCalibrator *calibrator,
                                           QuantOptModule **result);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif // QUANTOPT_CAPI_QUANTOPT_H
