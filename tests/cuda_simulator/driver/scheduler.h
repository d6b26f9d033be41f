// Work that the host has asked for and the device has not done. Nothing runs until the host waits,
// and then in a random order that only the stated dependencies constrain.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "machine/warp.h"

namespace simulator {

struct Task;
using TaskPointer = std::shared_ptr<Task>;

/// A launch, another action, or with neither a mere point in a stream.
struct Work {
  std::shared_ptr<const Launch> launch;
  /// Whether the launch may start while the kernels just before it still run.
  bool is_programmatic = false;
  std::function<void()> action;
};

struct Task {
  Work work;
  bool is_done = false;
  int unmet = 0;
  std::vector<TaskPointer> successors;
  /// Until it has run, the launches that may run beside it. After, those beside a programmatic
  /// successor.
  std::vector<u32> overlapping;
  double finished_at = 0;  ///< In milliseconds.
};

class Scheduler {
 public:
  using RunKernel = std::function<void(Task&, std::mt19937_64&)>;
  Scheduler(u64 seed, RunKernel run_kernel) : random_(seed), run_kernel_(std::move(run_kernel)) {}

  void seed(u64 value) { random_.seed(value); }
  /// Null predecessors are ignored.
  TaskPointer submit(Work work, const std::vector<TaskPointer>& predecessors);
  void finish(const TaskPointer& task);
  void finish_all();
  /// Runs one task, if any is left.
  void step();

  /// The first fault on the device. As on a GPU, it fails every later call, and nothing more runs.
  std::optional<Fault> fault;

 private:
  std::vector<TaskPointer> ready_;
  std::mt19937_64 random_;
  RunKernel run_kernel_;
};

}  // namespace simulator
