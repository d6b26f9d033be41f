// The one kernel that the runtime brings itself: it copies between any two views of a GPU's memory.
#pragma once

#include <vector>

#include "runtime/cuda/handles.h"
#include "tenon/tensor.h"

namespace tenon::cuda {

class StridedCopy {
 public:
  explicit StridedCopy(const Gpu& gpu);

  /// What the kernel reads, for views of one shape that is not empty.
  static std::vector<std::int64_t> record_for(const TensorView& from, const TensorView& to);
  /// `uploaded` is the GPU's copy of `record`.
  void launch(std::span<const std::int64_t> record, Address uploaded, StreamHandle stream) const;

 private:
  const Gpu& gpu_;
  OwnedModule module_;
  FunctionHandle function_ = nullptr;
};

}  // namespace tenon::cuda
