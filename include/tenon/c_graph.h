/* Building a model in code from C, as graph.h does from C++. It is in the compiler library.
 *
 * Errors are as in c_api.h. A call that fails writes no value, and leaves the graph usable. Every
 * argument is copied, and a call's results may take the place of its operands. */
#pragma once

#include "tenon/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */
/* Serves one thread at a time. A model that was compiled from it may outlive it. */
typedef struct tenon_graph tenon_graph;
/* What an operator has computed, or a variable, which each use reads anew. Its graph owns it. */
typedef struct tenon_value tenon_value;

typedef struct tenon_values {
  tenon_value* const* items;
  size_t count;
} tenon_values;

typedef struct tenon_named_value {
  const char* name;
  tenon_value* value;
} tenon_named_value;

/* The size is `fixed` if `name` is NULL. Sizes of one name are expected to be equal. */
typedef struct tenon_size {
  int64_t fixed;
  const char* name;
} tenon_size;

typedef struct tenon_type {
  int32_t dtype;
  size_t rank;
  const tenon_size* shape;
} tenon_type;

/* A branch, or a loop's body or condition. `build` adds its nodes to the graph, and writes
 * `result_count` values to `results`. What it makes cannot be used outside, except for constants.
 * If it returns an error, the call that it serves frees that and fails with its message. */
typedef struct tenon_body {
  tenon_error* (*build)(tenon_graph* graph, tenon_values parameters, tenon_value** results,
                        void* context);
  size_t result_count;
  void* context;
} tenon_body;

/* An attribute such as the body of a Scan. It may read variables, but not assign them. */
typedef struct tenon_subgraph {
  const tenon_type* parameters;
  size_t parameter_count;
  tenon_body body;
} tenon_subgraph;

/* Each kind names a member of `tenon_attribute`. An element type is an integer. */
enum {
  TENON_INTEGER = 1,
  TENON_REAL,
  TENON_TEXT,
  TENON_INTEGERS,
  TENON_REALS,
  TENON_TEXTS,
  TENON_TENSOR,
  TENON_TYPE,
  TENON_SUBGRAPH
};

typedef struct tenon_attribute {
  const char* name;
  int32_t kind;
  union {
    int64_t integer;
    double real;
    const char* text;
    const int64_t* integers;
    const double* reals;
    const char* const* texts;
    const tenon_tensor* tensor;
    const tenon_type* type;
    const tenon_subgraph* subgraph;
  };
  /* Of a list's items. */
  size_t count;
} tenon_attribute;

typedef struct tenon_attributes {
  const tenon_attribute* items;
  size_t count;
} tenon_attributes;

/* One graph of a file: either `graph` or the `path` of an ONNX model, with the other NULL. */
typedef struct tenon_source {
  const char* name;
  const tenon_graph* graph;
  const char* path;
} tenon_source;
/* NOLINTEND(readability-identifier-naming) */

/* For a `tenon_body` that fails for a reason of its own. */
tenon_error* tenon_error_new(const char* message);

/* With the operators of the plugins at these paths, which its compile's options must name too. */
tenon_error* tenon_graph_new(const char* const* plugins, size_t plugin_count, tenon_graph** graph);
void tenon_graph_free(tenon_graph* graph);

tenon_error* tenon_graph_input(tenon_graph* graph, const char* name, tenon_type type,
                               tenon_value** value);
/* Options can refer to a constant by the tensor's name, which may be NULL. */
tenon_error* tenon_graph_constant(tenon_graph* graph, tenon_tensor tensor, tenon_value** value);
tenon_error* tenon_graph_output(tenon_graph* graph, const char* name, const tenon_value* value);

/* State that a session keeps, and shares between all graphs that use the tensor's name. `shape` is
 * NULL, or has a size for each axis, and then assignments may change those that have names. */
tenon_error* tenon_graph_variable(tenon_graph* graph, tenon_tensor initial, const tenon_size* shape,
                                  tenon_value** variable);
/* Later uses of the variable see `value`, as does the next run. */
tenon_error* tenon_graph_assign(tenon_graph* graph, const tenon_value* variable,
                                const tenon_value* value);
/* What the variable holds at this point, whatever is assigned later. */
tenon_error* tenon_graph_read(tenon_graph* graph, const tenon_value* variable, tenon_value** value);

/* An operator of ONNX's newest opset, or one with its domain in front: "com.microsoft.Gelu". An
 * operand that is NULL is an optional input that is left out. */
tenon_error* tenon_graph_op(tenon_graph* graph, const char* name, tenon_values operands,
                            tenon_attributes attributes, tenon_value** results,
                            size_t result_count);
/* Inlines a copy of a whole ONNX model. The caller names the outputs that it wants, and this sets
 * their values. */
tenon_error* tenon_graph_call(tenon_graph* graph, const char* path, const tenon_named_value* inputs,
                              size_t input_count, tenon_named_value* outputs, size_t output_count);

/* A run takes one of the branches, which have no parameters, and makes only its assignments.
 * `results` has room for a branch's. If there are none, `else_branch` may be NULL. */
tenon_error* tenon_graph_if_else(tenon_graph* graph, const tenon_value* condition,
                                 const tenon_body* then_branch, const tenon_body* else_branch,
                                 tenon_value** results);
/* The body takes the iteration's number and the carried values. It gives their next values, and
 * then any others, which the loop stacks along a new first axis. `results` has room for them all.
 * `condition` takes the carried values, and is asked before each iteration. Either it or `trips`
 * may be NULL. */
tenon_error* tenon_graph_loop(tenon_graph* graph, const tenon_value* trips, tenon_values initial,
                              const tenon_body* body, const tenon_body* condition,
                              tenon_value** results);

/* Fails unless the value is a tensor of one rank. Inside a loop, the shape is the first
 * iteration's. It lives as long as the graph, and a size that is not fixed is -1 with a name. */
tenon_error* tenon_graph_type_of(tenon_graph* graph, const tenon_value* value, tenon_type* type);

/* Compiles what has been built so far. `options` is as for `tenon_compile`. */
tenon_error* tenon_compile_graph(const tenon_graph* graph, const char* options,
                                 tenon_model** model);
/* One file of several graphs. Equal weights are stored once, and variables of one name are one. */
tenon_error* tenon_compile_graphs(const tenon_source* sources, size_t count, const char* options,
                                  tenon_model** model);

#ifdef __cplusplus
}
#endif
