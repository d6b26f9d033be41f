#include "frontends/onnx/sparse_tensor.h"

#include <cstring>

#include "support/error.h"
#include "support/tensor_data.h"
#include "tenon/support/shape.h"

namespace tenon::onnx {
namespace {

/// A few bytes can ask for any size. This is the most that a dense tensor inside a model can have.
constexpr int64_t max_dense_bytes = int64_t{1} << 31;

}  // namespace

Tensor made_dense(const Tensor& values, const Tensor& indices, const Ints& shape) {
  const int64_t count = values.size();
  if (byte_count(values.dtype(), shape) > max_dense_bytes) {
    fail("a sparse tensor must take at most 2 GB when it is made dense, and this is {}",
         type_text(values.dtype(), shape));
  }
  const bool is_flat = indices.shape() == Ints{count};
  if (is_float(indices.dtype()) || indices.dtype() == DType::StringId ||
      (count > 0 && !is_flat && indices.shape() != Ints{count, std::ssize(shape)})) {
    fail("{} cannot be the indices of {} sparse values",
         type_text(indices.dtype(), indices.shape()), count);
  }
  Tensor dense(values.dtype(), shape);
  std::fill_n(dense.data(), dense.bytes(), std::byte{});
  const Ints bounds = is_flat ? Ints{dense.size()} : shape;
  const int64_t width = bytes_of(values.dtype());
  for (int64_t i = 0, next = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      const int64_t index = integer_at(indices, next++);
      if (index < 0 || index >= bound)
        fail("the sparse index {} is outside 0 to {}", index, bound - 1);
      position = position * bound + index;
    }
    std::memcpy(dense.data() + position * width, values.data() + i * width, width);
  }
  return dense;
}

}  // namespace tenon::onnx
