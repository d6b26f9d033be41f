// What Python sees of a GPU: results that lie in its memory, and the choice of one.
#pragma once

#include "dlpack.h"

namespace tenon {

/// A result that stays on the GPU. It is ready for whatever is later given to `stream`.
struct DeviceArray {
  Tensor tensor;
  Stream stream;
};

void bind_gpu(nb::module_& module);

}  // namespace tenon
