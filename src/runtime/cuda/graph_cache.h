// The captured graphs for one run of a plan's launches, and the records that they read.
//
// Addresses and sizes are in the records, and a grid of any size gives the right result. So every
// graph is right for every run in which the same steps have tiles, and the only reason to capture
// another is that its grids would waste time.
#pragma once

#include <list>

#include "runtime/cuda/launcher.h"
#include "runtime/cuda/transfers.h"

namespace tenon::cuda {

class GraphCache {
 public:
  /// `records` has room for those of the batches that it will be given, which have the same steps.
  GraphCache(const Program& program, std::shared_ptr<std::byte> records)
      : program_(program), records_(std::move(records)) {}

  /// The stream must be ordered after earlier batches, which may still be reading the records.
  void submit(const Batch& batch, Launcher& launcher, Transfers& transfers, StreamHandle stream);

 private:
  /// The tiles for which a grid is good.
  struct Range {
    std::int64_t least;
    std::int64_t most;
  };
  struct Graph {
    std::vector<Range> ranges;  // by entry
    OwnedExecutable executable;

    bool suits(const Batch& batch) const;
  };

  void upload_changes(const Batch& batch, Transfers& transfers, StreamHandle stream);
  Grids exact_grids(const Batch& batch) const;
  Graph capture(const Batch& batch, Launcher& launcher) const;

  const Program& program_;
  std::shared_ptr<std::byte> records_;
  /// What `records_` holds, or will once the stream gets there.
  std::vector<std::int64_t> uploaded_;
  /// The one used last comes first.
  std::list<Graph> graphs_;
  /// Of the last batch that no graph suited, unless one was captured for it.
  Grids missed_;
};

}  // namespace tenon::cuda
