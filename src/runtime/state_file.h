// A session's state in a file: a header, an index as in plan.fbs, and the elements of each value.
#pragma once

#include "runtime/executors.h"

namespace tenon {

/// A failure leaves any file at `path` as it was.
void write_state_file(const std::string& path, const StateValues& values);
/// Refuses a file that is not whole.
StateValues read_state_file(const std::string& path);

}  // namespace tenon
