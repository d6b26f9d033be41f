#include "runtime/host/builtin.h"

namespace tenon {

const HostKernels& builtin_host_kernels() {
  static const HostKernels kernels;
  return kernels;
}

}  // namespace tenon
