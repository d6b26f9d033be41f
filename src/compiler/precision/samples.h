// The user's samples, and how far a model's answers to them are from those of the model as written.
#pragma once

#include "tenon/compiler.h"

namespace tenon {

using Sample = std::map<std::string, Tensor>;

/// Refuses samples or a `max_error` that cannot serve the precision that the options ask for.
void check_samples(const Options& options);

class Samples {
 public:
  /// Runs the model as written on each, and refuses one that it cannot take.
  Samples(const std::vector<Sample>& given, const Model& as_written);

  /// Numbers of samples. Equal ones count once, and the two lists have none in common.
  std::vector<std::size_t> for_tuning;
  std::vector<std::size_t> for_verifying;
  /// The time of a usual run.
  double seconds = 0;

  /// `more` are inputs that a probe has added.
  Outputs run(const Model& model, std::size_t sample, const Sample& more = {}) const;
  std::vector<StepTime> profile(Session& session, std::size_t sample) const;
  /// The largest relative RMS error of any float output.
  double error(const Model& model, std::size_t sample, const Sample& more = {}) const;
  double worst_error(const Model& model, std::span<const std::size_t> samples) const;

 private:
  const std::vector<Sample>& given_;
  std::map<std::size_t, Outputs> expected_;
};

}  // namespace tenon
