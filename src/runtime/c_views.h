// The C interface's lists of tensors as `Views`.
#pragma once

#include "tenon/c_api.h"
#include "tenon/runtime.h"

namespace tenon {

/// It keeps its entries from one list to the next, so a name that it expects costs no allocation.
class CViews {
 public:
  void expect(const std::string& name, std::size_t rank);
  /// The views last until the next call.
  const Views& of(tenon_tensors tensors, Location location = {});

 private:
  Views given_;
  Views spare_;
};

}  // namespace tenon
