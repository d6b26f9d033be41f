// Gives a batch's launches to the driver one by one, on as many streams as the plan names. Seen
// from outside, they are one piece of work on one stream.
#pragma once

#include "runtime/cuda/batch.h"
#include "runtime/cuda/program.h"

namespace tenon::cuda {

/// The number of blocks for each entry of a batch. It is 0 for one without tiles.
using Grids = std::vector<unsigned>;

class Launcher {
 public:
  explicit Launcher(const Program& program) : program_(program), gpu_(program.gpu()) {}

  /// `records` is the GPU's copy of the batch's. A batch with marks keeps to the one stream, so
  /// that they time each launch alone.
  void launch(const Batch& batch, const Grids& grids, Address records, StreamHandle stream);
  /// A graph that does the same.
  OwnedExecutable capture(const Batch& batch, const Grids& grids, Address records);

 private:
  /// What one of the plan's streams stands for.
  struct Lane {
    StreamHandle stream = nullptr;
    /// Whether the last thing that it was given is a kernel, and not a wait or an event.
    bool ends_in_kernel = false;
  };

  void launch_in_turn(const Batch& batch, const Grids& grids, Address records, StreamHandle stream);
  void launch_side_by_side(const Batch& batch, const Grids& grids, Address records,
                           StreamHandle stream);
  void launch_one(const Batch::Entry& entry, unsigned blocks, Address records, Lane& lane) const;
  /// Creates what the batch needs, which is better not done during a capture.
  void prepare(const Batch& batch);
  void order(const Lane& earlier, const Lane& later) const;

  const Program& program_;
  const Gpu& gpu_;
  /// By the plan's number. The first is only for capturing, since the caller's stream may be the
  /// legacy one, which cannot be captured.
  std::vector<OwnedStream> streams_;
  /// By entry, for those that another waits for.
  std::vector<OwnedEvent> events_;
  /// For forks and joins.
  OwnedEvent junction_;
};

}  // namespace tenon::cuda
