// All that the compiler knows of a machine. A back end gives its own operators, the rules that lead
// to them, what its kernels can fuse, and a generator of code. Its operators declare the strides
// that they accept, so the memory passes need not ask it anything.
#pragma once

#include <memory>

#include "backends/precision_plan.h"
#include "codegen/kernel_call.h"
#include "passes/fusion_policy.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// Turns the steps of one file into code.
class Generator {
 public:
  virtual ~Generator() = default;

  /// `layouts` are those of the node's inputs and results. Their offsets are left to the caller.
  virtual KernelCall add(const Node& node, std::vector<Layout> layouts) = 0;
  virtual Code finish() = 0;
};

/// How a file names its code, and what the loader checks before it runs any.
struct Requirements {
  std::string name;
  std::string architecture;
  std::vector<std::string> features;
};

struct Peaks {
  double flops_per_second;  ///< f32 multiply-adds on registers
  double bytes_per_second;  ///< reads from main memory
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Target& target() const = 0;
  virtual Requirements requirements() const = 0;
  /// Differs between any two back ends that could compile a model differently.
  virtual std::string description() const = 0;

  /// Those of `Phase::Pack` must leave only nodes that the generator takes. Refuses a precision
  /// that the back end lacks.
  virtual void add_rules(RuleSet& rules, const PrecisionPlan& plan) const = 0;
  virtual const FusionPolicy& fusion_policy() const = 0;
  /// It must not outlive the back end.
  virtual std::unique_ptr<Generator> generator() const = 0;
};

/// `targets` are names with commas between, as in `Options::target`.
std::vector<std::unique_ptr<Backend>> backends_for(const std::string& targets);
/// For the CPU at hand, on which constants are folded.
const Backend& host_backend();
/// What that CPU can do at best, measured now.
Peaks measure_host_peaks(int threads);
/// Tenon's own operators, and those of every back end.
const Registry& all_ops();

}  // namespace tenon
