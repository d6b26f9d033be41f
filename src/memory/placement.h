// Which of two memories each buffer lies in, when kernels run on a device with memory of its own.
//
// The host performs a few steps itself, and cannot read the device's memory. The device can reach
// the host's, but only over a slow bus, so no kernel other than a copy is given a buffer there. A
// buffer therefore belongs to whichever side's steps use it, or to neither if only copies do. A
// copy between buffers of different sides is a transfer, and cannot be removed.
#pragma once

#include <optional>

#include "memory/plan.h"

namespace tenon {

/// Whether the node is a step that the runtime performs itself, on any target.
bool runs_on_host(const Node& node);

class Placement {
 public:
  Placement(const IrGraph& graph, const MemoryPlan& plan);

  /// Why two buffers cannot become one, if they lie in different memories.
  std::optional<std::string> separates(int a, int b) const;
  /// Notes that they have become one, under either number.
  void join(int a, int b);
  bool is_on_host(int buffer) const;

 private:
  /// A step of either side that uses a buffer.
  struct Users {
    const Node* host = nullptr;
    const Node* device = nullptr;
  };

  void add_host_user(int buffer, const Node* step);
  std::optional<std::string> keeps_from_host(int buffer, const Node& host_step) const;

  const IrGraph& graph_;
  const MemoryPlan& plan_;
  std::vector<Users> users_;  // by buffer
};

}  // namespace tenon
