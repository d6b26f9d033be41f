// Turns a step of the plan into a call of a host kernel.
#pragma once

#include "runtime/device.h"
#include "runtime/loaded_model.h"
#include "runtime/sizes.h"

namespace tenon {

class HostCaller {
 public:
  HostCaller(const Shard& shard, const Sizes& sizes, Device& device)
      : kernels_(shard.host_kernels), sizes_(sizes) {
    call_.share = std::bind_front(&Device::share_on_host, &device);
  }

  /// The pool of the run that starts, or null once it has ended.
  void use_strings(StringPool* strings) { call_.strings = strings; }
  const StringPool* strings() const { return call_.strings; }
  /// `operands` are the addresses of the inputs, and then of the result.
  void call(const plan::HostKernelCallT& step, std::span<void* const> operands);

 private:
  void read_attributes(const plan::HostKernelCallT& step);

  std::span<const HostKernel> kernels_;
  const Sizes& sizes_;
  /// Kept, so that its lists are not allocated again.
  HostCall call_;
};

}  // namespace tenon
