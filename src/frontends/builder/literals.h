// The element types of numbers and lists that are written in code.
#pragma once

#include "frontends/onnx/proto.h"

namespace tenon {

/// Where nothing asks for another: bool, i64 or f32.
DType natural_type(const Tensor& literal);

/// For input `i` of ONNX's operator `op`. `others` has the type of each input that has one so far.
DType literal_type(const Tensor& literal, onnx::Text op, std::size_t i,
                   const std::vector<std::optional<DType>>& others);

/// Refuses to change a number by more than a float's rounding.
Tensor converted(const Tensor& literal, DType dtype);

}  // namespace tenon
