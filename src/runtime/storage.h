// A block of memory that is kept from run to run.
#pragma once

#include <cstdint>

#include "support/mapping.h"

namespace tenon {

class Storage {
 public:
  std::byte* data() const { return memory_.data(); }

  /// Makes room for `bytes`. What it held is lost if it has to grow.
  std::byte* reserve(std::int64_t bytes);
  /// The same, but it keeps what it held, and grows by doubling.
  std::byte* extend(std::int64_t bytes);
  /// Gives the memory back once several runs in a row have needed only a small part of it.
  void end_run();

 private:
  Mapping memory_;
  std::int64_t needed_ = 0;  // the most in this run
  int roomy_runs_ = 0;
};

}  // namespace tenon
