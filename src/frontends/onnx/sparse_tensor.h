// ONNX's sparse tensors, which become dense ones as they are read.
#pragma once

#include "tenon/tensor.h"

namespace tenon::onnx {

/// Zeros, or empty strings, but for `values`. `indices` has a flat position or a row of coordinates
/// for each of those.
Tensor made_dense(const Tensor& values, const Tensor& indices,
                  const std::vector<std::int64_t>& shape);

}  // namespace tenon::onnx
