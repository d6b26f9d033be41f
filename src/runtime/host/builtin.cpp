#include "runtime/host/builtin.h"

#include "runtime/host/kernels.h"

namespace tenon {

const HostKernels& builtin_host_kernels() {
  static const HostKernels kernels = {
      {"top_positions", host::top_positions},
      {"row_order", host::row_order},
      {"true_positions", host::true_positions},
      {"find_rows", host::find_rows},
      {"select_boxes", host::select_boxes},
      {"walk_trees", host::walk_trees},
      {"cumulate", host::cumulate},
      {"determinant", host::determinant},
      {"fourier", host::fourier},
      {"random", host::random},
  };
  return kernels;
}

}  // namespace tenon
