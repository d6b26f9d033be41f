/* Tenon's C interface, for tensors of numbers. All but `tenon_compile` is in the runtime library.
 *
 * A function that can fail returns NULL if it succeeds, and else an error that the caller frees.
 * Each `_free` takes NULL too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */
typedef struct tenon_error tenon_error;
/* Safe to run from many threads at once. */
typedef struct tenon_model tenon_model;
/* Owns an arena and the model's state, serves one thread at a time, and may outlive its model. */
typedef struct tenon_session tenon_session;
/* Owns the results of one run. */
typedef struct tenon_results tenon_results;

/* Element types are numbered as in ONNX's TensorProto.DataType. These are the common ones. */
enum {
  TENON_F32 = 1,
  TENON_U8 = 2,
  TENON_I8 = 3,
  TENON_U16 = 4,
  TENON_I16 = 5,
  TENON_I32 = 6,
  TENON_I64 = 7,
  TENON_BOOL = 9,
  TENON_F16 = 10,
  TENON_F64 = 11,
  TENON_U32 = 12,
  TENON_U64 = 13,
  TENON_BF16 = 16
};

/* Dense, in row-major order. Where it describes a model's input or output, `data` is NULL and a
 * symbolic size is -1. If the rank is not fixed, it is 0 there, and only then is `shape` NULL. */
typedef struct tenon_tensor {
  const char* name;
  int32_t dtype;
  size_t rank;
  const int64_t* shape;
  /* An input is written only if the model was compiled to donate or alias it. */
  void* data;
} tenon_tensor;

typedef struct tenon_tensors {
  const tenon_tensor* items;
  size_t count;
} tenon_tensors;

/* As `MemoryNeeded` in runtime.h. */
typedef struct tenon_memory {
  int64_t arena_bytes;
  int64_t output_bytes;
  int64_t state_bytes;
  int64_t pinned_bytes;
  int depends_on_data;
} tenon_memory;
/* NOLINTEND(readability-identifier-naming) */

const char* tenon_error_message(const tenon_error* error);
void tenon_error_free(tenon_error* error);

/* `options` is NULL, or a JSON object with Python's names: {"dims": {"batch": 1}}. */
tenon_error* tenon_compile(const char* path, const char* options, tenon_model** model);
/* With 0 `threads`, the model uses the CPUs that affinity and the cgroup quota allow. */
tenon_error* tenon_load(const char* path, int threads, tenon_model** model);
tenon_error* tenon_load_bytes(const void* bytes, size_t count, int threads, tenon_model** model);
tenon_error* tenon_save(const tenon_model* model, const char* path);
void tenon_model_free(tenon_model* model);

/* A handle of its own to the same model, which describes and runs the graph of that name. */
tenon_error* tenon_model_graph(const tenon_model* model, const char* name, tenon_model** graph);

/* A new model with copies of these weights, which the option "replaceable" must have named. It
 * shares its code and its other weights with `model`, and either may be freed first. */
tenon_error* tenon_model_with_weights(const tenon_model* model, tenon_tensors weights,
                                      tenon_model** changed);

/* These live as long as the model. The report is JSON. */
tenon_tensors tenon_model_inputs(const tenon_model* model);
tenon_tensors tenon_model_outputs(const tenon_model* model);
const char* tenon_model_report(const tenon_model* model);
/* CUDA's number for the GPU on which the model runs, or -1 if it runs on the CPU. */
int tenon_model_gpu(const tenon_model* model);

/* For a run with inputs, and state, of the shapes that these have. Their data is not read. */
tenon_error* tenon_memory_needed(const tenon_model* model, tenon_tensors shapes,
                                 tenon_memory* memory);

/* An output that `out` names is written there. */
tenon_error* tenon_run(const tenon_model* model, tenon_tensors inputs, tenon_tensors out,
                       tenon_results** results);
/* In the graph's order. */
tenon_tensors tenon_results_tensors(const tenon_results* results);
void tenon_results_free(tenon_results* results);

tenon_error* tenon_session_new(const tenon_model* model, tenon_session** session);
/* It refuses a run whose arena, outputs and state would together pass `memory_limit` bytes. */
tenon_error* tenon_session_new_limited(const tenon_model* model, int64_t memory_limit,
                                       tenon_session** session);
tenon_error* tenon_session_run(tenon_session* session, tenon_tensors inputs, tenon_tensors out,
                               tenon_results** results);
/* The same for any of the file's graphs, which share the session's state. */
tenon_error* tenon_session_run_graph(tenon_session* session, const char* graph,
                                     tenon_tensors inputs, tenon_tensors out,
                                     tenon_results** results);
/* Runs in the caller's arena, which may lie anywhere and hold anything, with every output in `out`
 * or an alias. `graph` is NULL for the session's own. If the model was loaded from bytes with one
 * thread, this makes no allocation, lock or system call: see docs/embedding.md. */
tenon_error* tenon_session_run_in_arena(tenon_session* session, const char* graph,
                                        tenon_tensors inputs, tenon_tensors out, void* arena,
                                        size_t arena_bytes);
/* As `tenon_session_run`, for tensors that all lie in the memory of the model's GPU, as the results
 * do. The run is ordered on `stream`, a CUstream or cudaStream_t, and may return before its work is
 * done. If it is given no tensor at all, it fails. */
tenon_error* tenon_session_run_on_gpu(tenon_session* session, tenon_tensors inputs,
                                      tenon_tensors out, void* stream, tenon_results** results);
/* Cuts every growing axis of the state to `length`, without copying. */
tenon_error* tenon_session_truncate(tenon_session* session, int64_t length);
tenon_error* tenon_session_reset(tenon_session* session);
/* A failure of either leaves the file and the state as they were. */
tenon_error* tenon_session_save_state(const tenon_session* session, const char* path);
tenon_error* tenon_session_restore_state(tenon_session* session, const char* path);
void tenon_session_free(tenon_session* session);

#ifdef __cplusplus
}
#endif
