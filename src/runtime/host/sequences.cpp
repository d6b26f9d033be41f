// Kernels between a tensor and the items of a sequence.
#include <algorithm>

#include "runtime/host/kernels.h"
#include "support/error.h"
#include "support/item_row.h"
#include "support/tensor_data.h"

namespace tenon::host {
namespace {

/// A tensor as runs of bytes, one for each position on the axes before `axis`.
struct Runs {
  int64_t count = 1;
  int64_t bytes;

  Runs(DType dtype, std::span<const int64_t> shape, int64_t axis)
      : bytes(byte_count(dtype, shape.subspan(axis))) {
    for (const int64_t size : shape.first(axis)) count *= size;
  }
};

}  // namespace

void split_items(const HostCall& call) {
  const TensorView& x = call.inputs[0];
  const Runs whole(x.dtype, x.shape, 1);
  const auto* source = static_cast<const std::byte*>(x.data);
  auto* target = static_cast<std::byte*>(call.result.data);
  int64_t left = x.shape[1];
  for (const int64_t length : elements<int64_t>(call.inputs[1])) {
    if (length < 0 || length > left) fail("cannot split {} off {}", length, left);
    const int64_t bytes = length * x.shape[2] * bytes_of(x.dtype);
    for (int64_t run = 0; bytes > 0 && run < whole.count; ++run) {
      target = std::copy_n(source + run * whole.bytes, bytes, target);
    }
    source += bytes;
    left -= length;
  }
}

void join_items(const HostCall& call) {
  const DType dtype = call.result.dtype;
  const int64_t axis = integer(call, "axis");
  const Runs whole(dtype, call.result.shape, axis);
  auto* target = static_cast<std::byte*>(call.result.data);
  for (const ItemRow& item : records<ItemRow>(call.inputs[1])) {
    const auto* source =
        static_cast<const std::byte*>(call.inputs[0].data) + item.start * bytes_of(dtype);
    const int64_t bytes = Runs(dtype, item.shape(), axis).bytes;
    for (int64_t run = 0; bytes > 0 && run < whole.count; ++run) {
      std::copy_n(source + run * bytes, bytes, target + run * whole.bytes);
    }
    target += bytes;
  }
}

}  // namespace tenon::host
