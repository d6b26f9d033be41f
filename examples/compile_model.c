/* Compiles an ONNX model from C.
 *
 *     compile_model bert.onnx bert.tenon '{"dims": {"batch": 1}}' */
#include <stdio.h>
#include <tenon/c_api.h>

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: compile_model MODEL.onnx MODEL.tenon [OPTIONS]\n");
    return 2;
  }
  tenon_model* model = NULL;
  tenon_error* error = tenon_compile(argv[1], argc > 3 ? argv[3] : NULL, &model);
  if (error == NULL) error = tenon_save(model, argv[2]);
  const int status = error == NULL ? 0 : 1;
  if (error != NULL) fprintf(stderr, "%s\n", tenon_error_message(error));
  tenon_error_free(error);
  tenon_model_free(model);
  return status;
}
