// Shows an observer the results of each step of one run, as the plan's table of values describes
// them.
#pragma once

#include "runtime/buffers.h"

namespace tenon {

class ValueWatch {
 public:
  /// It adds slots to `sizes`, so it is made before the first step. `strings` may be null if the
  /// model has none.
  ValueWatch(const plan::VariantT& variant, const ValueObserver& observer, Device& device,
             Sizes& sizes, const Buffers& buffers, const StringPool* strings);

  void enter_loop() { iterations_.push_back(-1); }
  void begin_iteration() { ++iterations_.back(); }
  void leave_loop() { iterations_.pop_back(); }
  /// A collective's result is shown only once it has been waited for.
  void after_kernel(const plan::KernelStepT& step);
  void after_wait(int request);

 private:
  void show(const plan::KernelStepT& step);
  Tensor copy_of(const plan::ValuePlaceT& place) const;

  const plan::VariantT& variant_;
  const ValueObserver& observer_;
  Device& device_;
  Sizes& sizes_;
  const Buffers& buffers_;
  const StringPool* strings_;
  plan::ValueTableT table_;
  std::vector<std::int64_t> iterations_;
  std::map<int, const plan::KernelStepT*> under_way_;  // by request
};

}  // namespace tenon
