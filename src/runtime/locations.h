// Where the caller's tensors lie, and whether a model can take them from there.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

class Device;

/// Refuses a tensor in the memory of a GPU on which the model does not run. `role` and `name` start
/// the message.
bool is_device_tensor(const TensorView& view, std::string_view role, std::string_view name,
                      Location model);
/// The same for every tensor.
bool has_device_tensor(const Views& views, std::string_view role, Location model);

/// The same values, with copies in place of those that the host cannot read.
class HostViews {
 public:
  HostViews(Views views, Device& device);

  const Views& views() const { return views_; }

 private:
  Views views_;
  std::vector<Tensor> copies_;
};

}  // namespace tenon
