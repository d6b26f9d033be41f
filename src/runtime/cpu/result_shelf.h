// Large outputs that the caller has dropped, for the next run to use again. The system would
// otherwise clear fresh pages for them, which takes longer than most steps that fill them.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "support/mapping.h"

namespace tenon {

class ResultShelf : public std::enable_shared_from_this<ResultShelf> {
 public:
  /// Below this, the C library keeps freed memory itself.
  static constexpr std::int64_t least_bytes = std::int64_t{4} << 20;

  /// It may be dropped on any thread, and after the shelf is gone.
  std::shared_ptr<std::byte> take(std::size_t bytes);
  /// Frees what the run has not taken. From now on the shelf holds no more than the run took.
  void end_run();

 private:
  void put_back(std::unique_ptr<Mapping> block);

  std::size_t taken_ = 0;  // in this run
  bool is_in_use_ = false;

  std::mutex mutex_;  // for all below
  std::size_t room_ = 0;
  std::vector<std::unique_ptr<Mapping>> blocks_;
};

}  // namespace tenon
