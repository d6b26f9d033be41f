// The one exception type that Tenon throws.
#pragma once

#include <stdexcept>

namespace tenon {

/// A bad model, bad data or a failed system call. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tenon
