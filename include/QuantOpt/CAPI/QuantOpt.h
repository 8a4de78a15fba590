//===- QuantOpt.h - The C API ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CAPI_QUANTOPT_H
#define QUANTOPT_CAPI_QUANTOPT_H

// A function that can fail returns an error, which the caller destroys, or
// NULL. Each handle keeps alive what it was made from, so handles can be
// destroyed in any order. All may be used from several threads, except that
// statistics, samples, a session, a calibrator or a planner serves one call at
// a time. Text is UTF-8.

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
typedef struct QuantOptPlanner QuantOptPlanner;
typedef struct QuantOptSamples QuantOptSamples;
typedef struct QuantOptSession QuantOptSession;
typedef struct QuantOptStatistics QuantOptStatistics;

const char *quantoptErrorGetMessage(const QuantOptError *error);
void quantoptErrorDestroy(QuantOptError *error);

typedef void (*QuantOptTextCallback)(const char *text, size_t size,
                                     void *userData);

/// Hears that `done` of the `total` parts of a step are done; the total is 0 if
/// it is not known. If it returns false, the call that is under way fails.
typedef bool (*QuantOptProgressCallback)(const char *step, size_t done,
                                         size_t total, void *userData);
/// Sets the callback for long calls on this thread. NULL removes it.
void quantoptSetProgressCallback(QuantOptProgressCallback callback,
                                 void *userData);

//===----------------------------------------------------------------------===//
// The options of quantization
//===----------------------------------------------------------------------===//

/// Gives a JSON array with the `name`, the `default` and the `help` of each.
void quantoptDescribeOptions(QuantOptTextCallback callback, void *userData);

typedef enum {
  QuantOptSamplesNever,
  QuantOptSamplesOptional,
  QuantOptSamplesRequired
} QuantOptSampleUse;

/// Takes options as `quantopt-quantize` has them between its braces, and says
/// whether their scheme needs samples.
QuantOptError *quantoptGetSampleUse(const char *options,
                                    QuantOptSampleUse *result);

//===----------------------------------------------------------------------===//
// Modules, which never change
//===----------------------------------------------------------------------===//

/// Both take text or bytecode.
QuantOptError *quantoptModuleParse(const char *data, size_t size,
                                   QuantOptModule **result);
QuantOptError *quantoptModuleLoad(const char *path, QuantOptModule **result);
void quantoptModuleDestroy(QuantOptModule *module);

/// The elements of a constant, in row-major order. An `i1` takes a byte.
typedef struct {
  const void *data;
  size_t size;
  /// Null, or `f16` or `bf16` for the data of an `f32` constant.
  const char *storedType;
  /// Null, or the path of a file that may hold the same data at `fileOffset`.
  const char *file;
  size_t fileOffset;
} QuantOptBytes;

/// Parses text in which `arith.constant dense_resource<c0>` stands for
/// `constants[0]`, and so on, which spares an importer printing its weights.
///
/// The data is copied, unless there is over 128 MB of it and its file holds it.
/// The file is then kept open and read when needed, so it may be deleted or
/// replaced. A call that finds the file changed in place gives an error.
QuantOptError *quantoptModuleAssemble(const char *text, size_t size,
                                      const QuantOptBytes *constants,
                                      size_t numConstants,
                                      QuantOptModule **result);

/// Runs a pipeline such as `quantopt-prepare,quantopt-annotate` on a copy.
QuantOptError *quantoptModuleTransform(const QuantOptModule *module,
                                       const char *pipeline,
                                       QuantOptModule **result);
/// The warnings from making the module, one to a line. Remarks are among them,
/// and start with `remark: `.
const char *quantoptModuleGetWarnings(const QuantOptModule *module);
/// The ratio that quantization has measured, in decibels, or else NaN.
double quantoptModuleGetSQNR(const QuantOptModule *module);

QuantOptError *quantoptModulePrint(const QuantOptModule *module,
                                   bool asBytecode,
                                   QuantOptTextCallback callback,
                                   void *userData);
QuantOptError *quantoptModuleSave(const QuantOptModule *module,
                                  const char *path, bool asBytecode);
/// Writes any file as modules are written: whole, or not at all.
QuantOptError *quantoptWriteFile(const char *path, const char *data,
                                 size_t size);
/// Compares an integer module with the annotated one that it was made from,
/// which has samples attached, and gives a report as JSON. The kernels named
/// are those for `target`.
QuantOptError *quantoptModuleReport(const QuantOptModule *quantized,
                                    const QuantOptModule *annotated,
                                    const char *function, const char *target,
                                    QuantOptTextCallback callback,
                                    void *userData);
/// One array of a plan. It is valid during the callback.
typedef struct {
  /// The `owner` is a layer, or else a marked tensor. It is empty for the
  /// fields of `#quantopt.plan` itself, such as `float_tables` and
  /// `error.sqnr`.
  bool isLayer;
  const char *owner;
  /// As `#quantopt.layer_plan` has it, with flags as 0 or 1. The encodings
  /// `input`, `weights`, `tables` and a tensor's `values` each give:
  ///
  /// - `.type`: the bits and the sign;
  /// - `.kind`: 0 to 4, for integers, E4M3, E5M2, E2M1 and NF4;
  /// - `.range`, `.axes` and `.block`, as `#quantopt.encoding` has them;
  /// - `.scale` and `.zero_point`, unless those are found at run time.
  ///
  /// Codes in groups come unpacked, with their padding and a `group_size`.
  const char *name;
  /// NumPy's name for it.
  const char *elementType;
  size_t rank;
  const int64_t *shape;
  const void *data;
  size_t size;
} QuantOptPlanField;

typedef void (*QuantOptPlanCallback)(const QuantOptPlanField *field,
                                     void *userData);

/// Gives the plan of a function that has been quantized.
QuantOptError *quantoptModuleReadPlan(const QuantOptModule *module,
                                      const char *function,
                                      QuantOptPlanCallback callback,
                                      void *userData);
/// Chooses how to even out the channels of images within the float weights of a
/// `marked` module, which has samples attached. A layer gets an `input_factor`
/// for the weights of each input channel, an `output_factor` for the weights
/// and the bias of each output channel, or both. Together they keep the
/// meaning.
QuantOptError *quantoptModulePlanEqualization(const QuantOptModule *marked,
                                              const char *function,
                                              QuantOptPlanCallback callback,
                                              void *userData);
/// Gives a copy of a `marked` module that has the plan of `planned`, for
/// `quantopt-apply-plan` to apply.
QuantOptError *quantoptModuleCopyPlan(const QuantOptModule *marked,
                                      const QuantOptModule *planned,
                                      QuantOptModule **result);
/// Fails if `quantoptModuleExport` would refuse these `targets`.
QuantOptError *quantoptCheckTargets(const char *targets);
/// Writes what `quant-compile` writes. A `target` of `x86-64` serves every x86
/// CPU.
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
  /// What codes stand for; the scale is 0 for anything else.
  double scale;
  int64_t zeroPoint;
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

typedef void (*QuantOptTensorCallback)(QuantOptTensor tensor, size_t rank,
                                       size_t size, void *userData);

/// Gives each input of each sample that is attached to a module, with its size
/// in bytes.
void quantoptModuleReadSamples(const QuantOptModule *module,
                               QuantOptTensorCallback callback, void *userData);
/// Measures one result of a model as quantization does, in decibels. `exact`
/// and `actual` have a tensor of floats for each sample, of equal shapes.
/// Labels are either equal or wrong.
double quantoptMeasureSQNR(const QuantOptTensor *exact,
                           const QuantOptTensor *actual, size_t numSamples,
                           size_t rank, bool areLabels);

/// An empty `name` stands for the only public function, or else for `main`.
QuantOptError *quantoptFunctionCompile(const QuantOptModule *module,
                                       const char *name, const char *target,
                                       QuantOptFunction **result);
void quantoptFunctionDestroy(QuantOptFunction *function);
QuantOptSignature
quantoptFunctionGetSignature(const QuantOptFunction *function);

/// Whether its sessions keep tensors between calls.
bool quantoptFunctionHasState(const QuantOptFunction *function);

/// A session owns state and scratch memory. With 0 threads, it uses all cores.
QuantOptSession *quantoptSessionCreate(const QuantOptFunction *function,
                                       int threads);
void quantoptSessionDestroy(QuantOptSession *session);
/// Puts the state back to how it started.
void quantoptSessionReset(QuantOptSession *session);
/// Keeps the first `length` entries of each cache, as `model_truncate` does in
/// an exported library. The function must have state.
QuantOptError *quantoptSessionTruncate(QuantOptSession *session,
                                       int64_t length);
/// Makes a session with a copy of the state. The function must have state.
QuantOptError *quantoptSessionFork(const QuantOptSession *session,
                                   QuantOptSession **result);
/// Gives `session` the state of `other`, as `model_copy_state` does.
QuantOptError *quantoptSessionCopyState(QuantOptSession *session,
                                        const QuantOptSession *other,
                                        int64_t common);
/// Writes the shape that each result has for these inputs.
QuantOptError *quantoptSessionGetResultShapes(QuantOptSession *session,
                                              const QuantOptTensor *inputs,
                                              int64_t *const *shapes);
/// The caller allocates the results.
QuantOptError *quantoptSessionRun(QuantOptSession *session,
                                  const QuantOptTensor *inputs,
                                  void *const *results);
/// Makes a call in each of the `sessions` of one function with caches, as
/// `model_main_batch` does. `inputs` and `results` have the tensors of one call
/// after another.
QuantOptError *quantoptSessionRunBatch(QuantOptSession *const *sessions,
                                       size_t numSessions,
                                       const QuantOptTensor *inputs,
                                       void *const *results);

/// Calls a function `numCalls` times on the host, and compiles only a block of
/// its layers at a time. `inputs` has the tensors of one call after another,
/// and `callback` gets the results in the same way.
QuantOptError *quantoptModuleRunInBlocks(const QuantOptModule *module,
                                         const char *function, size_t numCalls,
                                         const QuantOptTensor *inputs,
                                         QuantOptTensorCallback callback,
                                         void *userData);

//===----------------------------------------------------------------------===//
// Calibrating
//===----------------------------------------------------------------------===//

/// Takes a module after `quantopt-annotate`. With 0 threads, uses all cores.
QuantOptError *quantoptCalibratorCreate(const QuantOptModule *module,
                                        const char *function,
                                        const char *target, int threads,
                                        QuantOptCalibrator **result);
void quantoptCalibratorDestroy(QuantOptCalibrator *calibrator);
QuantOptSignature
quantoptCalibratorGetSignature(const QuantOptCalibrator *calibrator);
/// Whether it needs to run the samples, or only keeps some.
bool quantoptCalibratorCountsValues(const QuantOptCalibrator *calibrator);
QuantOptError *quantoptCalibratorAdd(QuantOptCalibrator *calibrator,
                                     const QuantOptTensor *inputs);
/// Adds the samples of a .npy or .npz file, or of one file for each input.
QuantOptError *quantoptCalibratorAddFiles(QuantOptCalibrator *calibrator,
                                          size_t numPaths,
                                          const char *const *paths);
/// An array of samples, in row-major order.
typedef struct {
  /// Empty for one that goes by its position.
  const char *name;
  /// NumPy's letter for its type, such as `f`, and the bytes of an element.
  char kind;
  size_t elementSize;
  size_t rank;
  const int64_t *shape;
  const void *data;
} QuantOptArray;

/// These two bind arrays to the inputs of a calibrator, and cut them into
/// batches. The arrays must outlive the result. `origin` names them in
/// messages.
QuantOptError *quantoptSamplesFromArrays(const QuantOptCalibrator *calibrator,
                                         size_t numArrays,
                                         const QuantOptArray *arrays,
                                         bool byName, const char *origin,
                                         QuantOptSamples **result);
QuantOptError *quantoptSamplesOpen(const QuantOptCalibrator *calibrator,
                                   const char *path, QuantOptSamples **result);
void quantoptSamplesDestroy(QuantOptSamples *samples);
/// Fills in a tensor for each input, which stays valid until the next call,
/// unless no batch is left.
QuantOptError *quantoptSamplesNext(QuantOptSamples *samples,
                                   QuantOptTensor *batch, bool *hasBatch);

/// A calibrator keeps a few of the samples that it is given. This offers it
/// some without running them.
void quantoptCalibratorKeep(QuantOptCalibrator *calibrator,
                            const QuantOptTensor *inputs);
/// Gives `module`, which shares the origin of the calibrator's, with those
/// samples. `quantopt-repair` and reports measure on them.
QuantOptError *
quantoptCalibratorAttachSamples(const QuantOptCalibrator *calibrator,
                                const QuantOptModule *module,
                                QuantOptModule **result);
/// Gives what has been counted since the last call.
QuantOptStatistics *
quantoptCalibratorTakeStatistics(QuantOptCalibrator *calibrator);

/// Statistics of no samples, with a name for each activation that needs some.
QuantOptStatistics *
quantoptModuleCreateStatistics(const QuantOptModule *module);
/// Gives the module that `quantopt-fold-qparams` takes.
QuantOptError *
quantoptModuleAttachStatistics(const QuantOptModule *module,
                               const QuantOptStatistics *statistics,
                               QuantOptModule **result);

//===----------------------------------------------------------------------===//
// Statistics: named histograms
//===----------------------------------------------------------------------===//

/// `source` names the text, or the other statistics, in messages.
QuantOptError *quantoptStatisticsParse(const char *text, size_t size,
                                       const char *source,
                                       QuantOptStatistics **result);
QuantOptError *quantoptStatisticsMerge(QuantOptStatistics *statistics,
                                       const QuantOptStatistics *other,
                                       const char *source);
void quantoptStatisticsDestroy(QuantOptStatistics *statistics);
void quantoptStatisticsPrint(const QuantOptStatistics *statistics,
                             QuantOptTextCallback callback, void *userData);
QuantOptError *quantoptStatisticsSave(const QuantOptStatistics *statistics,
                                      const char *path);
void quantoptStatisticsForEachName(const QuantOptStatistics *statistics,
                                   QuantOptTextCallback callback,
                                   void *userData);

/// These three make a single histogram, whose name is empty: a new one, a copy
/// of a named one (NULL if there is none), and one from equal bins.
QuantOptStatistics *quantoptStatisticsCreateSingle(void);
QuantOptStatistics *
quantoptStatisticsGetSingle(const QuantOptStatistics *statistics,
                            const char *name);
QuantOptError *quantoptStatisticsFromCounts(float min, float max,
                                            const int64_t *counts,
                                            size_t numBins,
                                            QuantOptStatistics **result);

typedef struct {
  uint64_t count;
  float min, max;
} QuantOptSummary;

/// As the options of `quantopt-fold-qparams`.
typedef struct {
  const char *method;
  unsigned bits;
  bool isSigned, symmetric, powerOfTwo;
  double minScale, percentile;
} QuantOptRangeOptions;

void quantoptStatisticsAdd(QuantOptStatistics *single, const float *values,
                           size_t size);
QuantOptSummary quantoptStatisticsSummarize(const QuantOptStatistics *single);
QuantOptError *quantoptStatisticsChoose(const QuantOptStatistics *single,
                                        QuantOptRangeOptions options,
                                        double *scale, int64_t *zeroPoint);

//===----------------------------------------------------------------------===//
// Planning in steps
//===----------------------------------------------------------------------===//

/// Takes a module that is ready for `quantopt-convert`, and the options of that
/// pipeline. The planner keeps what it finds out from one call to the next.
QuantOptError *quantoptPlannerCreate(const QuantOptModule *module,
                                     const char *options,
                                     QuantOptPlanner **result);
void quantoptPlannerDestroy(QuantOptPlanner *planner);
/// Runs `quantopt-convert`. Unless `sqnr` is NaN, it promotes further layers to
/// reach that figure, and a miss is no error.
QuantOptError *quantoptPlannerConvert(QuantOptPlanner *planner, double sqnr,
                                      QuantOptModule **result);

/// Before converting, a caller may have the model's blocks studied elsewhere.
/// This gives the next block and the state for its job, or a null `block` once
/// no job is left. Each job's result has to be added, in any order.
QuantOptError *quantoptPlannerCutJob(QuantOptPlanner *planner,
                                     QuantOptModule **block,
                                     QuantOptTextCallback state,
                                     void *userData);
/// Needs the planner's options and its version of QuantOpt.
QuantOptError *quantoptRunJob(const QuantOptModule *block, const char *options,
                              const char *state, size_t size,
                              QuantOptTextCallback result, void *userData);
QuantOptError *quantoptPlannerAddJobResult(QuantOptPlanner *planner,
                                           const char *result, size_t size);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif // QUANTOPT_CAPI_QUANTOPT_H
