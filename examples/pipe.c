/* Runs a compiled model of f32 tensors as a filter: it reads each input from standard input and
 * writes each output to standard output, until the input ends. Every symbolic size is SIZE.
 *
 *     pipe model.tenon [SIZE] < inputs.bin > outputs.bin */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/c_api.h>

enum { MAX_INPUTS = 16, MAX_RANK = 16 };

static void quit(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(const tenon_error* error) {
  if (error != NULL) quit(tenon_error_message(error));
}

static size_t floats_in(const tenon_tensor* tensor) {
  if (tensor->dtype != TENON_F32) quit("every input and output must be f32");
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

static int read_all(tenon_tensors inputs) {
  for (const tenon_tensor* input = inputs.items; input < inputs.items + inputs.count; ++input) {
    if (fread(input->data, sizeof(float), floats_in(input), stdin) != floats_in(input)) return 0;
  }
  return 1;
}

int main(int argc, char** argv) {
  if (argc < 2) quit("usage: pipe MODEL.tenon [SIZE]");
  const int64_t size = argc > 2 ? atoll(argv[2]) : 1;
  if (size < 1) quit("SIZE must be a positive number");
  tenon_model* model = NULL;
  tenon_session* session = NULL;
  check(tenon_load(argv[1], 0, &model));
  check(tenon_session_new(model, &session));

  const tenon_tensors declared = tenon_model_inputs(model);
  if (declared.count == 0 || declared.count > MAX_INPUTS)
    quit("the model must have 1 to 16 inputs");
  tenon_tensor inputs[MAX_INPUTS];
  int64_t shapes[MAX_INPUTS][MAX_RANK];
  for (size_t i = 0; i < declared.count; ++i) {
    inputs[i] = declared.items[i];
    for (size_t axis = 0; axis < inputs[i].rank; ++axis) {
      shapes[i][axis] = inputs[i].shape[axis];
      if (shapes[i][axis] < 0) shapes[i][axis] = size;
    }
    inputs[i].shape = shapes[i];
    inputs[i].data = malloc(floats_in(&inputs[i]) * sizeof(float));
    if (inputs[i].data == NULL) quit("out of memory");
  }

  const tenon_tensors given = {inputs, declared.count};
  while (read_all(given)) {
    tenon_results* results = NULL;
    check(tenon_session_run(session, given, (tenon_tensors){0}, &results));
    const tenon_tensors outputs = tenon_results_tensors(results);
    for (size_t i = 0; i < outputs.count; ++i)
      fwrite(outputs.items[i].data, sizeof(float), floats_in(&outputs.items[i]), stdout);
    tenon_results_free(results);
  }

  for (size_t i = 0; i < declared.count; ++i) free(inputs[i].data);
  tenon_session_free(session);
  tenon_model_free(model);
  return 0;
}
