/* Builds graphs through the C interface, for test_c_graphs.py. The argument names a case, which
 * prints a line of JSON for each run or refusal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/c_graph.h>

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define LIST(type, ...) (type[]){__VA_ARGS__}, COUNT(type, __VA_ARGS__)
#define VALUES(...) ((tenon_values){LIST(tenon_value*, __VA_ARGS__)})
#define WITH(...) ((tenon_attributes){LIST(tenon_attribute, __VA_ARGS__)})
#define TENSORS(...) ((tenon_tensors){LIST(tenon_tensor, __VA_ARGS__)})
#define PLAIN ((tenon_attributes){0})
#define NONE ((tenon_tensors){0})

static float elements[] = {3, -1, 4, -1.5F, 5, -9};
static const tenon_tensor matrix = {"x", TENON_F32, 2, (const int64_t[]){2, 3}, elements};
static const tenon_type rows = {TENON_F32, 2, (const tenon_size[]){{.name = "batch"}, {3}}};

static void ok(tenon_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", tenon_error_message(error));
  _Exit(1);
}

static void refused(tenon_error* error) {
  putchar('"');
  for (const char* at = error ? tenon_error_message(error) : "no error"; *at != 0; ++at)
    putchar(*at == '"' ? '\'' : *at);
  puts("\"");
  tenon_error_free(error);
}

static void print_results(tenon_results* results) {
  const tenon_tensors tensors = tenon_results_tensors(results);
  putchar('{');
  for (size_t i = 0; i < tensors.count; ++i) {
    const tenon_tensor tensor = tensors.items[i];
    int64_t count = 1;
    for (size_t axis = 0; axis < tensor.rank; ++axis) count *= tensor.shape[axis];
    printf("%s\"%s\": [", i ? "," : "", tensor.name);
    for (int64_t k = 0; k < count; ++k) {
      printf("%s%.9g", k ? "," : "",
             tensor.dtype == TENON_I64 ? (double)((int64_t*)tensor.data)[k]
                                       : ((float*)tensor.data)[k]);
    }
    putchar(']');
  }
  puts("}");
  tenon_results_free(results);
}

static void run(tenon_session* session, const char* graph, tenon_tensors inputs) {
  tenon_results* results = NULL;
  ok(tenon_session_run_graph(session, graph, inputs, NONE, &results));
  print_results(results);
}

/* Frees the graph first, which its model must outlive. */
static void compile_and_run(tenon_graph* graph, int times) {
  tenon_model* model = NULL;
  tenon_session* session = NULL;
  ok(tenon_compile_graph(graph, NULL, &model));
  tenon_graph_free(graph);
  ok(tenon_session_new(model, &session));
  while (times-- > 0) run(session, "", TENSORS(matrix));
  tenon_session_free(session);
  tenon_model_free(model);
}

static tenon_graph* graph_of(tenon_value** x) {
  tenon_graph* graph = NULL;
  ok(tenon_graph_new(NULL, 0, &graph));
  if (x != NULL) ok(tenon_graph_input(graph, "x", rows, x));
  return graph;
}

static tenon_value* op(tenon_graph* graph, const char* name, tenon_values operands,
                       tenon_attributes attributes) {
  tenon_value* result = NULL;
  ok(tenon_graph_op(graph, name, operands, attributes, &result, 1));
  return result;
}

static tenon_value* scalar(tenon_graph* graph, int32_t dtype, void* data) {
  tenon_value* value = NULL;
  ok(tenon_graph_constant(graph, (tenon_tensor){.dtype = dtype, .data = data}, &value));
  return value;
}

static tenon_value* real(tenon_graph* graph, float x) { return scalar(graph, TENON_F32, &x); }

static tenon_value* counter(tenon_graph* graph, const char* name, float initial) {
  tenon_value* variable = NULL;
  ok(tenon_graph_variable(graph, (tenon_tensor){name, TENON_F32, .data = &initial}, NULL,
                          &variable));
  return variable;
}

static void print_type(tenon_type type) {
  printf("[%d", type.dtype);
  for (const tenon_size* size = type.shape; size != type.shape + type.rank; ++size)
    size->name ? printf(",\"%s\"", size->name) : printf(",%d", (int)size->fixed);
  puts("]");
}

static tenon_error* running_sum(tenon_graph* graph, tenon_values given, tenon_value** results,
                                void* context) {
  results[0] = results[1] = op(graph, "Add", given, PLAIN);
  return NULL;
}

static void operators(void) {
  tenon_value* x = NULL;
  tenon_graph* g = graph_of(&x);
  tenon_value* y = op(g, "LeakyRelu", VALUES(x), WITH({"alpha", TENON_REAL, .real = 0.25}));
  ok(tenon_graph_op(g, "Clip", VALUES(y, NULL, real(g, 3.5F)), PLAIN, &y, 1));
  y = op(g, "Transpose", VALUES(y),
         WITH({"perm", TENON_INTEGERS, .integers = (int64_t[]){1, 0}, .count = 2}));
  ok(tenon_graph_output(g, "clipped", y));

  tenon_value* weights = op(g, "Constant", (tenon_values){0},
                            WITH({"value_floats", TENON_REALS, .reals = (double[]){1, 2, 3}, 3}));
  ok(tenon_graph_output(
      g, "product",
      op(g, "Einsum", VALUES(x, weights), WITH({"equation", TENON_TEXT, .text = "ij,j->i"}))));
  tenon_value* words =
      op(g, "Constant", (tenon_values){0},
         WITH({"value_strings", TENON_TEXTS, .texts = (const char*[]){"7", "8"}, 2}));
  ok(tenon_graph_output(
      g, "parsed",
      op(g, "Cast", VALUES(words), WITH({"to", TENON_INTEGER, .integer = TENON_F32}))));
  tenon_value* empty =
      op(g, "Optional", (tenon_values){0}, WITH({"type", TENON_TYPE, .type = &rows}));
  tenon_value* has = op(g, "OptionalHasElement", VALUES(empty), PLAIN);
  ok(tenon_graph_output(g, "has", op(g, "Where", VALUES(has, real(g, 1), real(g, 2)), PLAIN)));

  const tenon_tensor two = {NULL, TENON_I64, 1, (int64_t[]){1}, (int64_t[]){2}};
  tenon_value* k =
      op(g, "Constant", (tenon_values){0}, WITH({"value", TENON_TENSOR, .tensor = &two}));
  tenon_value* results[2];
  ok(tenon_graph_op(g, "TopK", VALUES(x, k), PLAIN, results, 2));
  ok(tenon_graph_output(g, "top", results[0]));
  ok(tenon_graph_output(g, "places", results[1]));
  tenon_type types[2];
  ok(tenon_graph_type_of(g, y, &types[0]));
  ok(tenon_graph_type_of(g, results[1], &types[1]));

  const tenon_type row = {TENON_F32, 1, rows.shape + 1};
  const tenon_subgraph body = {LIST(tenon_type, row, row), {running_sum, 2}};
  ok(tenon_graph_op(g, "Scan", VALUES(weights, x),
                    WITH({"body", TENON_SUBGRAPH, .subgraph = &body},
                         {"num_scan_inputs", TENON_INTEGER, .integer = 1}),
                    results, 2));
  ok(tenon_graph_output(g, "sums", results[1]));

  tenon_named_value called = {"negated"};
  ok(tenon_graph_call(g, "model.onnx", LIST(tenon_named_value, {"x", x}), &called, 1));
  ok(tenon_graph_output(g, "called", called.value));
  print_type(types[0]);
  print_type(types[1]);
  compile_and_run(g, 1);
}

/* The context holds two variables. */
static tenon_error* fibonacci(tenon_graph* g, tenon_values given, tenon_value** results,
                              void* context) {
  tenon_value** pair = context;
  ok(tenon_graph_read(g, pair[0], &results[1]));
  ok(tenon_graph_assign(g, pair[0], pair[1]));
  ok(tenon_graph_assign(g, pair[1], op(g, "Add", VALUES(pair[1], results[1]), PLAIN)));
  results[0] = op(g, "Add", VALUES(given.items[1], results[1]), PLAIN);
  return NULL;
}

static tenon_error* doubled(tenon_graph* g, tenon_values given, tenon_value** results,
                            void* context) {
  return tenon_graph_op(g, "Mul", VALUES(given.items[1], real(g, 2)), PLAIN, results, 1);
}

static tenon_error* is_small(tenon_graph* g, tenon_values given, tenon_value** results,
                             void* context) {
  return tenon_graph_op(g, "Less", VALUES(given.items[0], real(g, 100)), PLAIN, results, 1);
}

static tenon_error* negated(tenon_graph* g, tenon_values given, tenon_value** results, void* x) {
  return tenon_graph_op(g, "Neg", VALUES(x), PLAIN, results, 1);
}

static tenon_error* as_it_is(tenon_graph* g, tenon_values given, tenon_value** results, void* x) {
  results[0] = x;
  return NULL;
}

static tenon_error* cleared(tenon_graph* g, tenon_values given, tenon_value** results,
                            void* variable) {
  return tenon_graph_assign(g, variable, real(g, 0));
}

static void control_flow(void) {
  tenon_value* x = NULL;
  tenon_graph* g = graph_of(&x);
  tenon_value* pair[] = {counter(g, "a", 0), counter(g, "b", 1)};
  tenon_value* results[2];
  ok(tenon_graph_loop(g, scalar(g, TENON_I64, &(int64_t){4}), VALUES(x),
                      &(tenon_body){fibonacci, 2, pair}, NULL, results));
  ok(tenon_graph_output(g, "seen", results[1]));
  tenon_value* is_large = op(g, "Greater", VALUES(pair[0], real(g, 10)), PLAIN);
  ok(tenon_graph_if_else(g, is_large, &(tenon_body){negated, 1, results[0]},
                         &(tenon_body){as_it_is, 1, results[0]}, results));
  ok(tenon_graph_output(g, "y", results[0]));
  ok(tenon_graph_loop(g, NULL, VALUES(pair[0]), &(tenon_body){doubled, 1},
                      &(tenon_body){is_small, 1}, results));
  ok(tenon_graph_output(g, "grown", results[0]));
  ok(tenon_graph_if_else(g, is_large, &(tenon_body){cleared, 0, pair[0]}, NULL, NULL));
  compile_and_run(g, 3);
}

/* "append" adds rows to a variable, "sum" adds them up, and "onnx" is a file. */
static tenon_model* three_graphs(void) {
  const tenon_tensor no_rows = {"kept", TENON_F32, 2, (int64_t[]){0, 3}};
  const tenon_size growing[] = {{.name = "length"}, {3}};
  tenon_value* x = NULL;
  tenon_value* kept = NULL;
  tenon_graph* append = graph_of(&x);
  ok(tenon_graph_variable(append, no_rows, growing, &kept));
  ok(tenon_graph_assign(
      append, kept,
      op(append, "Concat", VALUES(kept, x), WITH({"axis", TENON_INTEGER, .integer = 0}))));
  tenon_graph* sum = graph_of(NULL);
  ok(tenon_graph_variable(sum, no_rows, growing, &kept));
  ok(tenon_graph_output(sum, "total", op(sum, "ReduceSum", VALUES(kept), PLAIN)));

  tenon_model* model = NULL;
  ok(tenon_compile_graphs(
      LIST(tenon_source, {"append", append}, {"sum", sum}, {"onnx", .path = "model.onnx"}),
      "{\"dims\": {\"batch\": 2}}", &model));
  tenon_graph_free(append);
  tenon_graph_free(sum);
  return model;
}

static void named_graphs(void) {
  tenon_model* model = three_graphs();
  tenon_model* onnx = NULL;
  tenon_session* session = NULL;
  tenon_results* results = NULL;
  refused(tenon_model_graph(model, "absent", &onnx));
  refused(tenon_model_graph(model, NULL, &onnx));
  ok(tenon_model_graph(model, "onnx", &onnx));
  printf("[%zu,%zu,%d]\n", tenon_model_outputs(model).count, tenon_model_outputs(onnx).count,
         (int)tenon_model_inputs(onnx).items[0].shape[0]);
  tenon_model_free(model);
  ok(tenon_session_new(onnx, &session));
  ok(tenon_session_run(session, TENSORS(matrix), NONE, &results));
  print_results(results);
  refused(tenon_session_run_graph(session, "absent", NONE, NONE, &results));
  refused(tenon_session_run_graph(session, NULL, NONE, NONE, &results));
  run(session, "append", TENSORS(matrix));
  run(session, "sum", NONE);
  tenon_session_free(session);
  tenon_model_free(onnx);
}

static void saved_state(void) {
  tenon_model* model = three_graphs();
  tenon_session* session = NULL;
  ok(tenon_session_new(model, &session));
  run(session, "append", TENSORS(matrix));
  ok(tenon_session_save_state(session, "state"));
  run(session, "append", TENSORS(matrix));
  refused(tenon_session_save_state(session, "absent/state"));
  refused(tenon_session_save_state(session, NULL));
  refused(tenon_session_restore_state(session, "model.onnx"));
  refused(tenon_session_restore_state(NULL, "state"));
  run(session, "sum", NONE);
  ok(tenon_session_restore_state(session, "state"));
  run(session, "sum", NONE);
  tenon_session_free(session);
  tenon_model_free(model);
}

static tenon_error* gives_up(tenon_graph* g, tenon_values given, tenon_value** results,
                             void* leaked) {
  *(tenon_value**)leaked = op(g, "Neg", VALUES(real(g, 1)), PLAIN);
  return tenon_error_new("a reason of its own");
}

static void mistaken_nodes(tenon_graph* g, tenon_value* x, tenon_value* foreign) {
  const tenon_attribute axis = {"axis", TENON_INTEGER};
  tenon_value* y = x;
  refused(tenon_graph_op(NULL, "Neg", VALUES(x), PLAIN, &y, 1));
  refused(tenon_graph_op(g, NULL, VALUES(x), PLAIN, &y, 1));
  refused(tenon_graph_op(g, "Neg", (tenon_values){NULL, 1}, PLAIN, &y, 1));
  refused(tenon_graph_op(g, "Neg", VALUES(x), PLAIN, NULL, 1));
  refused(tenon_graph_op(g, "Add", VALUES(x, foreign), PLAIN, &y, 1));
  refused(tenon_graph_op(g, "Add", VALUES(x, NULL), PLAIN, &y, 1));
  refused(tenon_graph_op(g, "Softmax", VALUES(x), WITH({"axis"}), &y, 1));
  refused(tenon_graph_op(g, "Softmax", VALUES(x), WITH(axis, axis), &y, 1));
  refused(
      tenon_graph_op(g, "Transpose", VALUES(x), WITH({"perm", TENON_INTEGERS, .count = 2}), &y, 1));
  refused(tenon_graph_input(g, "z", (tenon_type){257}, &y));
  refused(tenon_graph_input(g, "z", (tenon_type){TENON_F32, 1}, &y));
  refused(tenon_graph_input(g, "z", rows, NULL));
  refused(tenon_graph_constant(g, (tenon_tensor){.dtype = TENON_F32}, &y));
  refused(
      tenon_graph_constant(g, (tenon_tensor){NULL, TENON_F32, 1, (int64_t[]){-1}, elements}, &y));
  refused(tenon_graph_assign(g, x, x));
  refused(tenon_graph_output(g, "y", NULL));
  refused(tenon_graph_type_of(g, foreign, &(tenon_type){0}));
  refused(tenon_graph_call(g, "model.onnx", LIST(tenon_named_value, {"x", x}),
                           LIST(tenon_named_value, {"absent"})));
  if (y != x) ok(tenon_error_new("a call that failed wrote a value"));
}

static void mistakes(void) {
  tenon_value* x = NULL;
  tenon_value* foreign = NULL;
  tenon_graph* g = graph_of(&x);
  tenon_graph* other = graph_of(&foreign);
  mistaken_nodes(g, x, foreign);

  tenon_value* y = NULL;
  tenon_value* leaked = NULL;
  tenon_value* yes = scalar(g, TENON_BOOL, &(char){1});
  const tenon_body same = {as_it_is, 1, x};
  refused(tenon_graph_if_else(g, yes, &same, &(tenon_body){gives_up, 1, &leaked}, &y));
  refused(tenon_graph_output(g, "y", leaked));
  refused(tenon_graph_if_else(g, yes, &same, &(tenon_body){as_it_is, 1, NULL}, &y));
  refused(tenon_graph_if_else(g, yes, &same, &(tenon_body){as_it_is, 1, foreign}, &y));
  refused(tenon_graph_if_else(g, yes, &same, NULL, &y));
  refused(tenon_graph_loop(g, NULL, VALUES(x), &(tenon_body){0}, NULL, &y));
  refused(tenon_graph_loop(g, NULL, VALUES(x), &same, NULL, &y));

  tenon_model* model = NULL;
  refused(tenon_compile_graphs(LIST(tenon_source, {"a"}), NULL, &model));
  refused(tenon_compile_graph(g, "{\"absent\": 1}", &model));
  tenon_graph_free(other);
  refused(tenon_graph_new((const char*[]){"absent.so"}, 1, &other));
  tenon_graph_free(other);
  ok(tenon_graph_output(g, "y", op(g, "Abs", VALUES(x), PLAIN)));
  compile_and_run(g, 1);
}

int main(int argc, char** argv) {
  const char* name = argc > 1 ? argv[1] : "";
  if (strcmp(name, "operators") == 0) operators();
  if (strcmp(name, "control_flow") == 0) control_flow();
  if (strcmp(name, "named_graphs") == 0) named_graphs();
  if (strcmp(name, "saved_state") == 0) saved_state();
  if (strcmp(name, "mistakes") == 0) mistakes();
}
