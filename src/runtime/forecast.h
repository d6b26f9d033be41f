// Finds a run's memory before it starts, by following the plan's size arithmetic and no kernel.
//
// A size that a step reads from data is unknown, and so is all that is computed from it. Where an
// unknown size picks the branch, both count. Where it ends a loop, the body counts once more, with
// all that the loop changes unknown. A buffer of unknown size counts as empty.
#pragma once

#include "runtime/footprint.h"
#include "runtime/sizes.h"
#include "runtime/states.h"

namespace tenon {

class Forecast {
 public:
  Forecast(const plan::ProgramT& program, const Extents& extents, const Device& device);

  /// `bound` is as `choose_variant` leaves it. It raises the error of any check that the run would
  /// surely fail, and otherwise allocates nothing.
  Footprint& of_run(std::size_t variant, const Sizes& bound, const States& states);

 private:
  /// Whether the run is sure to get here.
  enum class Reach : std::uint8_t { Surely, Perhaps };

  /// Returns false if the region would fail a check.
  bool follow(const plan::RegionT& region, Reach reach);
  bool enter(const plan::BlockT& block, Reach reach);
  void follow_kernel(const plan::KernelStepT& step);
  void follow_branch(const plan::IfStepT& step, Reach reach);
  void follow_loop(const plan::LoopStepT& step, Reach reach);
  bool follow_iteration(const plan::LoopStepT& step, Reach reach);
  void note_outputs(const plan::VariantT& variant);

  bool is_known(int slot) const { return sizes_[slot] != unknown; }
  /// For a size of memory: 0 if it is unknown, which the footprint hears of.
  std::int64_t amount(int slot);
  void compute(const std::vector<plan::Instruction>& instructions);
  void forget(const std::vector<plan::Pair>& assignments);

  /// No size has it. A bound of a slice may, and is then only taken to be unknown.
  static constexpr std::int64_t unknown = INT64_MIN;

  const plan::ProgramT& program_;
  Footprint footprint_;
  Sizes sizes_;
  std::vector<std::int64_t> ends_;  // working space
  /// The run that the footprint describes in full, if any.
  std::optional<std::size_t> last_variant_;
  Sizes last_sizes_;
};

}  // namespace tenon
