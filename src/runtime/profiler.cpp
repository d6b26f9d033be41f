#include "runtime/profiler.h"

namespace tenon {

void Profiler::begin_step(StepTime step) {
  steps_.push_back(std::move(step));
  Interval& interval = intervals_.emplace_back();
  interval.begin = device_.record();  // last, so that the step is not charged for the lists
}

std::vector<StepTime> Profiler::finish() && {
  device_.wait();
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    steps_[i].start_seconds = device_.seconds_between(start_, intervals_[i].begin);
    steps_[i].seconds = device_.seconds_between(intervals_[i].begin, intervals_[i].end);
  }
  return std::move(steps_);
}

}  // namespace tenon
