// Times the steps of one run by the device's own events, so that timing a step never waits for it.
#pragma once

#include "runtime/device.h"
#include "tenon/runtime.h"

namespace tenon {

class Profiler {
 public:
  /// The run starts now.
  explicit Profiler(Device& device) : device_(device), start_(device.record()) {}

  /// `step` describes the work from here to `end_step`. Its times are filled in later.
  void begin_step(StepTime step);
  void end_step() { intervals_.back().end = device_.record(); }
  /// Waits for the device.
  std::vector<StepTime> finish() &&;

 private:
  struct Interval {
    Event begin;
    Event end;
  };

  Device& device_;
  Event start_;
  std::vector<StepTime> steps_;
  std::vector<Interval> intervals_;  // by step
};

}  // namespace tenon
